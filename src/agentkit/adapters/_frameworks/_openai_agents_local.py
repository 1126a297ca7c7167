"""Governs the OpenAI Agents SDK's local shell, patch and custom tools.

The SDK runs these apart from the function calls, so each call is a turn of its own. The turn
of a call that needs approval starts when the SDK asks whether to pause, because only the turn shows
whether the session's `approve` function decides. Any other turn starts when the tool is invoked.
"""

import copy
import dataclasses
import shlex
from collections.abc import Awaitable, Callable
from functools import partial
from inspect import isawaitable
from typing import TYPE_CHECKING, Any

from agentkit._util.errors import needs_extra
from agentkit.adapters import kit
from agentkit.adapters._frameworks import _openai_agents_sandbox as sandbox
from agentkit.adapters._frameworks._openai_agents_turn import SdkCall
from agentkit.session import Decision
from agentkit.tools import ToolCall, ToolResult

with needs_extra("openai-agents"):
    import agents
    from agents.sandbox.errors import ApplyPatchPathError

if TYPE_CHECKING:
    from agentkit.adapters._frameworks._openai_agents import OpenAiAgentsRun

_MARK = "agentkit_governed"


def describe(tool: agents.Tool) -> kit.NativeTool | None:
    """The tool for the session, or `None` if it is of another kind."""
    if isinstance(tool, agents.ShellTool) and tool.executor is not None:
        return kit.NativeTool(tool.name, options={"access": {"commands": "shell"}, "defer": False})
    if isinstance(tool, agents.ApplyPatchTool):
        access = {"paths": "write"}
        return kit.NativeTool(tool.name, options={"access": access, "defer": False})
    if isinstance(tool, agents.LocalShellTool):
        return kit.NativeTool(tool.name, options={"access": {"command": "shell"}, "defer": False})
    if isinstance(tool, agents.CustomTool):
        options = {**sandbox.options(tool), "defer": False}
        return kit.NativeTool(tool.name, tool.description, options=options)
    return None


def governed(run: Callable[[], "OpenAiAgentsRun"], tool: agents.Tool) -> Any:
    """A copy of a local tool that goes through the current run. Any other tool stays as it is."""
    if (native := describe(tool)) is None or _MARK in vars(tool):
        return tool
    return _LocalCalls(run, native).tool(tool)


def original(tool: agents.Tool) -> Any:
    """The reverse of `governed`."""
    return vars(tool).get(_MARK, tool)


async def resolved(value: Any) -> Any:
    return await value if isawaitable(value) else value


