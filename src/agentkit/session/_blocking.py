"""A session for synchronous hosts."""

import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, ExitStack, contextmanager
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from agentkit.session._approvals import Decision
from agentkit.session._body import tool_thread
from agentkit.session._callbacks import Job, host_thread
from agentkit.session._flight import inside
from agentkit.tools import ToolCall, ToolResult

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal
    from anyio.lowlevel import EventLoopToken

    from agentkit.session._session import Session

T = TypeVar("T")


class BlockingSession:
    """What `session.blocking()` yields: `call`, `run` and `resume` without `await`.

    Ctrl-C interrupts the turn, and its results are returned as usual. A second Ctrl-C raises
    `KeyboardInterrupt`. Every other attribute is the session's own.

    Attributes:
        interrupted: Whether Ctrl-C was pressed during the last turn.
    """

    def __init__(
        self,
        session: "Session",
        portal: "BlockingPortal | None",
        token: "EventLoopToken | None" = None,
    ) -> None:
        self._session = session
        self._portal = portal
        self._token = token
        # A tool may hand this to threads of its own, which know nothing of the call.
        self._made_inside = inside.get()
        self.interrupted = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)

    def call(
        self, name: str, arguments: str | Mapping[str, Any] = "", *, id: str | None = None
    ) -> ToolResult:
        """As `Session.call`."""
        return self._wait(partial(self._session.call, name, arguments, id=id))

    def run(self, calls: Iterable[ToolCall]) -> list[ToolResult]:
        """As `Session.run`."""
        return self._wait(partial(self._session.run, calls))

    def resume(self, decisions: Mapping[str, Decision | bool]) -> list[ToolResult]:
        """As `Session.resume`."""
        return self._wait(partial(self._session.resume, decisions))

    def _wait(self, turn: Callable[[], Awaitable[T]]) -> T:
        async def nested() -> T:
            inside.set(inside.get() or self._made_inside)
            return await turn()

        if self._portal is None:
            from anyio import from_thread

            return from_thread.run(nested, token=self._token)

        jobs: SimpleQueue[Job | None] = SimpleQueue()
        waiting = True

        def hand_over(job: Job) -> bool:
            if waiting:
                jobs.put(job)
            return waiting

        async def run() -> T:
            nonlocal waiting
            host_thread.set(hand_over)
            try:
                return await nested()
            finally:
                waiting = False
                jobs.put(None)

        self.interrupted = False
        future = self._portal.start_task_soon(run)
        job = None
        while True:
            try:
                while waiting and (job := jobs.get()) is not None:
                    job(not self.interrupted)
                    job = None
                return future.result()
            except KeyboardInterrupt:
                if self.interrupted:
                    raise
                self.interrupted = True
                # Through the portal, so that it cannot overtake the turn's start.
                self._portal.call(self._session.interrupt)
                if job is not None:  # a "block" tool would wait for it for ever
                    job(False)


@contextmanager
def blocking(
    session: "Session", contexts: Iterable[AbstractAsyncContextManager[Any]]
) -> Iterator[BlockingSession]:
    from anyio.from_thread import run_sync, start_blocking_portal
    from anyio.lowlevel import current_token

    if not contexts and tool_thread.get() == threading.get_ident():
        # Inside a tool, stay on the loop that runs it, where the host's connections live.
        yield BlockingSession(session, None, run_sync(current_token))
        return
    with start_blocking_portal() as portal, ExitStack() as stack:
        for context in contexts:
            stack.enter_context(portal.wrap_async_context_manager(context))
        yield BlockingSession(session, portal)
