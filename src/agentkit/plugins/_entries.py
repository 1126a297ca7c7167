"""Reads the `plugins` section of a config, and tells which changes concern a plugin. Pure."""

from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from agentkit._names import nearest
from agentkit.plugins._reports import PluginError

_ABSENT = object()


@attrs.frozen
class Entry:
    """`plugins.entries.<id>`. An entry with a `problem` loads nothing and unloads nothing."""

    enabled: bool | None = None
    required: bool | None = None
    config: Mapping[str, Any] = attrs.field(factory=dict)
    problem: str = ""


def read_section(data: Mapping[str, Any]) -> tuple[dict[str, Entry], list[str]]:
    """The entries by id, and the paths. A fault that is no single plugin's is raised."""
    section = _mapping(data.get("plugins"), "plugins")
    _refuse_unknown(section, "plugins", ("entries", "paths"))
    paths = section.get("paths")
    paths = [] if paths is None else paths if isinstance(paths, list | tuple) else [paths]
    if not all(isinstance(path, str) and path for path in paths):
        raise PluginError("plugins.paths must be a list of folders, each as text.")
    entries = _mapping(section.get("entries"), "plugins.entries")
    return {str(id): _entry(f"plugins.entries.{id}", raw) for id, raw in entries.items()}, [*paths]


def _entry(key: str, raw: object) -> Entry:
    try:
        fields = _mapping(raw, key)
        _refuse_unknown(fields, key, ("enabled", "required", "config"))
        for flag in ("enabled", "required"):
            if not isinstance(fields.get(flag), bool | None):
                raise PluginError(f"{key}.{flag} is {fields[flag]!r:.40}; write true or false.")
        settings = _mapping(fields.get("config"), f"{key}.config")
    except PluginError as error:
        # Whatever may have been meant as `required: true` is taken so.
        meant = isinstance(raw, Mapping) and any(
            value not in (None, False) and nearest(str(name), ["required"])
            for name, value in raw.items()
        )
        return Entry(required=meant or None, problem=str(error))
    return Entry(fields.get("enabled"), fields.get("required"), settings)


def _mapping(value: object, key: str) -> Mapping[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise PluginError(f"{key} must be a mapping, not {type(value).__name__}.")
    return value or {}


def _refuse_unknown(mapping: Mapping[str, Any], key: str, known: tuple[str, ...]) -> None:
    for name in mapping:
        if name not in known:
            raise PluginError(f"{key} has the unknown key {name!r}. It takes {', '.join(known)}.")


def calls_for_reload(
    old: Mapping[str, Any], new: Mapping[str, Any], prefixes: Mapping[str, bool]
) -> bool:
    """Whether the longest prefix of any changed key is one that maps to true."""
    for key in _changed(old, new, ""):
        over = [each for each in prefixes if not each or f"{key}.".startswith(f"{each}.")]
        if over and prefixes[max(over, key=len)]:
            return True
    return False


def _changed(old: object, new: object, key: str) -> Iterator[str]:
    """The dotted keys of the leaves that differ. A mapping that comes or goes counts by its own."""
    if not isinstance(old, Mapping) and not isinstance(new, Mapping):
        if old != new or isinstance(old, bool) != isinstance(new, bool):
            yield key
        return
    before, after = (side if isinstance(side, Mapping) else {} for side in (old, new))
    if any(not isinstance(side, Mapping | None) and side is not _ABSENT for side in (old, new)):
        yield key
    elif not before and not after and isinstance(old, Mapping) != isinstance(new, Mapping):
        yield key
    for name in {**before, **after}:
        inner = f"{key}.{name}" if key else str(name)
        yield from _changed(before.get(name, _ABSENT), after.get(name, _ABSENT), inner)
