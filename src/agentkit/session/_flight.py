"""One call from taking its place to giving it up: where it stands, and how it is interrupted."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

import anyio
import anyio.lowlevel

from agentkit._threads import Loop
from agentkit.session._scheduler import Place
from agentkit.tools import ErrorKind, Tool, ToolCall, ToolResult

if TYPE_CHECKING:
    from agentkit.session._approvals import Parked
    from agentkit.session._session import Session

T = TypeVar("T")

MAX_NESTING = 32

# The call that the running code is part of, and its place when that code began.
inside: "ContextVar[tuple[Flight, Place] | None]" = ContextVar("agentkit_inside", default=None)


class Refusal(Exception):
    """Ends a call's way early. The message is for the model."""

    def __init__(self, kind: ErrorKind, text: str, cause: BaseException | None = None) -> None:
        self.result = ToolResult(text, error=kind, exception=cause)


def not_started() -> Refusal:
    return Refusal(ErrorKind.INTERRUPTED, "The call was interrupted before it started.")


class Flight:
    """A call that has taken its place in line.

    Attributes:
        turn: The calls of its model turn that wait for approval. The turn's flights share the list.
        resumed: How the call was parked, if it is being resumed.
        tool: The tool that it was last found to name.
        stop: Ends the wait that the call is in, if that wait may be interrupted.
    """

    __slots__ = (
        "_outer",
        "call",
        "depth",
        "interrupted",
        "landed",
        "loop",
        "parked",
        "place",
        "proceeding",
        "resumed",
        "session",
        "stop",
        "tool",
        "turn",
    )

    def __init__(
        self,
        session: "Session",
        call: ToolCall,
        turn: "list[Parked]",
        resumed: "Parked | None" = None,
    ) -> None:
        self.session = session
        self.call = call
        self.turn = turn
        self.resumed = resumed
        self.parked: Refusal | None = None
        self.tool: Tool | None = None
        self.stop: Callable[[], None] | None = None
        self.proceeding = False
        self.interrupted = False
        self.depth = 0
        self.loop = Loop()
        self.landed = False
        self._outer = inside.get() or session._made_inside
        session._flights.add(self)
        self.place: Place = session._line.take() if self._outer is None else self._nest()

    def _nest(self) -> Place:
        line = self.session._line
        outer = self._outer
        while outer is not None:
            flight, place = outer
            if flight.session._line is line and (nested := place.nest() or flight.place.nest()):
                self.depth = flight.depth + 1
                self.interrupted |= flight.interrupted
                return nested
            outer = flight._outer
        return line.take()

    def land(self) -> None:
        """Give up the place, unless an extension left the call running. Safe to repeat."""
        self.landed = True
        if not self.proceeding and self in (flights := self.session._flights):
            flights.remove(self)
            self.place.release()

    def is_from_a_model(self) -> bool:
        """Whether no other call of its own session made it."""
        return self._outer is None or self._outer[0].session is not self.session

    def interrupt(self) -> None:
        """Stop whatever wait the call is in, and any that it comes to. Safe from any thread."""
        self.interrupted = True
        self.loop.post(self._cancel)

    def _cancel(self) -> None:
        if self.stop is not None:
            self.stop()

    async def interruptibly(self, wait: Callable[[], Awaitable[T]]) -> T:
        """Await `wait()`, or refuse the call when it is interrupted."""
        if not self.interrupted:
            try:
                with anyio.CancelScope() as scope:
                    self.stop = scope.cancel
                    return await wait()
            finally:
                self.stop = None
        raise not_started()

    def ask_for_turn(self, tool: Tool, shared: bool) -> bool:
        """Whether the call may run now."""
        if self.depth > MAX_NESTING:
            raise Refusal(ErrorKind.DENIED, f"Calls are nested more than {MAX_NESTING} deep.")
        if self.place.line.shared_only and not shared:
            raise Refusal(
                ErrorKind.DENIED,
                f"{tool.name} must run alone, so it cannot be called from inside a "
                "concurrency-safe tool.",
            )
        if self.place.has_turn:
            self.place = self.place.again()
            inside.set((self, self.place))
        return self.place.ask(shared=shared)

    async def wait_for_turn(self, shared: bool) -> None:
        came = anyio.Event()
        if not self.place.ask(shared=shared, wake=lambda: self.loop.post(came.set)):
            await self.interruptibly(came.wait)
            await anyio.lowlevel.checkpoint_if_cancelled()
