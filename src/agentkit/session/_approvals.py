"""Asking for approval, and keeping the calls that wait for it."""

import json
import os
import threading
from collections.abc import Awaitable, Callable, Container, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import attrs

from agentkit.errors import ApprovalError
from agentkit.session._callbacks import call_host, is_async
from agentkit.session._flight import Flight, Refusal
from agentkit.tools import Caller, ErrorKind, Tool, ToolCall
from agentkit.tools._arguments import InvalidArguments, parse_arguments

if TYPE_CHECKING:
    from agentkit.session._session import Session


@attrs.frozen
class ApprovalRequest:
    """A call that may run only if someone agrees.

    Attributes:
        id: The key for `session.resume`. It stands for this tool, these arguments and this caller.
        call: The call, with its validated arguments as a mapping.
        reason: Why approval is needed.
        caller: The id of the caller.
    """

    id: str
    call: ToolCall
    reason: str
    caller: str = ""


@attrs.frozen
class Decision:
    """The answer to a request.

    Attributes:
        approved: Whether the call may run.
        feedback: What the model is told if it may not.
        arguments: Arguments to run with instead. They are validated and guarded like any.
    """

    approved: bool = attrs.field(validator=attrs.validators.instance_of(bool))
    feedback: str | None = None
    arguments: Mapping[str, Any] | None = attrs.field(default=None, hash=False)


Approver = Callable[[ApprovalRequest], Decision | bool | Awaitable[Decision | bool]]


@attrs.frozen
class Parked:
    """A call that waits in the session's state. Without a request, it waits for an earlier one."""

    call: ToolCall
    caller: str
    request: ApprovalRequest | None = None
    decision: Decision | None = None


class Pending:
    """The model turns that have parked calls, oldest first."""

    def __init__(self, turns: list[list[Parked]]) -> None:
        self.turns = turns
        self._lock = threading.Lock()

    def park(self, turn: list[Parked], parked: Parked) -> None:
        with self._lock:
            if not any(turn is known for known in self.turns):
                self.turns.append(turn)
            turn.append(parked)

    def requests(self, caller: Caller, flights: Iterable[Flight] = ()) -> list[ApprovalRequest]:
        """What can be decided now: not a turn to which one of `flights` may still add its call."""
        growing = {id(flight.turn) for flight in flights if flight.parked is None}
        return [
            parked.request
            for turn in self.turns
            if id(turn) not in growing
            for parked in turn
            if parked.request and parked.decision is None and parked.caller == caller.id
        ]

    def withdraw(self, call_ids: Container[str], caller: Caller) -> list[Parked]:
        """Remove single calls, for the frameworks, which decide call by call."""
        with self._lock:
            taken: list[Parked] = []
            for turn in self.turns:
                mine = [p for p in turn if p.call.id in call_ids and p.caller == caller.id]
                turn[:] = [parked for parked in turn if parked not in mine]
                taken += mine
            self.turns = [turn for turn in self.turns if turn]
            return taken

    def take(
        self,
        decisions: Mapping[str, Decision | bool],
        caller: Caller,
        flights: Iterable[Flight] = (),
    ) -> list[list[Parked]]:
        """Remove the turns that `decisions` speak of. If any is wrong, nothing is removed."""
        decided = {id: as_decision(answer) for id, answer in decisions.items()}
        with self._lock:
            waiting = {request.id for request in self.requests(caller, flights)}
            for id in decided.keys() - waiting:
                raise ApprovalError(
                    f"No request {id!r} is waiting for {caller.id!r}. A decision counts once, and "
                    "only for the caller who asked; session.pending() lists what is waiting."
                )
            taken, kept = [], []
            for turn in self.turns:
                updated = [
                    attrs.evolve(parked, decision=decided[parked.request.id])
                    if parked.request and parked.request.id in decided
                    else parked
                    for parked in turn
                ]
                if updated == turn:
                    kept.append(turn)
                else:
                    taken.append(updated)
            self.turns = kept
            return taken


