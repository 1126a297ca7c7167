"""Keys: dotted text for people, and routes of names inside."""

import json
import re
from collections.abc import Iterable, Sequence

from agentkit.config._report import ConfigError

Key = str | Sequence[str | int]
Route = tuple[str, ...]

DENY = ("permissions", "deny")
SERVER_TABLES = (("mcpServers",), ("servers",), ("mcp", "servers"))
ADAPTER_SETTINGS = ("plugins", "entries", "mcp-adapter", "config")
ALL_SERVER_TABLES = (*SERVER_TABLES, *((*ADAPTER_SETTINGS, *table) for table in SERVER_TABLES))
RESERVED = ("mcp", "mcpServers", "permissions", "plugins", "servers")

_NAME = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"|[^."]+'


def as_route(key: Key) -> Route:
    """The names in `key`. In dotted text, a name that holds a dot stands in double quotes."""
    if not isinstance(key, str):
        return tuple(map(str, key))
    if key and not re.fullmatch(rf"({_NAME})(\.({_NAME}))*", key):
        raise ConfigError(f'{key!r} is not a key. Write a.b, or a."b.c" for a name with a dot.')
    return tuple(json.loads(name) if name[0] == '"' else name for name in re.findall(_NAME, key))


def as_routes(keys: Iterable[Key]) -> tuple[Route, ...]:
    """One dotted key stands for a list of one."""
    return tuple(map(as_route, [keys] if isinstance(keys, str) else keys))


def dotted(route: Route) -> str:
    """The text that `as_route` reads as `route`."""
    return ".".join(
        name if re.fullmatch(r'[^."\s]+', name) else json.dumps(name, ensure_ascii=False)
        for name in route
    )


def is_under(route: Route, prefix: Route) -> bool:
    """Whether `route` is `prefix` or lies inside it."""
    return route[: len(prefix)] == prefix


def overlaps(route: Route, pattern: Route) -> bool:
    """Whether either lies inside the other. In `pattern`, `*` stands for any one name."""
    return all(wanted in ("*", name) for name, wanted in zip(route, pattern, strict=False))


def matches(route: Route, patterns: Iterable[Route]) -> bool:
    """Whether `route` is exactly one of `patterns`."""
    return any(len(route) == len(pattern) and overlaps(route, pattern) for pattern in patterns)
