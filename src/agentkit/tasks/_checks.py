"""Checks what callers pass in, before the store is touched."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from itertools import islice
from reprlib import repr as brief
from typing import Any

from agentkit.tasks._errors import TaskError, UnknownTaskError
from agentkit.tasks._task import Status

Id = str | int
Ids = Id | Iterable[Id] | None

_LONGEST = {"subject": 1_000, "description": 100_000, "metadata": 100_000}
_LONGEST_NAME = 200
_DEEPEST = 50
_MOST_IDS = 10_000
_LONGEST_LEASE = 365 * 24 * 3600
_ID = re.compile(r"\s*#?([1-9][0-9]{0,17})\s*")


def text(what: str, value: object) -> str:
    """A subject, a description, or else a name."""
    limit = _LONGEST.get(what, _LONGEST_NAME)
    if not isinstance(value, str):
        raise TaskError(f"The {what} is {brief(value)}; give text.")
    if len(value) > limit:
        raise TaskError(f"The {what} has {len(value):,} characters; the most is {limit:,}.")
    if what != "description" and not value.strip():
        raise TaskError(f"The {what} is blank; give some text.")
    return value


def name(what: str, value: object) -> str | None:
    """Somebody's name, or nobody's."""
    return None if value is None else text(what, value)


def task_id(value: object) -> str:
    """An id as it is stored. `3` and `"#3"` both mean `"3"`."""
    match = _ID.fullmatch(str(value)) if isinstance(value, str | int) else None
    if match is None:
        raise UnknownTaskError(f'{brief(value)} is not a task id. An id is a number, such as "3".')
    return match[1]


def task_ids(values: Ids) -> tuple[str, ...]:
    """Distinct ids, in order. One id stands for a list of one, never for its digits."""
    if values is None or (isinstance(values, tuple) and not values):
        return ()
    if not isinstance(values, Iterable) or isinstance(values, str | bytes):
        return (task_id(values),)
    ids = [task_id(value) for value in islice(values, _MOST_IDS + 1)]
    if len(ids) > _MOST_IDS:
        raise TaskError(f"One call takes at most {_MOST_IDS:,} ids in a list. Make several calls.")
    return tuple(sorted(set(ids), key=int))


def status(value: str) -> Status:
    try:
        return Status(value)
    except ValueError:
        raise TaskError(f"{brief(value)} is no status. Use one of {', '.join(Status)}.") from None


def progress(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise TaskError(f"progress is {brief(value)}; give a number from 0 to 1.")
    return float(value)


def lease(value: object) -> float | None:
    if value is None:
        return None
    if isinstance(value, int | float) and value is not True and 0 < value <= _LONGEST_LEASE:
        return float(value)
    raise TaskError(f"lease is {brief(value)}; give seconds, above 0 and up to a year.")


def count(what: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 0 <= value < 2**63:
        raise TaskError(f"{what} is {brief(value)}; give a whole number, 0 or more.")
    return value


def metadata(value: object) -> dict[str, Any]:
    """A copy of `value`, as it will be read back."""
    if not isinstance(value, Mapping):
        raise TaskError(f"The metadata is {brief(value)}; give a JSON object.")
    room = _LONGEST["metadata"]

    def copy(item: object, depth: int) -> Any:
        nonlocal room
        room -= 1 + (len(item) if isinstance(item, str) else 0)
        if room < 0 or depth > _DEEPEST:
            raise TaskError(
                f"The metadata is over {_LONGEST['metadata']:,} characters of JSON, or over "
                f"{_DEEPEST} levels deep. Keep it elsewhere, and refer to it."
            )
        if isinstance(item, Mapping) and all(isinstance(key, str) for key in item):
            return {copy(key, depth): copy(inner, depth + 1) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return [copy(inner, depth + 1) for inner in item]
        if item is None or isinstance(item, str):
            return item
        if isinstance(item, int | float) and abs(item) < 1e308 and math.isfinite(item):
            return item
        raise TaskError(f"The metadata holds a {type(item).__name__} that JSON cannot hold.")

    copied: dict[str, Any] = copy(value, 1)
    text("metadata", to_json(copied))
    return copied


# Not ASCII: escapes would join two lone surrogates into one character.
to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
