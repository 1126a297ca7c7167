"""Approval requests and decisions, and the calls that wait for them in a session's state."""

import json
import os
import threading
import time
from collections.abc import Awaitable, Callable, Container, Mapping, Sequence
from typing import Any, Literal

import attrs

from agentkit.errors import ApprovalError, ToolError
from agentkit.session._host_callbacks import call_host
from agentkit.tools import Caller, Tool, ToolCall, Verdict


@attrs.frozen
class Decision:
    """The answer to an approval request.

    Attributes:
        approved: Whether the call may run.
        feedback: What the model is told if it may not.
        arguments: Arguments to run with instead. They are validated and guarded like any others.
        by: Who decided, for observers such as the audit log.
        remember: Also add the request's `rules`, for the rest of the `"session"` or `"always"`.
    """

    approved: bool = attrs.field(validator=attrs.validators.instance_of(bool))
    feedback: str | None = None
    arguments: Mapping[str, Any] | None = attrs.field(default=None, hash=False)
    by: str | None = attrs.field(
        default=None, kw_only=True, validator=attrs.validators.instance_of((str, type(None)))
    )
    remember: Literal["session", "always"] | None = attrs.field(
        default=None, kw_only=True, validator=attrs.validators.in_(("session", "always", None))
    )


@attrs.frozen
class ApprovalRequest:
    """A call that may run only if someone agrees.

    Attributes:
        id: The key for `session.resume`. It stands for this tool, these arguments and this caller.
        call: The call, with its validated arguments as a mapping.
        reason: Why approval is needed.
        caller: The id of the caller.
        rules: What a decision with `remember` would add. If empty, nothing can be remembered.
        expires: When an approval stops counting, in seconds since 1970.
        outcome_unknown: Another process has started this stored call, and is still running it or
            has died. No decision makes it run again.
    """

    id: str
    call: ToolCall
    reason: str
    caller: str = ""
    rules: list[str] = attrs.field(factory=list, kw_only=True, hash=False)
    expires: float | None = attrs.field(default=None, kw_only=True)
    outcome_unknown: bool = attrs.field(default=False, kw_only=True)

    async def ask(self, approve: "Approver") -> Decision:
        """Put this request to a sync or async approver, without blocking the event loop.

        Raises:
            ApprovalError: The approver gave neither a `Decision` nor a bool.
        """
        return as_decision(await call_host(approve, self))


Approver = Callable[[ApprovalRequest], Decision | bool | Awaitable[Decision | bool]]


@attrs.frozen
class PendingCall:
    """A call that waits in the session's state.

    It has no `request` if it needs no approval itself, and only waits behind an earlier call of its
    turn. It has a `decision` if it was decided while an earlier call was still undecided.
    It has a `key` once a `SessionStore` has stored it, and is `started` if it was loaded from there
    with an unfinished claim.
    """

    call: ToolCall
    caller: str
    request: ApprovalRequest | None = None
    decision: Decision | None = None
    key: str | None = None
    started: bool = False


