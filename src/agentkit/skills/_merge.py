"""Three-way merge by lines. It conflicts only where both sides changed the same lines."""

from agentkit.skills._errors import PatchConflictError
from agentkit.skills._notes import Lines, Parts, merge_sections, split
from agentkit.skills._text import Edit, Text, edits


def merge(base: Text, patched: Text, current: Text) -> Text:
    """`current` with the change from `base` to `patched`. What it has already is not doubled."""
    if current in (base, patched):
        return patched
    old, ours, theirs = (split(text.lines) for text in (base, patched, current))
    body = _merge_lines(old.body, ours.body, theirs.body)
    section = merge_sections(old.section, ours.section, theirs.section)
    at = len(body)
    if theirs.at < len(theirs.body):
        earlier = [edit for edit in edits(theirs.body, body) if edit.stop <= theirs.at]
        at = theirs.at + sum(len(edit.lines) - (edit.stop - edit.start) for edit in earlier)
    closed = current.closed if base.closed == patched.closed else patched.closed
    return Text(Parts(body, section, at).lines, closed)


def position(wanted: Lines, lines: Lines) -> list[int]:
    """Every index at which `lines` holds `wanted`."""
    starts = range(len(lines) - len(wanted) + 1)
    return [i for i in starts if lines[i : i + 1] == wanted[:1] and _holds(lines, i, wanted)]


def _holds(lines: Lines, start: int, wanted: Lines) -> bool:
    return lines[start : start + len(wanted)] == wanted


def _merge_lines(base: Lines, patched: Lines, current: Lines) -> Lines:
    theirs = edits(base, current)
    ours = [e for e in edits(base, patched) if not any(_includes(t, e, base) for t in theirs)]
    for edit in ours:
        if any(edit.start < other.stop and other.start < edit.stop for other in theirs):
            near = next((line for line in base[edit.start :] if line.strip()), "")
            raise PatchConflictError(f"both changed the text at {near[:60]!r}")
    lines: list[str] = []
    done = 0
    # The sort is stable: of two additions at one place, the file's own comes first.
    for edit in sorted([*theirs, *ours], key=lambda edit: (edit.start, edit.stop)):
        lines += [*base[done : edit.start], *edit.lines]
        done = edit.stop
    return (*lines, *base[done:])


def _includes(theirs: Edit, ours: Edit, base: Lines) -> bool:
    if theirs == ours:
        return True
    return (
        theirs.start <= ours.start <= ours.stop <= theirs.stop
        and any(line.strip() for line in ours.lines)
        and bool(position(ours.lines, theirs.lines))
        and not any(line.strip() and line in theirs.lines for line in base[ours.start : ours.stop])
    )
