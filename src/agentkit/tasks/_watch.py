"""Streams a list's changes."""

from collections import deque
from collections.abc import Callable
from typing import Self

import anyio

from agentkit.store import Store
from agentkit.tasks._task import Change

# Given a cursor: the next changes, and the seconds until the next lease ends.
Look = Callable[[int], tuple[list[Change], float | None]]


class Watch:
    """An async iterator. Unlike a generator, it needs no closing, and outlives a cancelled wait."""

    def __init__(self, store: Store, look: Look, after: int) -> None:
        self._store = store
        self._look = look
        self._after = after
        self._unread: deque[Change] = deque()
        self._lock = anyio.Lock()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Change:
        async with self._lock:
            if not self._unread:
                self._unread.extend(await self._wait())
            change = self._unread.popleft()
            self._after = change.cursor
            return change

    async def _wait(self) -> list[Change]:
        after, seconds = self._after, None

        def probe() -> list[Change]:
            nonlocal seconds
            changes, seconds = self._look(after)
            return changes

        # No commit announces the end of a lease, so the wait has to.
        return await self._store._wait_for(probe, again_in=lambda: seconds)
