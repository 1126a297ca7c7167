"""Tells the session's rules what the tools of an OpenAI Agents SDK `SandboxAgent` run and touch.

Rules resolve a path on the host, from the root of `Permissions`. That root stands for the sandbox's
working folder. If it is another folder, the rules misread links and absolute paths.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agentkit._util.errors import needs_extra
from agentkit.permissions import Permissions
from agentkit.session import Session

with needs_extra("openai-agents"):
    import agents
    from agents.sandbox.apply_patch import WorkspaceEditor
    from agents.sandbox.capabilities import Memory
    from agents.sandbox.capabilities import tools as sdk


def options(tool: agents.Tool) -> dict[str, Any]:
    """The tool options of a sandbox's tool. Any other tool has none."""
    if isinstance(tool, sdk.ExecCommandTool):  # `shell` names the program that is given `cmd`.
        return {"access": {"cmd": "shell", "shell": "shell"}}
    if isinstance(tool, sdk.WriteStdinTool):
        return {"access": {"chars": "shell"}, "tags": ["persistent_shell"]}
    if isinstance(tool, sdk.ViewImageTool):
        return {"access": {"path": "read"}}
    if isinstance(tool, sdk.SandboxApplyPatchTool):
        return {"access": {"paths": "write"}}
    return {}


def patch_arguments(tool: agents.Tool, text: str) -> dict[str, Any]:
    """The `paths` that a sandbox's patch changes or moves to, from the working folder.

    A malformed patch, or one that leaves the workspace, raises the error that the tool would raise.
    """
    if not isinstance(tool, sdk.SandboxApplyPatchTool):
        return {}
    editor = WorkspaceEditor(tool.session, workspace_scope=tool.workspace_scope)
    operations = map(editor.normalize_operation, tool.parse_custom_input(text))
    paths = [path for each in operations for path in (each.path, each.move_to) if path]
    return {"paths": [str(tool.workspace_scope.model_path(path)) for path in paths]}


def ungoverned(agent: agents.Agent[Any], session: Session) -> Iterator[str]:
    """Names what the session's rules do not reach in the agent's sandbox, if it has one."""
    for each in getattr(agent, "capabilities", ()):
        if isinstance(each, Memory) and each.generate is not None:
            yield "the commands and edits of the agent that the sandbox's Memory starts"
        if each.type in ("shell", "filesystem") and each.session is not None:
            folder = Path(each.session.state.manifest.root, each.workspace_scope.cwd or "")
            roots = [e.root for e in session.active_extensions() if isinstance(e, Permissions)]
            if any(Path(root) != folder.resolve() for root in roots):
                yield (
                    "links and absolute paths in the sandbox "
                    "(the root of Permissions is not its working folder)"
                )