@dataclasses.dataclass
class _LocalCalls:
    run: Callable[[], "OpenAiAgentsRun"]
    native: kit.NativeTool

    def tool(self, tool: Any) -> Any:
        governed = copy.copy(tool)
        vars(governed)[_MARK] = tool
        if isinstance(tool, agents.LocalShellTool):
            governed.executor = lambda request: self._call(
                request.ctx_wrapper,
                request.data.call_id,
                {"command": shlex.join(request.data.action.command)},
                lambda: tool.executor(request),
            )
            return governed
        if isinstance(tool, agents.ShellTool):
            governed.executor = lambda request: self._call(
                request.ctx_wrapper,
                request.data.call_id,
                _arguments(tool, request.data.action),
                lambda: tool.executor(request),  # type: ignore[misc]
            )
        elif isinstance(tool, agents.ApplyPatchTool):
            governed.editor = _Editor(tool, self._call)
        else:
            governed.on_invoke_tool = lambda context, text: self._call(
                context,
                context.tool_call_id,
                _arguments(tool, text),
                lambda: tool.on_invoke_tool(context, text),
            )
            # A sandbox's patch tool would ask about each file, but the session judges whole calls.
            governed.runtime_needs_approval = lambda: governed.needs_approval
        governed.needs_approval = partial(self._pauses, tool)
        return governed

    async def _pauses(self, tool: Any, context: Any, action: Any, call_id: str) -> bool:
        try:
            arguments = _arguments(tool, action)
        except (ValueError, ApplyPatchPathError):
            return False  # Invoking the tool raises this again, and the SDK then tells the model.
        run = self.run()
        is_first = call_id not in run.local_calls
        earlier = run.local_calls.setdefault(call_id, None)
        verdict = await run.opened.judge(self.native, arguments)
        is_custom = isinstance(tool, agents.CustomTool)
        own = tool.runtime_needs_approval() if is_custom else tool.needs_approval
        declared = bool(await resolved(own(context, action, call_id)) if callable(own) else own)
        if not (declared or verdict.action == "ask"):
            return False
        if earlier is not None:  # An earlier operation of this patch must give up its slot.
            run.local_calls[call_id] = None
            await earlier.stop()
        # The SDK invokes a resumed call or a patch's later operation only after others, which would
        # wait for its slot. A tool's own `on_approval` may refuse, so it is never skipped.
        if not is_first or (declared and tool.on_approval):
            return verdict.action != "deny"
        call = SdkCall(
            ToolCall(self.native.name, arguments, call_id), lambda *_: resolved(declared)
        )
        call.can_pause = False  # The SDK has no decision on it.
        turn = run.add_turn([call])
        if not (waits := await turn.needs_approval(context, call)):
            run.local_calls[call_id] = turn
        return waits

    async def _call(
        self, context: Any, call_id: str, arguments: dict[str, Any], work: Callable[[], Any]
    ) -> Any:
        async def invoke(final: dict[str, Any], approved: bool) -> ToolResult:
            if final != arguments:
                raise ValueError(f"The arguments of {self.native.name} cannot be edited.")
            value = await resolved(work())
            return ToolResult(_local_text(value), value=value)

        run, call = self.run().opened, ToolCall(self.native.name, arguments, call_id)
        requested = kit.RequestedCall(call, invoke=kit.run_here(invoke))
        if turn := self.run().local_calls.pop(call_id, None):
            started = turn.calls[call_id]
            started.arrive(requested.invoke)
            requested, result = started.requested, await turn.result(context, started)
        elif call_id not in run.waiting():
            (result,) = await run.turn().run([requested])
        if call_id in run.waiting() and context.is_tool_approved(call.name, call_id):
            requested.decision = self.run().decisions.get(call_id, Decision(True))
            (result,) = await run.turn().run([requested])
        if call_id in run.waiting():
            result = await run.withdraw(call_id)
        if (own := requested.own_result) is not None and own.exception is not None:
            raise own.exception
        if own is not None and requested.is_unchanged(result):
            return own.value
        if "diff" in arguments and result.is_error:
            return agents.ApplyPatchResult("failed", result.text)
        return f"Error: {result.text}" if result.is_error else result.text


@dataclasses.dataclass
class _Editor:
    tool: agents.ApplyPatchTool
    call: Callable[..., Awaitable[Any]]

    def __getattr__(self, method: str) -> Any:
        """`create_file`, `update_file` or `delete_file`."""
        edit = getattr(self.tool.editor, method)
        return lambda operation: self.call(
            operation.ctx_wrapper,
            getattr(operation, "call_id", None) or "",
            _arguments(self.tool, operation),
            lambda: edit(operation),
        )


def _arguments(tool: agents.Tool, action: Any) -> dict[str, Any]:
    """What the guards see of a custom tool's text, a patch operation or a shell action."""
    if isinstance(action, str):
        return {"input": action, **sandbox.patch_arguments(tool, action)}
    if isinstance(action, agents.ApplyPatchOperation):
        paths = [action.path, *filter(None, [action.move_to])]
        return {"type": action.type, "paths": paths, "diff": action.diff}
    return {"commands": list(action.commands)}


def _local_text(value: Any) -> str:
    if isinstance(value, agents.ShellResult):
        return "\n".join(
            f"{each.stdout}{each.stderr}\n[exit code {each.exit_code}]" for each in value.output
        )
    return str(getattr(value, "output", value) or "")
