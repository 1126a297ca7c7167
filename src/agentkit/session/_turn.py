"""One model turn: its calls in flight together, then the budget over their results."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import anyio

from agentkit._threads import in_thread
from agentkit.results._budget import fit, shares
from agentkit.session._flight import Flight
from agentkit.session._way import fly
from agentkit.tools import ToolResult
from agentkit.tools._tool import DEFAULT_RESULT_CHARS

if TYPE_CHECKING:
    from agentkit.session._session import Session

DEFAULT_TURN_CHARS = 100_000


async def run_turn(
    session: "Session", flights: Sequence[Flight], portion: float = 1
) -> list[ToolResult]:
    """One result for each flight, in order, within each tool's budget and the turn's.

    A framework may hand a turn over in parts. Each then has a `portion` of the turn's budget.
    """
    results = [await fly(flights[0])] if len(flights) == 1 else await _fly_together(flights)
    return await _budget(session, flights, results, portion)


async def run_alone(session: "Session", flight: Flight) -> ToolResult:
    """A turn of one call. Most results are short, and skip the work of sharing a budget."""
    result = await fly(flight)
    if session._max_turn_chars is None and len(result.text) <= _limit(flight):
        return result
    return (await _budget(session, [flight], [result]))[0]


async def _budget(
    session: "Session", flights: Sequence[Flight], results: list[ToolResult], portion: float = 1
) -> list[ToolResult]:
    limits = [_limit(flight) for flight in flights]
    wanted = [min(len(result.text), limit) for result, limit in zip(results, limits, strict=True)]
    total = int(portion * (session._max_turn_chars or max([DEFAULT_TURN_CHARS, *limits])))
    if sum(wanted) > total:
        wanted = shares(wanted, total)
    for index, limit in enumerate(wanted):
        if len(results[index].text) > limit:
            cut = partial(fit, results[index], limit, session._results, session.id)
            results[index] = await in_thread(cut)
    return results


async def _fly_together(flights: Sequence[Flight]) -> list[ToolResult]:
    results: dict[Flight, ToolResult] = {}

    async def fly_one(flight: Flight) -> None:
        results[flight] = await fly(flight)

    try:
        async with anyio.create_task_group() as group:
            for flight in flights:
                group.start_soon(fly_one, flight)
    finally:
        for flight in flights:  # a task that was cancelled before it started never landed
            flight.land()
    return [results[flight] for flight in flights]


def _limit(flight: Flight) -> int:
    # An extension may have answered before the tool was looked up.
    tool = flight.tool or flight.session.catalog.get(str(flight.call.name))
    return DEFAULT_RESULT_CHARS if tool is None else tool.max_result_chars
