"""A catalog as it is served: the same live tools and guards, with every tool behind the search."""

from collections.abc import Callable, Iterable
from weakref import WeakKeyDictionary

from agentkit.catalog import Catalog
from agentkit.tools import Extension, Tool


class Deferring(Catalog):
    """Reads through to `source` at each use, so that a new guard never takes hold late."""

    def __init__(self, source: Catalog) -> None:
        self._source = source
        self._copies: WeakKeyDictionary[Tool, Tool] = WeakKeyDictionary()
        self._latest: tuple[object, dict[str, Tool]] = None, {}

    @property
    def _extensions(self) -> tuple[Extension, ...]:  # type: ignore[override]
        return self._source._extensions

    @property
    def _tools(self) -> dict[str, Tool]:  # type: ignore[override]
        tools, (seen, copies) = self._source._tools, self._latest
        if tools is not seen:
            copies = {name: self._deferred(tool) for name, tool in tools.items()}
            self._latest = tools, copies
        return copies

    def replace(
        self, old: Iterable[str | Tool | Extension], new: Iterable[Tool | Extension]
    ) -> None:
        self._source.replace(old, new)

    def search(
        self, query: str, limit: int = 5, *, where: Callable[[Tool], bool] | None = None
    ) -> list[Tool]:
        wanted = None if where is None else lambda tool: where(self._deferred(tool))
        return list(map(self._deferred, self._source.search(query, limit, where=wanted)))

    def _deferred(self, tool: Tool) -> Tool:
        if tool.defer:
            return tool
        return self._copies.get(tool) or self._copies.setdefault(tool, tool.replace(defer=True))
