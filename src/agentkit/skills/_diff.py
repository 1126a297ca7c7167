"""Git diffs of `SKILL.md`: writing one, and fitting one to a text."""

import json
import re

import attrs

from agentkit.skills._errors import ConflictError, PatchError
from agentkit.skills._merge import position
from agentkit.skills._text import Text, unify

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
_FILE_LINE = re.compile(r"diff --git (\S+) (\S+)|(?:---|\+\+\+) ([^\t]+).*")
_NOT_AN_EDIT = ("rename ", "copy ", "new file", "deleted file", "new mode", "GIT binary")


@attrs.frozen
class _Hunk:
    start: int
    lines: list[tuple[str, str]]  # each with its sign
    unclosed: set[str]  # the signs of the lines that have no end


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


def fit(diff: str, text: Text, *, reverse: bool = False) -> Text:
    """`text` with `diff` applied. A hunk may have moved, and lost some of its context."""
    lines, closed, shift = text.lines, text.closed, 0
    for hunk in _hunks(diff, reverse):
        start, old, new = _place(hunk, lines, hunk.start + shift)
        lines = (*lines[:start], *new, *lines[start + len(old) :])
        shift += len(new) - len(old)
        if hunk.unclosed - {" "}:
            closed = "+" not in hunk.unclosed
    return Text(lines, closed)


def _place(
    hunk: _Hunk, lines: tuple[str, ...], expected: int
) -> tuple[int, tuple[str, ...], tuple[str, ...]]:
    changes = [i for i, (sign, _) in enumerate(hunk.lines) if sign != " "] or [0]
    lead, trail = changes[0], len(hunk.lines) - changes[-1] - 1
    cuts = [(a, b) for a in range(min(lead, 3) + 1) for b in range(min(trail, 3) + 1)]
    for head, tail in sorted(cuts, key=sum):
        part = hunk.lines[head : len(hunk.lines) - tail]
        old, new = (tuple(line for sign, line in part if sign != other) for other in "+-")
        if not old and not head + tail:
            return min(expected, len(lines)), old, new
        places = position(old, lines)
        # With less than its whole context, a hunk must have only one place to go.
        if places and (not head + tail or (len(places) == 1 and any(map(str.strip, old)))):
            return min(places, key=lambda place: abs(place - expected)), old, new
    raise ConflictError(f"the text that it changes near line {hunk.start + 1} is gone")


def _hunks(diff: str, reverse: bool) -> list[_Hunk]:
    hunks: list[_Hunk] = []
    old = new = 0
    signs = {"+": "-", "-": "+"} if reverse else {}
    for line in re.sub(r"\r+\n", "\n", unify(diff)).removesuffix("\n").split("\n"):
        sign = line[:1] or " "  # editors strip the space of an empty context line
        if sign == "\\" and hunks and hunks[-1].lines:
            hunks[-1].unclosed.add(hunks[-1].lines[-1][0])
        elif (old or new) and sign in " +-":
            hunks[-1].lines.append((signs.get(sign, sign), line[1:].removeprefix("\ufeff")))
            old, new = old - (sign != "+"), new - (sign != "-")
        elif old or new:
            break
        elif match := _HUNK.match(line):
            old, new = int(match[2] or 1), int(match[3] or 1)
            hunks.append(_Hunk(int(match[1]) - bool(old), [], set()))
        elif match := _FILE_LINE.fullmatch(line):
            for path in filter(None, match.groups()):
                if not re.fullmatch(r"(?:[ab]/)?SKILL\.md", path.strip()):
                    raise PatchError(f"it names {path[:80]!r}, and may touch only SKILL.md")
        elif line.startswith(_NOT_AN_EDIT):
            raise PatchError(f"it does more than edit SKILL.md: {line[:80]!r}")
        elif sign in "+-":
            old = -1
            break
    if old or new or not hunks:
        raise PatchError("its diff is cut short, or its lines do not match its @@ counts")
    return hunks
