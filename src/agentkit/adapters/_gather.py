"""Puts the calls that a framework starts in parallel back into the turn that the model made.

A call runs only once the framework has passed it on, since the framework's own hooks may still
stop or change it. The earliest call leads: it waits for the others, and runs them all as one turn.
Calls that the framework holds back form a later part of the turn, with their share of its budget.
"""

import asyncio
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from itertools import takewhile

import attrs

from agentkit.adapters._run import Asked, Run
from agentkit.session._approvals import Parked
from agentkit.tools import ErrorKind, ToolResult

# Seconds to wait for a call that may never come. Giving up on a later one costs only overlap, but
# giving up on an earlier one changes the order.
_FOR_LATER = 0.5
_FOR_EARLIER = 5.0


@attrs.define(eq=False)
class _Seat:
    call_id: str
    asked: Asked | None = None
    result: ToolResult | None = None


class Gathering:
    """The calls of one model message. They may come from several threads and event loops."""

    def __init__(self, run: Run, call_ids: Iterable[str] = (), *, parallel: bool = True) -> None:
        self._run = run
        self._seats = [_Seat(call_id) for call_id in call_ids]
        self._size = len(self._seats)
        self._for_later = _FOR_LATER if parallel else 0
        self._parked: list[Parked] = []
        self._lock = threading.Lock()
        self._changed: Future[None] = Future()

    @property
    def is_over(self) -> bool:
        return not self._seats

    def expect(self, call_id: str) -> None:
        with self._lock:
            self._seats.append(_Seat(call_id))
            self._size += 1

    def excuse(self, call_id: str) -> None:
        """The framework has answered this call, so nobody need wait for it."""
        self._remove([s for s in self._seats[:] if s.call_id == call_id and s.asked is None])

    async def result(self, asked: Asked) -> ToolResult:
        seat = self._sit(asked)
        try:
            await self._wait_for_earlier(seat)
            if seat.result is None:
                await self._lead()
        finally:
            self._remove([seat])
        assert seat.result is not None
        return seat.result

    def _sit(self, asked: Asked) -> _Seat:
        with self._lock:
            free = [s for s in self._seats if s.call_id == asked.call.id and s.asked is None]
            seat = free[0] if free else _Seat(asked.call.id)
            if not free:
                self._seats.append(seat)
            seat.asked = asked
        self._remove([])
        return seat

    async def _wait_for_earlier(self, seat: _Seat) -> None:
        while True:
            with self._lock:
                if seat.result is not None or self._seats[0] is seat:
                    return
                first, changed = self._seats[0], self._changed
            if not await _happens(changed, None if first.asked else _FOR_EARLIER):
                with self._lock:
                    earlier = [] if seat.result else self._seats[: self._seats.index(seat)]
                self._remove([each for each in earlier if each.asked is None])

    async def _lead(self) -> None:
        while True:
            with self._lock:
                here = list(takewhile(lambda seat: seat.asked, self._seats))
                complete, changed = len(here) == len(self._seats), self._changed
            if complete or not await _happens(changed, self._for_later):
                break
        asked = [seat.asked for seat in here if seat.asked]
        # If the turn raises or is cancelled, the others may have run, and must not run again.
        text = "The turn was stopped. The call may have run, so check before you retry."
        results = [ToolResult(text, error=ErrorKind.INTERRUPTED, call_id=s.call_id) for s in here]
        try:
            portion = len(here) / max(self._size, len(here))
            results = await self._run.settle(asked, self._parked, portion)
        finally:
            for seat, result in zip(here, results, strict=True):
                seat.result = result
            self._remove(here)

    def _remove(self, seats: list[_Seat]) -> None:
        """Free the seats, and wake all who wait."""
        with self._lock:
            self._seats = [seat for seat in self._seats if seat not in seats]
            changed, self._changed = self._changed, Future()
        changed.set_result(None)


async def _happens(event: Future[None], seconds: float | None) -> bool:
    await asyncio.wait([asyncio.wrap_future(event)], timeout=seconds)
    return event.done()