def as_decision(answer: object) -> Decision:
    """Only a bool or a `Decision` is an answer: "no" is true, and must not approve."""
    if isinstance(answer, bool):
        return Decision(answer)
    if not isinstance(answer, Decision):
        raise ApprovalError(f"{answer!r} is not a decision. Give a Decision or a bool.")
    if answer.arguments is None:
        return answer
    try:
        return attrs.evolve(answer, arguments=parse_arguments(answer.arguments))
    except InvalidArguments as error:
        raise ApprovalError(f"The decision's arguments cannot be used. {error}") from None


async def seek_approval(
    flight: Flight, tool: Tool, call: ToolCall, reason: str | None
) -> ToolCall | None:
    """The call as approved, or `None` if there was nothing to decide. Otherwise it is refused."""
    session = flight.session
    request, decision = _earlier(flight, tool, call)
    if request is None and reason is not None:
        id = _request_id(os.urandom(8).hex(), tool, call, session.caller)
        request = ApprovalRequest(id, _copy(call), reason, session.caller.id)
    elif reason is None and decision is None:
        request = None

    if decision is None or decision.approved:
        if flight.turn or (request and decision is None and session._approve is None):
            raise _park(flight, call, request, decision)
        if request is None:
            return None
    decision = decision or await _ask(flight, session, request)
    if not decision.approved:
        text = f"{tool.name} was not approved. {decision.feedback or 'Do not retry it unchanged.'}"
        raise Refusal(ErrorKind.DENIED, text)
    return call if decision.arguments is None else call.replace(arguments=decision.arguments)


def _earlier(
    flight: Flight, tool: Tool, call: ToolCall
) -> tuple[ApprovalRequest | None, Decision | None]:
    """The request and decision that a resumed call brings, if they are for what would run now."""
    parked, flight.resumed = flight.resumed, None
    if parked is None or parked.request is None:
        return None, None
    id = parked.request.id
    bound = parked.request.call.arguments == call.arguments and id == _request_id(
        id.partition("-")[0], tool, call, flight.session.caller
    )
    rejected = parked.decision is not None and not parked.decision.approved
    return (parked.request, parked.decision) if bound or rejected else (None, None)


def _request_id(nonce: str, tool: Tool, call: ToolCall, caller: Caller) -> str:
    import hashlib

    bound = json.dumps([nonce, tool.name, tool.source, call.arguments, caller.id], sort_keys=True)
    return f"{nonce}-{hashlib.sha256(bound.encode()).hexdigest()[:32]}"


def _copy(call: ToolCall) -> ToolCall:
    return call.replace(arguments=parse_arguments(call.arguments))


def _park(
    flight: Flight, call: ToolCall, request: ApprovalRequest | None, decision: Decision | None
) -> Refusal:
    # The call as it came is kept, since resuming takes it through every `around` again.
    try:
        original = _copy(flight.call)
    except InvalidArguments:
        original = _copy(call)
    session = flight.session
    session._pending.park(flight.turn, Parked(original, session.caller.id, request, decision))
    if request is not None and decision is None:
        why = f"needs approval, and has not run. {request.reason}"
    else:
        why = "has not run, because an earlier call needs approval."
    flight.parked = Refusal(ErrorKind.NEEDS_APPROVAL, f"{call.name} {why} Do not call it again.")
    return flight.parked


async def _ask(flight: Flight, session: "Session", request: ApprovalRequest | None) -> Decision:
    approve = session._approve
    assert approve is not None
    assert request is not None
    # A synchronous approver is likely a prompt, so the calls behind it wait rather than also ask.
    if is_async(approve):
        flight.place.step_out()
    try:
        return as_decision(await flight.interruptibly(lambda: call_host(approve, request)))
    except Refusal:
        raise
    except Exception as error:
        text = f"{request.call.name} was denied, because asking for approval failed."
        raise Refusal(ErrorKind.DENIED, text, error) from error
