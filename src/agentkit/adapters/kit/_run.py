"""One run of a framework's agent, with its session and its request."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from contextvars import ContextVar, copy_context
from functools import partial
from inspect import isawaitable
from typing import Any, Literal
from weakref import WeakKeyDictionary, WeakSet

import anyio
import attrs

from agentkit._util.text import encodable
from agentkit._util.threads import in_thread
from agentkit.adapters.kit._calls import RequestedCall, WaitingCall, turn_context
from agentkit.adapters.kit._decisions import decided, rejected
from agentkit.adapters.kit._listing import RunTools, name_clash
from agentkit.adapters.kit._native import (
    NativeTool,
    NativeTools,
    StandIns,
    raised_calls,
    turn_calls,
)
from agentkit.adapters.kit._turn import Turn
from agentkit.errors import AgentKitError, ApprovalError, DefinitionError
from agentkit.session import BlockingSession, Decision, Session
from agentkit.session import _internal as internal
from agentkit.session._internal import PendingCall, as_decision, pending_turns
from agentkit.tools import ErrorKind, Request, ToolCall, ToolResult, Verdict

_NOT_WAITING = (
    "The call {!r} is not waiting in this session: it was decided already, or the session's state "
    "was not restored. A factory must pass the last state that `save` got to Session(state=...), "
    "or, with a SessionStore, the conversation's id to Session(id=...)."
)


class Halted(AgentKitError):
    """The run was ended because its session was halted. The message has the reason."""


@attrs.frozen(eq=False)
class AdapterState:
    """What all the runs of one adapter share."""

    governs: bool
    stand_ins: StandIns
    requests: WeakSet[Request] = attrs.field(factory=WeakSet)


@attrs.define(eq=False)
class EnclosingRun:
    """The run whose calls this code was started by. A background task can outlive those calls."""

    adapter: AdapterState
    session: Session
    is_calling: bool = True


enclosing_run: ContextVar[EnclosingRun] = ContextVar("agentkit_enclosing_run")


class AgentRun:
    """One run of a framework's agent, from its start or resumption to its end or pause.

    Attributes:
        session: The conversation. Its tools include the native ones that were declared.
        other_tools: The names that the framework answers without the session. Keep it current.
    """

    def __init__(
        self,
        session: Session | BlockingSession,
        save: Callable[[dict[str, Any]], object] | None,
        adapter: AdapterState,
        nested: bool = False,
    ) -> None:
        self._given_session = session
        self._plain_session = self.session = internal.async_session(session)
        self._natives = NativeTools()
        if adapter.governs:
            self.session = internal.with_extension(self.session, self._natives)
        self._tools = RunTools(self.session, self._natives)
        self.other_tools = self._tools.others
        self._save = save
        self._saved: dict[str, Any] | None = None
        self._adapter = adapter
        self._nested = nested
        self._request: Request | None = None
        # The resumed native calls that have run, as they were decided.
        self._ran: WeakKeyDictionary[RequestedCall, PendingCall] = WeakKeyDictionary()
        self._exit_stack = ExitStack()
        # An extension's `during` may set context variables, which only the same context can reset.
        # A run may end in another task, so it has its own context and copies the values to calls.
        self._context = copy_context()
        self._variables: dict[ContextVar[Any], Any] = {}

    def begin(self, text: str) -> None:
        """Open the run's request, unless it is open already or the host has opened its own."""
        current, ours = self.session.current_request, self._adapter.requests
        if self._request is None and not self._nested and (current is None or current in ours):
            before = self._context.copy()
            self._request = self._context.run(
                self._exit_stack.enter_context, self.session.request(text)
            )
            self._variables = {
                variable: value
                for variable, value in self._context.items()
                if variable not in before or before[variable] is not value
            }
            ours.add(self._request)

    def close(self, outcome: Literal["success", "failed", "unknown"] = "unknown") -> None:
        """Close the request, where `end` cannot be awaited. Closing it again does nothing."""
        request, self._request = self._request, None
        if request is not None:
            if request.outcome == "unknown":
                request.outcome = outcome
            self._context.run(self._exit_stack.close)

    async def end(self, outcome: Literal["success", "failed", "unknown"]) -> None:
        """Close the request and save the state. A pause or a cancellation is `"unknown"`."""
        try:
            if outcome == "success" and not self._nested:
                self._adapter.stand_ins.warn_of_unmatched_globs()
            self.close(outcome)
        finally:
            await self._save_state()

    async def before_model(self, answered: Iterable[str]) -> None:
        """Call this before each model step, with the ids of the calls in the history.

        Raises:
            Halted: The session was halted, so the run must end.
        """
        await self.reject_waiting(answered)
        if (reason := self.session.halt_reason) is not None:
            raise Halted(f"The session was halted. {reason}")

    def declare(self, tools: Iterable[NativeTool]) -> None:
        """Say which native tools the agent has now. Each becomes a tool of `session`.

        Raises:
            DefinitionError: The session has a tool of the same name, or an option does not fit.
        """
        if (declared := list(tools)) == self._natives.declared:
            return
        by_name = {each.name: self._adapter.stand_ins.of(each) for each in declared}
        for name in by_name.keys() - self._natives.by_name.keys():
            if self._plain_session.find_tool(name, hidden=True):
                raise name_clash(name)
        self._natives.by_name, self._natives.declared = by_name, declared

    def offered(self, forced: Iterable[str] = ()) -> set[str]:
        """The names of the declared native tools that the model may see now.

        Args:
            forced: The tools among which the host's `tool_choice` makes the model choose. Deferred
                ones are loaded, since a provider refuses a request that forces a tool it lacks.

        Raises:
            DefinitionError: The session hides all of the `forced` tools.
        """
        if forced := {*forced}:
            usable = [name for name in forced if self.load(name)]
            if not usable and all(self.session.find_tool(name, hidden=True) for name in forced):
                raise DefinitionError(
                    f"The agent's tool choice forces {' or '.join(sorted(forced))}, which the "
                    "session hides. Allow the tool, or do not force it."
                )
        return {tool.name for tool in self.session.tools()} & self._natives.by_name.keys()

    def load(self, name: str) -> bool:
        """Offer a deferred tool from now on. Returns whether the session may use that tool."""
        tool = internal.meant_tool(self.session, self._tools.real_call(ToolCall(name)).name)
        if tool is None or self.session.find_tool(tool.name) is None:
            return False
        if tool.defer:
            internal.load_tool(self.session, tool.name)
        return True

    def definitions(self) -> list[dict[str, Any]]:
        """The `name`, `description` and `parameters` of each tool to add to the agent's own.

        There are none if `declare` was given no tools, and the session has only `read_result`.
        """
        return self._tools.definitions()

    def instructions(self) -> str:
        """Text to add to the agent's instructions."""
        return encodable(self.session.instructions())

    def repair(self, call: ToolCall) -> ToolCall:
        """A native tool's call with its slips repaired. Any other call is returned itself."""
        return self._tools.repair(call)

    async def judge(self, tool: NativeTool, arguments: Mapping[str, Any]) -> Verdict:
        """What the rules say of a call that cannot go through a turn. Nothing runs."""
        return await internal.judge(self.session, self._adapter.stand_ins.of(tool), {**arguments})

    async def permits(self, tool: NativeTool) -> bool:
        """Whether to send a tool that the provider runs. Nobody can be asked about its calls."""
        action = (await self.judge(tool, {})).action
        if action == "ask":
            text = (
                "These tools need approval, but the provider runs them, so they are left out: %s."
            )
            self._adapter.stand_ins.warn(text, [tool.name])
        return action == "allow"

    def warn_ungoverned(self, names: Iterable[str]) -> None:
        """Log, once for each adapter, that the session's rules do not reach these tools."""
        advice = "" if self._adapter.governs else " Pass govern=True, or False to silence this."
        self._adapter.stand_ins.warn(f"The session's rules do not apply to %s.{advice}", names)

    def turn(self, *, size: int = 0, parallel: bool = True) -> Turn:
        """Start the turn of one model message.

        Args:
            size: How many calls share the budget, if they will not all be expected at once.
            parallel: Whether the framework starts a call before the earlier ones have ended.
        """
        return Turn(partial(self._run_calls, []), size, parallel)

    def waiting(self, *required: str) -> dict[str, WaitingCall]:
        """The calls that wait for approval or behind one, by id, in the model's order.

        Raises:
            ApprovalError: One of the `required` ids is not waiting.
        """
        caller = self.session.caller.id
        found = {
            each.call.id: WaitingCall(each.call, each.request)
            for turn in pending_turns(self.session).turns
            for each in turn
            if each.caller == caller
        }
        for id in set(required) - found.keys():
            raise ApprovalError(_NOT_WAITING.format(id))
        return found

    async def withdraw(self, call_id: str, *, again: bool = False) -> ToolResult:
        """Drop a waiting call for which the framework cannot pause, and give its result.

        With `again`, the model is told that making the call anew will ask for approval.
        """
        (pending, *_) = self._take([call_id])
        await self._save_state()
        name = self._tools.names().get(pending.call.name, pending.call.name)
        advice = "To ask for that, call it again, with a JSON object as its arguments."
        return ToolResult(
            f"{name} has not run, because it or an earlier call needs approval. "
            + (advice if again else "Nobody can be asked here, so do not retry it."),
            error=ErrorKind.DENIED,
            call_id=call_id,
        )

    def wait_again(self, requested: RequestedCall) -> None:
        """Keep a resumed call's decision, because its tool has paused the run and will restart."""
        if pending := self._ran.pop(requested, None):
            pending_turns(self.session).add([], pending)

    async def reject_waiting(self, call_ids: Iterable[str]) -> None:
        """Reject those of these calls that still wait, because the run has gone on without them.

        A framework answers a rejected call by itself, so the session learns of it only here.
        """
        if waiting := self.waiting():
            past = set(call_ids)
            calls = [each.call for id, each in waiting.items() if id in past]
            await self.turn().run([RequestedCall(call, Decision(False)) for call in calls])

    async def _save_state(self, *, to_store: bool = True) -> None:
        """Hand the state to the host if it has changed, even when the run is being cancelled."""
        if to_store and (write := internal.prepare_save(self.session)):
            with anyio.CancelScope(shield=True):
                await in_thread(write)
        if self._save is not None and (state := self.session.state()) != self._saved:
            with anyio.CancelScope(shield=True):
                if isawaitable(saving := self._save(self.session.state())):
                    await saving
            self._saved = state

    def _take(self, call_ids: list[str]) -> list[PendingCall]:
        self.waiting(*call_ids)
        return pending_turns(self.session).take_calls(call_ids, self.session.caller)

    async def _take_and_save(self, call_ids: list[str]) -> dict[str, PendingCall]:
        """Take calls out of the state, and save that before they run, so that none runs twice."""
        taken = self._take(call_ids) if call_ids else []
        try:
            if taken:  # A store must keep them until they have run. Its claims do this job.
                await self._save_state(to_store=False)
        except BaseException:
            turn: list[PendingCall] = []
            for pending in taken:
                pending_turns(self.session).add(turn, pending)
            raise
        return {pending.call.id: pending for pending in taken}

    async def _run_calls(
        self, turn: list[PendingCall], requested: Sequence[RequestedCall], portion: float
    ) -> list[ToolResult]:
        calls = [self._tools.real_call(each.call) for each in requested]
        decisions = [each.decision and as_decision(each.decision) for each in requested]
        resumed = [each.call.id for each in requested if each.decision and each not in self._ran]
        taken = await self._take_and_save(resumed)
        ready = [
            (self._ran.pop(each, None) or decided(taken[call.id], call, decision))
            if decision
            else PendingCall(call, "")
            for each, call, decision in zip(requested, calls, decisions, strict=True)
        ]
        for each in requested:
            each.own_result = None
        try:
            work = partial(
                self._execute, requested, [each for each in ready if each], turn, portion
            )
            answers = iter(await internal.on_own_loop(self._given_session, work))
        finally:
            await self._save_state(to_store=False)
        for each, pending in zip(requested, ready, strict=True):
            if pending and each.decision and each.own_result:
                self._ran[each] = attrs.evolve(pending, key=None)
        results = [
            self._tools.reword(call, next(answers)) if pending else rejected(call, decision)
            for call, decision, pending in zip(calls, decisions, ready, strict=True)
        ]
        if self._nested:  # The enclosing call is running, so the run cannot pause.
            waiting = self.waiting()
            return [await self.withdraw(r.call_id) if r.call_id in waiting else r for r in results]
        return results

    async def _execute(
        self,
        requested: Sequence[RequestedCall],
        ready: list[PendingCall],
        turn: list[PendingCall],
        portion: float,
    ) -> list[ToolResult]:
        enclosing = EnclosingRun(self._adapter, self._plain_session)
        variables: dict[ContextVar[Any], Any] = {
            **self._variables,
            turn_context: copy_context(),
            turn_calls: {(each.call.id, each.call.name): each for each in requested},
            raised_calls: set(),
            enclosing_run: enclosing,
        }
        tokens = [variable.set(value) for variable, value in variables.items()]
        try:
            return await internal.run_part_of_turn(self.session, ready, turn, portion)
        finally:
            enclosing.is_calling = False
            for token in tokens:
                token.var.reset(token)
