"""One conversation's use of a catalog."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    contextmanager,
)
from typing import Any, Self

from agentkit.catalog import Catalog, require_extension
from agentkit.errors import DefinitionError, StateError
from agentkit.results import FileResultStore, ResultStore
from agentkit.session import _state
from agentkit.session._approvals import ApprovalRequest, Approver, Decision, Parked, Pending
from agentkit.session._blocking import BlockingSession, blocking
from agentkit.session._built_ins import overview
from agentkit.session._callbacks import is_async
from agentkit.session._flight import Flight, inside
from agentkit.session._scheduler import Line, Place
from agentkit.session._turn import run_alone, run_turn
from agentkit.session._view import View, profile
from agentkit.tools import Caller, Extension, Progress, Request, Tool, ToolCall, ToolResult


class Session:
    """One conversation. It turns a model's calls into safe, bounded results.

    Args:
        catalog: The tools. A plain list becomes a catalog of its own.
        caller: On whose behalf calls are made. By default, a caller `"agent"` who is no owner.
        use: Extensions for this session, inside those of the catalog.
        id: Scopes the stored results. By default it is the state's, or a random one.
        deps: Anything that the host's tools need, handed over as `ToolContext.deps`.
        approve: Decides on a call that needs approval. Without it, such a call waits for `resume`.
        results: Where cut results are kept. By default, in the user's cache folder.
        only: Name globs and tags. Any other tool is hidden and refused.
        state: What `state()` gave, to go on with that conversation.
        max_concurrency: How many concurrency-safe calls may overlap.
        max_turn_chars: The budget for all the results of a turn. By default it is 100,000, or the
            largest `max_result_chars` in the turn if that is more.
        on_progress: Gets each `ToolContext.progress` report, on the event loop.
    """

    def __init__(
        self,
        catalog: Catalog | Iterable[Tool] = (),
        *,
        caller: Caller | None = None,
        use: Iterable[Extension] = (),
        id: str | None = None,
        deps: Any = None,
        approve: Approver | None = None,
        results: ResultStore | None = None,
        only: Iterable[str] | None = None,
        state: Mapping[str, Any] | None = None,
        max_concurrency: int = 10,
        max_turn_chars: int | None = None,
        on_progress: Callable[[Progress], object] | None = None,
    ) -> None:
        _require_options(
            use=use,
            id=id,
            approve=approve,
            results=results,
            max_concurrency=max_concurrency,
            max_turn_chars=max_turn_chars,
            on_progress=on_progress,
        )
        saved = _state.State(_new_id(), [], {}, []) if state is None else _state.load(state)
        self._view = View(
            catalog if isinstance(catalog, Catalog) else Catalog(catalog),
            tuple(map(require_extension, use)),
            (_require_caller(Caller("agent") if caller is None else caller),),
            profile(only),
            dict.fromkeys(saved.loaded),
        )
        self._view.check_names()
        present = {extension.name for extension in self._view.extensions()}
        if missing := sorted(saved.extensions.keys() - present):
            raise StateError(
                f"The state was saved with the extension {', '.join(map(repr, missing))}, which "
                "this session does not use. Pass it in `use`, so that its rules still hold."
            )
        self.deps = deps
        self._id = saved.id if id is None else id
        self._approve = approve
        self._results = FileResultStore() if results is None else results
        self._max_turn_chars = max_turn_chars
        self._on_progress = on_progress
        self._pending = Pending(saved.pending)
        self._requests: list[Request] = []
        self._ancestors: tuple[Session, ...] = ()
        self._made_inside: tuple[Flight, Place] | None = None
        # Shared with every child.
        self._states = saved.extensions
        self._line = Line(max_concurrency)
        self._flights: set[Flight] = set()

    @property
    def id(self) -> str:
        """The conversation's id."""
        return self._id

    @property
    def caller(self) -> Caller:
        """On whose behalf calls are made."""
        return self._view.callers[-1]

    @property
    def catalog(self) -> Catalog:
        """The catalog that the session reads live."""
        return self._view.catalog

    def tools(self) -> list[Tool]:
        """The tools that the model may see now. New ones are appended, so the start is stable."""
        return self._view.offered()

    def deferred(self) -> list[Tool]:
        """Every deferred tool that this session may use, loaded or not."""
        return self._view.deferred()

    def instructions(self) -> str:
        """Text for the system prompt: what `tool_search` can find, and what extensions add."""
        deferred = self.deferred()
        parts = [overview(deferred)] if deferred and self._view.can_search() else []
        parts += [each.instructions(self.extension_state(each)) for each in self._view.extensions()]
        return "\n\n".join(filter(None, parts))

    async def call(
        self, name: str, arguments: str | Mapping[str, Any] = "", *, id: str | None = None
    ) -> ToolResult:
        """Run one call, as a turn of its own. `arguments` is JSON text or a mapping."""
        call = ToolCall(name, arguments) if id is None else ToolCall(name, arguments, id)
        return await run_alone(self, Flight(self, call, []))

    async def run(self, calls: Iterable[ToolCall]) -> list[ToolResult]:
        """Run one model turn. There is one result for each call, in order, whatever fails."""
        calls = list(calls)
        for call in calls:
            if not isinstance(call, ToolCall):
                raise DefinitionError(f"run() takes ToolCall values, not {type(call).__name__}.")
            if not isinstance(call.id, str):
                raise DefinitionError(f"The id of a call is {call.id!r}; use text.")
        turn: list[Parked] = []
        return await run_turn(self, [Flight(self, call, turn) for call in calls])

    def pending(self) -> list[ApprovalRequest]:
        """This caller's requests that wait for a decision, oldest first, once their turn ends."""
        return self._pending.requests(self.caller, self._flights.copy())

    async def resume(self, decisions: Mapping[str, Decision | bool]) -> list[ToolResult]:
        """Decide requests by id, and run the calls of their turns that were waiting.

        Each of those calls gets a result, in order. One that still lacks a decision answers
        `needs_approval` again, as do those after it.

        Raises:
            ApprovalError: An id is not waiting for this caller. Nothing has run or changed.
        """
        flights = []
        for waiting in self._pending.take(decisions, self.caller, self._flights.copy()):
            turn: list[Parked] = []
            flights += [Flight(self, parked.call, turn, parked) for parked in waiting]
        return await run_turn(self, flights)

    def interrupt(self) -> None:
        """Interrupt the calls now in this session and its children. Safe from any thread.

        `"cancel"` tools stop, `"block"` tools finish, and the rest answer `interrupted`. The next
        turn runs normally.
        """
        for flight in self._flights.copy():
            if flight.session is self or self in flight.session._ancestors:
                flight.interrupt()

    def child(self, caller: Caller | None = None, only: Iterable[str] | None = None) -> Self:
        """A subagent's session, which can only be narrower than this one.

        It shares the extensions and their state, the approver, interrupts and scheduling. Its
        loaded tools, stored results and pending requests are its own.
        """
        view = self._view
        if caller is not None and _require_caller(caller).owner and not self.caller.owner:
            raise DefinitionError(
                f"A child's caller cannot be an owner, since {self.caller.id!r} is not one."
            )
        callers = view.callers
        if caller is not None:
            callers = (*(each for each in callers if each != caller), caller)
        child = copy.copy(self)
        child._view = View(
            view.catalog, view.own_extensions, callers, view.profiles + profile(only)
        )
        child._id = _new_id()
        child._pending = Pending([])
        child._requests = []
        child._ancestors = (self, *self._ancestors)
        child._made_inside = inside.get() or self._made_inside
        return child

    @contextmanager
    def request(self, text: str) -> Iterator[Request]:
        """Mark the work on one thing that a user asked for. Each extension's `during` is held."""
        request = Request(text, self)
        with ExitStack() as stack:
            self._requests.append(request)
            stack.callback(self._requests.remove, request)
            for extension in self._view.extensions():
                stack.enter_context(extension.during(request))
            try:
                yield request
            except Exception:
                request.outcome = "failed"
                raise

    @property
    def current_request(self) -> Request | None:
        """The innermost open request of this session, or else of its nearest ancestor."""
        for session in (self, *self._ancestors):
            if latest := session._requests[-1:]:
                return latest[0]
        return None

    def extension_state(self, extension: Extension) -> dict[str, Any]:
        """The live JSON state that this session holds for `extension`, for its tools to change."""
        return self._states.setdefault(extension.name, {})

    def state(self) -> dict[str, Any]:
        """A JSON copy of all that the session keeps, for `Session(state=...)` in any process."""
        for extension in self._view.extensions():
            extension._begin(self.extension_state(extension))
        extensions = {name: state for name, state in self._states.copy().items() if state}
        loaded = list(self._view.loaded)
        return _state.dump(_state.State(self.id, loaded, extensions, self._pending.turns))

    def blocking(
        self, *contexts: AbstractAsyncContextManager[Any]
    ) -> AbstractContextManager[BlockingSession]:
        """For synchronous hosts: run an event loop in a thread, and enter `contexts` on it."""
        return blocking(self, contexts)


def _new_id() -> str:
    return os.urandom(16).hex()


def _is_positive(value: object) -> bool:
    return type(value) is int and value > 0


_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "use": (lambda value: isinstance(value, Iterable), "a list of extensions"),
    "id": (lambda value: value is None or isinstance(value, str), "text"),
    "approve": (lambda value: value is None or callable(value), "a function of the request"),
    "results": (lambda value: value is None or hasattr(value, "write"), "a ResultStore"),
    "max_concurrency": (_is_positive, "a positive int"),
    "max_turn_chars": (lambda value: value is None or _is_positive(value), "a positive int"),
    "on_progress": (
        lambda value: value is None or (callable(value) and not is_async(value)),
        "a function that is not async",
    ),
}


def _require_options(**options: object) -> None:
    for name, (holds, wanted) in _RULES.items():
        if not holds(options[name]):
            raise DefinitionError(f"Session: {name} is {options[name]!r}; use {wanted}.")


def _require_caller(caller: object) -> Caller:
    if not isinstance(caller, Caller):
        raise DefinitionError(f"Session: caller is {caller!r}; use Caller({caller!r}).")
    return caller
