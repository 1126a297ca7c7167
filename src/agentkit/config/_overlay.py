"""Laying one tree over another.

| higher value | result |
|---|---|
| a mapping, over a mapping | merged by key, unless the key is replaced whole |
| a list, over a list | the higher, or both if the key is a union |
| a key with nothing after it | the lower |
| anything else, `REMOVE` included | the higher |
"""

from collections.abc import Iterable

import attrs

from agentkit.config._entry import REMOVE, Entry, server_name
from agentkit.config._keys import ALL_SERVER_TABLES, DENY, Key, Route, as_routes, matches


@attrs.frozen
class Rules:
    """The patterns of the keys that do not merge in the usual way."""

    union: tuple[Route, ...]
    whole: tuple[Route, ...]

    @classmethod
    def of(cls, union: Iterable[Key], replace: Iterable[Key]) -> "Rules":
        """The host's rules, with those that always hold."""
        servers = [(*table, "*") for table in ALL_SERVER_TABLES]
        return cls((DENY, *as_routes(union)), (*servers, *as_routes(replace)))

    def overlay(self, low: Entry | None, high: Entry, route: Route = ()) -> Entry:
        if low is None:
            return high
        if high.blank:
            return low
        if low.is_mapping and high.is_mapping and not matches(route, self.whole):
            return self.join(low, high, route)
        if route == DENY:
            low, high = as_list(low), as_list(high)
        if _is_list(low) and _is_list(high) and matches(route, self.union):
            return _over(low, high.holding(unique([*low.value, *high.value])))
        return _over(low, high)

    def join(self, low: Entry, high: Entry, route: Route) -> Entry:
        """Two mappings merged by key."""
        if low.listed != high.listed:
            low, high = _unlisted(low), _unlisted(high)
        children = dict(low.value)
        for name, child in high.value.items():
            children[name] = self.overlay(children.get(name), child, (*route, name))
        return _over(low, high.holding(children))

    def stack(self, low: Entry, high: Entry) -> Entry:
        """One whole layer over another. A server replaces its namesake under any spelling."""
        for table in ALL_SERVER_TABLES:
            if names := _server_names(high.find(table)):
                for other in ALL_SERVER_TABLES:
                    if other != table and (servers := low.find(other)):
                        low = low.put(other, _without(servers, names))
        return self.join(low, high, ())


def as_list(entry: Entry) -> Entry:
    """One name stands for a list of one."""
    return Entry([entry], entry.layer, entry.file, entry.line) if is_text(entry) else entry


def is_text(entry: Entry) -> bool:
    return isinstance(entry.value, str)


def unique(items: Iterable[Entry]) -> list[Entry]:
    """The first of each value, in order."""
    kept: dict[object, list[Entry]] = {}
    ordered = []
    for item in items:
        # Only items with the same scalars can be equal, so long lists are not compared in pairs.
        scalars = (e.value for _, e in item.walk() if isinstance(e.value, str | int | float))
        alike = kept.setdefault(frozenset(scalars), [])
        if not any(map(item.same, alike)):
            alike.append(item)
            ordered.append(item)
    return ordered


def _is_list(entry: Entry) -> bool:
    return isinstance(entry.value, list)


def _over(low: Entry, high: Entry) -> Entry:
    return attrs.evolve(high, shadows=(*high.shadows, low, *low.shadows))


def _unlisted(table: Entry) -> Entry:
    if not table.listed:
        return table
    servers = {name: server.put(("name",), None) for name, server in table.value.items()}
    return attrs.evolve(table, value=servers, listed=False)


def _server_names(table: Entry | None) -> set[str | None]:
    if table is None or table.value is REMOVE:
        return set()
    if table.is_mapping:
        return {name for name, server in table.value.items() if not server.blank}
    return set(map(server_name, table.children().values())) - {None}


def _without(table: Entry, names: set[str | None]) -> Entry:
    if table.is_mapping:
        return table.holding({k: server for k, server in table.value.items() if k not in names})
    if _is_list(table):
        return table.holding([item for item in table.value if server_name(item) not in names])
    return table
