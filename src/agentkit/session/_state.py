"""A session's state as JSON: the stored format, and its version."""

import json
from collections.abc import Mapping
from typing import Any

import attrs

from agentkit._versions import too_new
from agentkit.errors import StateError
from agentkit.session._approvals import Parked

VERSION = 1


@attrs.frozen
class State:
    """All that a session keeps. The caller is not in it: who is calling is the host's to say."""

    id: str
    loaded: list[str]
    extensions: dict[str, dict[str, Any]]
    pending: list[list[Parked]]


def dump(state: State) -> dict[str, Any]:
    """A plain JSON copy of `state`."""
    extensions = {}
    for name, value in state.extensions.items():
        try:
            extensions[name] = json.loads(json.dumps(value, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise StateError(f"The state of the extension {name!r} is not JSON: {error}") from error
    return {"version": VERSION, **attrs.asdict(attrs.evolve(state, extensions=extensions))}


def load(saved: Mapping[str, Any]) -> State:
    """The state that `dump` saved, sharing nothing with `saved`."""
    import copy

    import msgspec

    if not isinstance(saved, Mapping) or type(saved.get("version")) is not int:
        raise StateError("This is not a session's state. Pass the mapping from session.state().")
    if saved["version"] > VERSION:
        raise StateError(too_new("The session's state", saved["version"], VERSION))
    try:
        return msgspec.convert(copy.deepcopy(dict(saved)), State)
    except msgspec.ValidationError as error:
        raise StateError(f"The session's state is damaged: {error}") from error
