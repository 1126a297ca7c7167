"""The work of the `read_result` tool: paging through a stored result, and finding text in it."""

from collections.abc import Callable, Iterator

from agentkit.errors import ToolError
from agentkit.results._page import Match, Matches, Page, Span
from agentkit.results._render import escaped
from agentkit.results._store import ResultStore
from agentkit.tools import ToolResult

_LONGEST_PATTERN = 1_000
_CONTEXT = 100
_WINDOW = 1_000_000
# Past the end of any text, and still a number that a database takes.
_FARTHEST = 2**53

_Read = Callable[[int, int], tuple[str, int]]


def read_result(
    store: ResultStore,
    session_id: str,
    id: str,
    offset: int = 0,
    limit: int | None = None,
    pattern: str | None = None,
    *,
    budget: int,
) -> ToolResult:
    """One page of a stored result, of at most `budget` characters with its footer.

    `offset` and `limit` count characters. With a `pattern`, which is literal text in any case,
    the page lists its matches from `offset` on: at least one, and as many as `limit` holds.

    Raises:
        ToolError: The session has no such result, or an argument is out of range.
    """
    if offset < 0:
        raise ToolError("offset counts characters from the start. Use 0 or more.")
    if limit is not None and limit < 1:
        raise ToolError("limit counts characters. Use 1 or more, or leave it out.")
    if pattern and len(pattern) > _LONGEST_PATTERN:
        raise ToolError(f"pattern has over {_LONGEST_PATTERN} characters. Use a part of it.")

    def read(start: int, size: int) -> tuple[str, int]:
        part = store.read(session_id, id, min(start, _FARTHEST), size)
        if part is None:
            raise ToolError(
                f"This session has no stored result {id[:60]!r}. Copy the id from the notice in "
                "the result that was cut. If the id is right, the result has expired: call the "
                "tool again, if that is safe to repeat."
            )
        if start > part[1]:
            raise ToolError(f"The result has only {part[1]} characters. Use a smaller offset.")
        return part

    size = max(budget if limit is None else min(limit, budget), 1)
    if pattern:
        found = _search(read, id, offset, size, pattern)
        if not found.matches and not pattern.isascii():  # JSON may hold it escaped
            found = _search(read, id, offset, size, escaped(pattern))
        page = Page(found, budget)
    else:
        page = Page(Span(id, offset, *read(offset, size)), budget)
    return ToolResult(page.text, value=page)


def _search(read: _Read, result_id: str, offset: int, size: int, pattern: str) -> Matches:
    _, total = read(offset, 0)
    matches: list[Match] = []
    for match in _find(read, offset, total, pattern):
        size -= len(match.line()) + 1
        if matches and size < 0:
            return Matches(result_id, offset, tuple(matches), match.offset, total)
        matches.append(match)
    return Matches(result_id, offset, tuple(matches), None, total)


def _find(read: _Read, offset: int, total: int, pattern: str) -> Iterator[Match]:
    """Matches that do not overlap, a window at a time, each with context from its own line."""
    wanted = _fold(pattern)
    while offset < total:
        base, stop = max(offset - _CONTEXT, 0), offset + _WINDOW
        text, _ = read(base, stop - base + len(wanted) + _CONTEXT)
        folded = _fold(text)
        while 0 <= (start := folded.find(wanted, offset - base)) < stop - base:
            end = start + len(wanted)
            before = text[max(start - _CONTEXT, 0) : start].rpartition("\n")[2]
            after = text[end : end + _CONTEXT].partition("\n")[0].removesuffix("\r")
            yield Match(base + start, before, text[start:end] + after)
            offset = base + end
        offset = max(offset, stop)


def _fold(text: str) -> str:
    # Offsets must survive: İ alone grows when lowered, and Σ alone depends on its neighbours.
    return text.replace("İ", "i").lower().replace("ς", "\N{GREEK SMALL LETTER SIGMA}")
