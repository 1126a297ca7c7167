"""Runs the connections of all servers, and bounds the number that belong to single callers."""

import contextvars
import math
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import anyio

from agentkit._util.threads import asyncio_task
from agentkit.mcp._definitions import logger
from agentkit.mcp._status import McpError

if TYPE_CHECKING:
    from agentkit.mcp._client._connection import ServerConnection

Job = Callable[[], Awaitable[None]]


class ConnectionPool:
    """The connections of one `async with servers` block.

    A caller's own connection needs one of `size` places. When all are taken, the connection that
    has been idle for longest is closed. If none is idle, new connections wait in order.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.tasks = DetachedTaskGroup()
        self._connections: set[ServerConnection] = set()
        self._places = anyio.Semaphore(size)
        self._placed: set[ServerConnection] = set()
        self._waiting = 0

    def launch(self, connection: "ServerConnection", on_close: Callable[[], object]) -> None:
        async def run() -> None:
            try:
                await connection.run()
            finally:
                self._connections.discard(connection)
                on_close()

        self._connections.add(connection)
        self.tasks.start(run)

    @asynccontextmanager
    async def place(self, connection: "ServerConnection", timeout: float) -> AsyncIterator[None]:
        """Hold a place while the connection is open.

        Raises:
            McpError: None became free within `timeout` seconds.
        """
        if connection.identity.caller is None:
            yield
            return
        self._waiting += 1
        try:
            self.make_room()
            with anyio.fail_after(timeout), connection.scope:
                await self._places.acquire()
                self._placed.add(connection)
        except TimeoutError:
            busy = f"all {self.size} connections (max_connections) stayed busy for {timeout:g} s"
            raise McpError(busy) from None
        finally:
            self._waiting -= 1
        try:
            self.make_room()  # This connection is already idle if its caller was cancelled.
            yield
        finally:
            if connection in self._placed:  # It has no place if it was stopped while it waited.
                self._placed.remove(connection)
                self._places.release()

    def make_room(self) -> None:
        """Close as many idle connections as are waiting for a place."""
        if (needed := self._waiting + len(self._placed) - self.size) > 0:
            idle = [each for each in self._placed if each.is_idle]
            idle.sort(key=lambda each: (not each.retired, each.last_used))  # Closing ones count.
            for connection in idle[:needed]:
                connection.stop()

    async def close(self) -> None:
        for connection in self._connections:
            connection.stop()
        await self.tasks.finish()


class DetachedTaskGroup:
    """A task group that runs in a task of its own. A job that raises is logged.

    An ordinary task group must be closed by the task that opened it, in last-in, first-out order.
    This one can be closed in any order and from any task.
    """

    def __init__(self) -> None:
        self._jobs, self._queue = anyio.create_memory_object_stream[Job](math.inf)
        self._done = anyio.Event()
        if (task := asyncio_task()) is not None:
            # Keep the task, because asyncio holds only a weak reference to it.
            self._task = task.get_loop().create_task(self._run(), context=contextvars.Context())
        else:
            sys.modules["trio"].lowlevel.spawn_system_task(self._run)

    def start(self, job: Job) -> None:
        self._jobs.send_nowait(job)

    async def finish(self) -> None:
        """Wait for all jobs to end. A cancellation is raised only afterwards."""
        self._jobs.close()
        cancelled = None
        with anyio.CancelScope(shield=True):
            while not self._done.is_set():
                try:
                    await self._done.wait()
                except anyio.get_cancelled_exc_class() as error:  # asyncio's `Task.cancel()`
                    cancelled = error
        if cancelled is not None:
            raise cancelled

    async def _run(self) -> None:
        try:
            async with self._queue, anyio.create_task_group() as group:
                async for job in self._queue:
                    group.start_soon(_logged, job)
        finally:
            self._done.set()


async def _logged(job: Job) -> None:
    try:
        await job()
    except Exception:
        logger.exception("A task of the MCP servers failed.")
