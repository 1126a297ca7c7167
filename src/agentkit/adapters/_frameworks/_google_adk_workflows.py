"""Governs the calls that Google ADK makes without a model step: workflow nodes and replays."""

from collections.abc import Callable
from typing import Any

from agentkit._util.errors import needs_extra
from agentkit.adapters import kit

with needs_extra("google-adk"):
    from google.adk.models.llm_request import LlmRequest
    from google.adk.tools.base_tool import BaseTool


class RequestHook(BaseTool):
    """As an agent's last tool, this sees each request before ADK replays a call with its tools.

    It has no declaration, so the model is not offered it.
    """

    def __init__(self, hook: Callable[[LlmRequest], None]) -> None:
        super().__init__(name="agentkit_request_hook", description="")
        self._hook = hook

    async def process_llm_request(self, *, tool_context: Any, llm_request: LlmRequest) -> None:
        self._hook(llm_request)


def may_replay(context: Any) -> bool:
    """Whether the agent that is starting has already made calls in this invocation."""
    ours = (context.invocation_id, context.agent.name)
    events = context.session.events
    return any((e.invocation_id, e.author) == ours and e.get_function_calls() for e in events)


def is_pause(error: object) -> bool:
    """Whether a workflow inside a tool waits for input. ADK does not export this class."""
    return type(error).__name__ == "NodeInterruptedError"


async def node_refusal(
    run: kit.AgentRun, tool: kit.NativeTool, arguments: dict[str, Any]
) -> dict[str, Any] | None:
    """Judge a tool that is a node of a workflow. No hook can run it inside a turn."""
    verdict = await run.judge(tool, arguments)
    if verdict.action == "allow":
        run.warn_ungoverned([f"the result of the workflow node {tool.name}"])
        return None
    reason = "It needs approval, and nobody can be asked here." if verdict.action == "ask" else ""
    return {"error": f"{tool.name} has not run. {reason or verdict.reason}"}
