"""Reads the `plugins` section of a config, and tells which changes concern a plugin."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from agentkit._names import nearest
from agentkit.config import Config
from agentkit.config._config import changed_keys
from agentkit.config._keys import Route, as_route, dotted, is_under
from agentkit.plugins._reports import PluginError


@attrs.frozen
class Entry:
    """`plugins.entries.<id>`. An entry with a `problem` loads nothing and unloads nothing."""

    enabled: bool | None = None
    required: bool | None = None
    config: Mapping[str, Any] = attrs.field(factory=dict)
    problem: str = ""


def read_section(config: Config) -> tuple[dict[str, Entry], list[Path]]:
    """The entries by id, and the paths. A fault that is no single plugin's is raised."""
    section = _mapping(config.get("plugins"), "plugins")
    _refuse_unknown(section, "plugins", ("entries", "paths"))
    entries = _mapping(section.get("entries"), "plugins.entries")
    paths = folders_at(config, ("plugins", "paths"))
    return {id: _entry(f"plugins.entries.{id}", raw) for id, raw in entries.items()}, paths


def settings_route(id: str) -> Route:
    return "plugins", "entries", id, "config"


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


def calls_for_reload(old: Config, new: Config, prefixes: Mapping[Route, bool]) -> bool:
    """Whether the longest prefix of any changed key is one that maps to true."""
    for route in map(as_route, changed_keys(old, new) if old is not new else ()):
        over = [prefix for prefix in prefixes if is_under(route, prefix)]
        if over and prefixes[max(over, key=len)]:
            return True
    return False


def folders_at(config: Config, route: Route) -> list[Path]:
    """The folders that a key lists. A relative one counts from the file that names it."""
    value = config.get(route)
    listed = isinstance(value, list)
    folders = []
    for index, name in enumerate(value if listed else [] if value is None else [value]):
        if not isinstance(name, str) or not name:
            raise PluginError(f"{dotted(route)} must be a list of folders, each as text.")
        file = config.explain((*route, index) if listed else route).file
        folders.append((file.parent if file else Path.cwd()) / os.path.expanduser(name))
    return folders
