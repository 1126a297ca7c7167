"""Git diffs of `SKILL.md`: writing one, and fitting one to a text."""

import json
import re
from typing import Self

import attrs

from agentkit.skills._errors import PatchConflictError, PatchError
from agentkit.skills._merge import position
from agentkit.skills._text import Text, unify

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
_FILE_LINE = re.compile(r"diff --git (\S+) (\S+)|(?:---|\+\+\+) ([^\t]+).*")
_NOT_AN_EDIT = ("rename ", "copy ", "new file", "deleted file", "new mode", "GIT binary")

_Signed = list[tuple[str, str]]  # lines, each after its sign


@attrs.frozen
class _Hunk:
    start: int
    lines: _Signed
    unclosed: set[str]  # the signs of the lines that have no end

    def reversed(self) -> "_Hunk":
        other = {"+": "-", "-": "+", " ": " "}
        lines = [(other[sign], line) for sign, line in self.lines]
        return _Hunk(self.start, lines, {other[sign] for sign in self.unclosed})


def make_diff(old: bytes, new: bytes) -> str:
    """The diff of the files as they are saved, so that git takes it for CRLF and a mark too."""
    from difflib import unified_diff

    def lines(data: bytes) -> list[str]:
        plain = json.detect_encoding(data).startswith("utf-8") and b"\n" in data
        return re.findall(r"[^\n]*\n|[^\n]+", data.decode() if plain else str(Text.read(data)))

    return "diff --git a/SKILL.md b/SKILL.md\n" + "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
        for line in unified_diff(lines(old), lines(new), "a/SKILL.md", "b/SKILL.md")
    )


@attrs.frozen
class Diff:
    """A diff that was read. Its hunks may have moved, and lost some of their context."""

    hunks: list[_Hunk]

    @classmethod
    def of(cls, diff: str, skill: str) -> Self:
        return cls(_hunks(diff, skill))

    def reversed(self) -> "Diff":
        return Diff([hunk.reversed() for hunk in self.hunks])

    def fit(self, text: Text) -> Text:
        """`text` with the diff applied."""
        lines, closed, shift = text.lines, text.closed, 0
        for hunk in self.hunks:
            if (place := _place(hunk, lines, hunk.start + shift)) is None:
                raise PatchConflictError(
                    f"the text that it changes near line {hunk.start + 1} is gone"
                )
            start, part = place
            new, rest = [], iter(lines[start:])
            for sign, line in part:
                own = line if sign == "+" else next(rest)
                if sign != "-":
                    new.append(own)
            fitted = (*lines[:start], *new, *rest)
            lines, shift = fitted, shift + len(fitted) - len(lines)
            if hunk.unclosed - {" "}:
                closed = "+" not in hunk.unclosed
        return Text(lines, closed)

    def is_in(self, text: Text) -> bool:
        """Whether `text` is more like what each hunk leaves than what it starts from."""

        def matched(hunk: _Hunk) -> int:
            place = _place(hunk, text.lines, hunk.start)
            return 0 if place is None else len(_old_side(place[1]))

        def has(hunk: _Hunk) -> bool:
            undo = hunk.reversed()
            # All that a deletion leaves is its context, so a part of that proves nothing.
            adds = any(sign == "+" for sign, _ in hunk.lines)
            found = matched(undo)
            return found > matched(hunk) and (adds or found == len(_old_side(undo.lines)))

        return all(map(has, self.hunks))


def _old_side(part: _Signed) -> tuple[str, ...]:
    return tuple(line.rstrip() for sign, line in part if sign != "+")


def _place(hunk: _Hunk, lines: tuple[str, ...], expected: int) -> tuple[int, _Signed] | None:
    """Where the hunk goes, and how much of it. Editors add and strip trailing spaces."""
    bare = tuple(line.rstrip() for line in lines)
    changes = [i for i, (sign, _) in enumerate(hunk.lines) if sign != " "] or [0]
    lead, trail = changes[0], len(hunk.lines) - changes[-1] - 1
    cuts = [(a, b) for a in range(min(lead, 3) + 1) for b in range(min(trail, 3) + 1)]
    for head, tail in sorted(cuts, key=sum):
        part = hunk.lines[head : len(hunk.lines) - tail]
        old = _old_side(part)
        if not old and not head + tail:
            return min(expected, len(lines)), part
        places = position(old, bare)
        # With less than its whole context, a hunk must have only one place to go.
        if places and (not head + tail or (len(places) == 1 and any(old))):
            return min(places, key=lambda place: abs(place - expected)), part
    return None


def _hunks(diff: str, skill: str) -> list[_Hunk]:
    hunks: list[_Hunk] = []
    old = new = 0
    # Git names a file from the root of its repository.
    own_file = rf"(?:[ab]/)?(?:(?:(?!\.\./)[^/]+/)*{re.escape(skill)}/)?SKILL\.md"
    for line in re.sub(r"\r+\n", "\n", unify(diff)).removesuffix("\n").split("\n"):
        sign = line[:1] or " "  # editors strip the space of an empty context line
        if sign == "\\" and hunks and hunks[-1].lines:
            hunks[-1].unclosed.add(hunks[-1].lines[-1][0])
        elif (old or new) and sign in " +-":
            hunks[-1].lines.append((sign, line[1:].removeprefix("\ufeff")))
            old, new = old - (sign != "+"), new - (sign != "-")
        elif old or new:
            break
        elif match := _HUNK.match(line):
            old, new = int(match[2] or 1), int(match[3] or 1)
            hunks.append(_Hunk(int(match[1]) - bool(old), [], set()))
        elif match := _FILE_LINE.fullmatch(line.rstrip()):
            for path in filter(None, match.groups()):
                if not re.fullmatch(own_file, path.strip()):
                    raise PatchError(f"it names {path[:80]!r}, and may touch only SKILL.md")
        elif line.startswith(_NOT_AN_EDIT):
            raise PatchError(f"it does more than edit SKILL.md: {line[:80]!r}")
        elif sign in "+-":
            old = -1
            break
    if old or new or not hunks:
        raise PatchError("its diff is cut short, or its lines do not match its @@ counts")
    return hunks
