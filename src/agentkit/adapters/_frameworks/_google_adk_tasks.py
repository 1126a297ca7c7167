"""Governs the calls that delegate to a sub-agent with `mode="task"` in Google ADK.

ADK starts such an agent without running its tool, so the call goes through the session when the
agent is about to start. It ends there, because a task can pause and can last for many runs.
"""

from typing import Any

from agentkit._util.errors import needs_extra
from agentkit.adapters import kit
from agentkit.adapters._frameworks import _google_adk_convert as convert
from agentkit.tools import ErrorKind, ToolCall, ToolResult

with needs_extra("google-adk"):
    from google.genai import types


def new_delegation(agent: Any, context: Any) -> tuple[Any, types.FunctionCall] | None:
    """The reply and the call that start this agent's task, unless the task is under way."""
    if getattr(agent, "mode", None) != "task" or not (id := context.isolation_scope):
        return None
    for event in reversed(context.session.events):
        for call in event.get_function_calls():
            if (call.id, call.name) == (id, agent.name):
                return event, call
        if event.isolation_scope == id and event.content and event.content.role == "model":
            break
    return None


async def refusal(run: kit.AgentRun, reply: Any, sent: types.FunctionCall) -> ToolResult | None:
    """Put a delegation through the session. Returns its result if the task may not start."""
    id, started = sent.id or "", ToolResult("The task has started.")
    call = ToolCall(sent.name or "", sent.args or {}, id, cut_off=convert.is_cut_off(reply, id))

    async def invoke(arguments: dict[str, Any], approved: bool) -> ToolResult:
        if arguments == call.arguments:  # The agent reads them from the stored call.
            return started
        text = f"{call.name} has not run, because the arguments of a task cannot be edited."
        return ToolResult(text, error=ErrorKind.DENIED)

    is_behind = any(each.id in run.waiting() for each in reply.get_function_calls())
    requested = kit.RequestedCall(call, invoke=invoke, needs_approval=is_behind)
    (result,) = await run.turn().run([requested])
    if id in run.waiting():  # ADK cannot resume a delegation after a confirmation.
        return await run.withdraw(id)
    if requested.own_result is not started or result.is_error:
        return result
    run.warn_ungoverned([f"the result of the task agent {call.name}"])
    return None


def end_unstarted(agent: Any) -> types.Content:
    """The content that fails a task, so that its caller goes on and gets the next user message."""
    agent.wait_for_output = False  # ADK copies the agent for each delegation.
    failed = types.Part.from_function_response(
        name="finish_task", response={"result": "Task failed."}
    )
    return types.Content(role="user", parts=[failed])
