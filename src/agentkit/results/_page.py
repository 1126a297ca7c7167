"""What `read_result` found, and how it is shown within a budget. Pure.

A page is its result's `.value`, so that a turn's budget can show it again, smaller.
"""

import attrs

from agentkit.results._truncate import truncate


@attrs.frozen
class Span:
    """A stretch of a stored text that has `total` characters."""

    result_id: str
    offset: int
    content: str = attrs.field(repr=False)
    total: int

    def show(self, budget: int) -> str:
        """As much as fits, and a footer that says where to go on."""
        for footer in (self._footer, self._brief_footer):
            if len(self.content) + len(footer(len(self.content))) <= budget:
                return self.content + footer(len(self.content))
            # Short of the whole content the footer names a next offset, and is longer for it.
            size = min(budget - len(footer(len(self.content) - 1)), len(self.content) - 1)
            if size > 0:
                return self.content[:size] + footer(size)
        return self.content[: max(budget, 0)]

    def _footer(self, size: int) -> str:
        end = self.offset + size
        then = (
            f'Next: read_result(id="{self.result_id}", offset={end})'
            if end < self.total
            else "This is the end."
        )
        return f"\n[Characters {self.offset} to {end} of {self.total}. {then}]"

    def _brief_footer(self, size: int) -> str:
        end = self.offset + size
        return f"\n[next offset={end}]" if end < self.total else "\n[end]"


@attrs.frozen
class Match:
    """Where a pattern starts, with the text just before and from there on."""

    offset: int
    before: str
    onward: str

    def line(self) -> str:
        return f"{self.offset}: {self.before}{self.onward}"


@attrs.frozen
class Matches:
    """The matches from `offset` on. `following` is where the first one left out starts."""

    result_id: str
    offset: int
    matches: tuple[Match, ...] = attrs.field(repr=False)
    following: int | None
    total: int

    def show(self, budget: int) -> str:
        """As many matches as fit, at least one, and a footer that says where to go on."""
        if not self.matches:
            return truncate(f"[No match from offset {self.offset} to {self.total}.]", budget)
        lines = [match.line() for match in self.matches]
        resumes = [*(match.offset for match in self.matches[1:]), self.following]
        size = sum(len(line) + 1 for line in lines) - 1
        while lines:
            footer = self._footer(resumes[len(lines) - 1])
            if size + len(footer) <= budget:
                return "\n".join(lines) + footer
            size -= len(lines.pop()) + 1
        first = self.matches[0]
        footer = "\n[end]" if resumes[0] is None else f"\n[next offset={resumes[0]}]"
        place = f"{first.offset}: "
        room = max(budget - len(place) - len(footer), 0)
        return (place + first.onward[:room] + footer)[: max(budget, 0)]

    def _footer(self, following: int | None) -> str:
        then = (
            "There are no more."
            if following is None
            else f"For more, repeat the call with offset={following}"
        )
        return f"\n[Each match follows its offset, of {self.total} characters. {then}]"


@attrs.frozen
class Page:
    """What was found, and the budget that it was last shown within."""

    found: Span | Matches
    budget: int

    @property
    def text(self) -> str:
        return self.found.show(self.budget)
