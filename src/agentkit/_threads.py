"""Crossing between threads and event loops, on asyncio and trio."""

import math
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import anyio

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")


def asyncio_task() -> "asyncio.Task[Any] | None":
    """The running asyncio task, or `None` on trio."""
    module = sys.modules.get("asyncio")
    try:
        return None if module is None else module.current_task()
    except RuntimeError:
        return None


def loop_poster() -> Callable[[Callable[[], object]], None]:
    """A function that any thread or signal handler can use to run a callback on this loop.

    It never waits, which anyio's own way does, and does nothing once the loop has closed.
    """
    task = asyncio_task()
    schedule: Callable[[Callable[[], object]], object] = (
        task.get_loop().call_soon_threadsafe
        if task is not None
        else sys.modules["trio"].lowlevel.current_trio_token().run_sync_soon
    )

    def post(callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):
            schedule(callback)

    return post


async def in_thread(function: Callable[[], T]) -> T:
    """Run `function` in a thread, which is left to finish alone if the wait is cancelled."""
    # Not the default limiter: tools that wait for nested tools would use it up and deadlock.
    return await anyio.to_thread.run_sync(
        function, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(math.inf)
    )
