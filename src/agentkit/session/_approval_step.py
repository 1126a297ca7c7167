"""The pipeline's approval step: asking the approver, or leaving the call to wait for `resume`."""

import time
from collections.abc import Sequence
from functools import partial

from agentkit._util.threads import in_thread
from agentkit.errors import ToolError
from agentkit.session._active_call import ActiveCall, Refusal, logger
from agentkit.session._approvals import (
    ApprovalRequest,
    Decision,
    PendingCall,
    earlier_answer,
    new_request,
)
from agentkit.session._host_callbacks import is_async
from agentkit.session._runtime import Runtime
from agentkit.tools import ErrorKind, Tool, ToolCall, Verdict


async def approve(
    runtime: Runtime, active: ActiveCall, tool: Tool, call: ToolCall, asks: Sequence[Verdict]
) -> ToolCall | None:
    """Return the call as approved, or `None` if it needs no decision.

    It is refused if it is rejected, or if it must wait for `resume`.
    """
    request, decision = earlier_answer(active.resumed, tool, call, runtime.caller)
    active.resumed = None
    if request is None and asks:
        request = new_request(tool, call, runtime.caller, asks, runtime.approval_timeout)
    elif not asks and decision is None:
        request = None
    if decision is None or decision.approved:
        nobody_to_ask = request is not None and decision is None and runtime.approve is None
        if active.pending or nobody_to_ask:
            raise _postpone(runtime, active, call, request, decision)
    if request is None:
        return None
    active.decision = decision = decision or await _ask_approver(runtime, active, request)
    if not decision.approved:
        text = f"{tool.name} was not approved. {decision.feedback or 'Do not retry it unchanged.'}"
        raise Refusal(ErrorKind.DENIED, text)
    if request.expires is not None and time.time() > request.expires:
        text = f"{tool.name} has not run, because its approval request expired."
        raise Refusal(ErrorKind.DENIED, f"{text} Call it again if it is still needed.")
    return call if decision.arguments is None else call.replace(arguments=decision.arguments)


async def remember(decision: Decision, tool: Tool, asks: Sequence[Verdict]) -> None:
    """Tell the guards that asked about the call, as it was approved, not to ask again."""
    if not all(each.rules and each.remember for each in asks):
        logger().warning("The approval of %s counts once, as no rule can allow it.", tool.name)
        return
    for verdict in asks:
        assert verdict.remember is not None
        try:
            await in_thread(partial(verdict.remember, decision))
        except Exception:
            logger().exception("The approval of %s could not be remembered.", tool.name)


def _postpone(
    runtime: Runtime,
    active: ActiveCall,
    call: ToolCall,
    request: ApprovalRequest | None,
    decision: Decision | None,
) -> Refusal:
    # Keep the call as it arrived, because `resume` takes it through every `around` again.
    try:
        original = active.call.replace(arguments=active.call.parsed_arguments())
    except ToolError:
        original = call.replace(arguments=call.parsed_arguments())
    runtime.pending.add(active.pending, PendingCall(original, runtime.caller.id, request, decision))
    if request is not None and decision is None:
        why = f"needs approval, and has not run. {request.reason}"
    else:
        why = "has not run, because an earlier call needs approval."
    active.postponed = Refusal(ErrorKind.NEEDS_APPROVAL, f"{call.name} {why} Do not call it again.")
    return active.postponed


async def _ask_approver(runtime: Runtime, active: ActiveCall, request: ApprovalRequest) -> Decision:
    assert runtime.approve is not None
    # A synchronous approver is likely a prompt, so the calls behind it wait rather than also ask.
    if is_async(runtime.approve):
        active.ticket.leave_queue()
    try:
        return await active.interruptibly(partial(request.ask, runtime.approve))
    except Refusal:
        raise
    except Exception as error:
        text = f"{request.call.name} was denied, because asking for approval failed."
        raise Refusal(ErrorKind.DENIED, text, error) from error
