"""Counts the calls on one plugin's tools, so that its services stop only between calls."""

import threading
from collections.abc import Callable

import anyio

_POLL = 0.01  # sessions may run on other event loops, which share no event with the host's


class Traffic:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls: set[object] = set()
        self.held = False

    def enter(self, call: object, *, anyway: bool = False) -> bool:
        """Count `call` in, unless calls are held back."""
        with self._lock:
            if admitted := anyway or not self.held:
                self._calls.add(call)
            return admitted

    def leave(self, call: object) -> None:
        with self._lock:
            self._calls.discard(call)

    async def finish(self) -> None:
        """Wait for the calls that are in flight now."""
        with self._lock:
            calls = set(self._calls)
        await until(lambda: calls.isdisjoint(self._calls))

    async def hold(self, step_aside: Callable[[], None]) -> None:
        """Return with no call in flight and new ones held back, until `held` is cleared.

        `step_aside` is called if that means waiting.
        """
        # A call in flight may itself wait for a held one, so no hold lasts for ever. Each is
        # longer than the last, so that steady traffic cannot put a reload off for ever either.
        patience = 1.0
        while True:
            with self._lock:
                self.held = not self._calls
            if self.held:
                return
            step_aside()
            await self.finish()
            with self._lock:
                self.held = True
            with anyio.move_on_after(patience):
                await self.finish()
                return
            patience *= 2


async def until(condition: Callable[[], bool]) -> None:
    while not condition():  # noqa: ASYNC110
        await anyio.sleep(_POLL)