class PendingTurns:
    """The turns that have waiting calls, oldest first.

    Some methods take `unfinished`, which has the `id()` of each turn with a call still running.
    That call may also need approval, so the turn cannot be resumed yet.
    """

    def __init__(self, turns: list[list[PendingCall]]) -> None:
        self.turns = turns
        self._lock = threading.Lock()

    def add(self, turn: list[PendingCall], pending: PendingCall) -> None:
        with self._lock:
            if not any(turn is known for known in self.turns):
                self.turns.append(turn)
            turn.append(pending)

    def assign_keys(self) -> None:
        with self._lock:
            for turn in self.turns:
                turn[:] = [attrs.evolve(each, key=each.key or os.urandom(8).hex()) for each in turn]

    def derive_keys(self) -> bool:
        """Key the calls that waited outside any store, and return whether there were any.

        Each process that is given the same state derives the same keys, so only one can claim them.
        """
        import hashlib

        found = False
        for turn in self.turns:
            ids = [[each.call.id, each.request and each.request.id] for each in turn]
            digest = hashlib.sha256(json.dumps(ids).encode()).hexdigest()[:16]
            for index, each in enumerate(turn):
                if each.key is None:
                    turn[index], found = attrs.evolve(each, key=f"{digest}-{index}"), True
        return found

    def requests(self, caller: Caller, unfinished: Container[int] = ()) -> list[ApprovalRequest]:
        """The requests of this caller that can be decided now."""
        return [
            each.request
            for turn in self.turns
            if id(turn) not in unfinished
            for each in turn
            if each.request and each.decision is None and each.caller == caller.id
        ]

    def take_calls(self, call_ids: Container[str], caller: Caller) -> list[PendingCall]:
        """Remove single calls. Frameworks need this, because they decide call by call."""
        with self._lock:
            taken: list[PendingCall] = []
            for turn in self.turns:
                mine = [p for p in turn if p.call.id in call_ids and p.caller == caller.id]
                turn[:] = [each for each in turn if each not in mine]
                taken += mine
            self.turns = [turn for turn in self.turns if turn]
            return taken

    def take_turns(
        self,
        decisions: Mapping[str, Decision | bool],
        caller: Caller,
        unfinished: Container[int] = (),
    ) -> list[list[PendingCall]]:
        """Remove and return each turn with a decided request. If an id is wrong, remove nothing."""
        decided = {id: as_decision(answer) for id, answer in decisions.items()}
        with self._lock:
            waiting = {request.id for request in self.requests(caller, unfinished)}
            for id in decided.keys() - waiting:
                raise ApprovalError(
                    f"No request {id!r} is waiting for {caller.id!r}. A decision counts once, and "
                    "only for the caller who asked; session.pending() lists what is waiting."
                )
            taken, kept = [], []
            for turn in self.turns:
                updated = [
                    attrs.evolve(each, decision=decided[each.request.id])
                    if each.request and each.request.id in decided
                    else each
                    for each in turn
                ]
                if updated == turn:
                    kept.append(turn)
                else:
                    taken.append(updated)
            self.turns = kept
            return taken


def as_decision(answer: object) -> Decision:
    """Accept only a bool or a `Decision`. The text "no" is true in Python, and must not approve."""
    if isinstance(answer, bool):
        return Decision(answer)
    if not isinstance(answer, Decision):
        raise ApprovalError(f"{answer!r} is not a decision. Give a Decision or a bool.")
    if answer.arguments is None:
        return answer
    try:
        return attrs.evolve(answer, arguments=ToolCall("", answer.arguments).parsed_arguments())
    except ToolError as error:
        raise ApprovalError(f"The decision's arguments cannot be used. {error}") from None


def new_request(
    tool: Tool, call: ToolCall, caller: Caller, asks: Sequence[Verdict], timeout: float | None
) -> ApprovalRequest:
    """Make a request with its own copy of the arguments, which the approver cannot change."""
    # Rules are of use only if they silence every guard that asks.
    rules = [rule for each in asks for rule in each.rules] if all(v.rules for v in asks) else []
    return ApprovalRequest(
        _request_id(os.urandom(8).hex(), tool, call, caller),
        call.replace(arguments=call.parsed_arguments()),
        " ".join(dict.fromkeys(each.reason for each in asks)),
        caller.id,
        rules=list(dict.fromkeys(rules)),
        expires=None if timeout is None else time.time() + timeout,
    )


def earlier_answer(
    resumed: PendingCall | None, tool: Tool, call: ToolCall, caller: Caller
) -> tuple[ApprovalRequest | None, Decision | None]:
    """The request and decision that a resumed call brings with it.

    An approval counts only for the same tool, arguments and caller. A rejection always counts.
    """
    if resumed is None or (request := resumed.request) is None:
        return None, None
    nonce = request.id.partition("-")[0]
    same = request.call.arguments == call.arguments
    same = same and request.id == _request_id(nonce, tool, call, caller)
    rejected = resumed.decision is not None and not resumed.decision.approved
    return (request, resumed.decision) if same or rejected else (None, None)


def _request_id(nonce: str, tool: Tool, call: ToolCall, caller: Caller) -> str:
    import hashlib

    bound = json.dumps([nonce, tool.name, tool.source, call.arguments, caller.id], sort_keys=True)
    return f"{nonce}-{hashlib.sha256(bound.encode()).hexdigest()[:32]}"
