"""A catalog as it is served: the same live tools and guards, with every tool behind the search."""

from collections.abc import Callable, Iterable, Iterator
from weakref import WeakKeyDictionary

from agentkit.catalog import Catalog
from agentkit.tools import Extension, Tool


class Deferring(Catalog):
    """Reads through to `source`. It is no copy, so a new guard never takes hold late."""

    def __init__(self, source: Catalog) -> None:
        self._source = source
        self._copies: WeakKeyDictionary[Tool, Tool] = WeakKeyDictionary()

    @property
    def _extensions(self) -> tuple[Extension, ...]:  # type: ignore[override]
        return self._source._extensions

    @property
    def _tools(self) -> dict[str, Tool]:  # type: ignore[override]
        return self._source._tools

    def __iter__(self) -> Iterator[Tool]:
        return map(self._deferred, self._source)

    def __getitem__(self, name: str) -> Tool:
        return self._deferred(self._source[name])

    def get(self, name: str) -> Tool | None:
        tool = self._source.get(name)
        return None if tool is None else self._deferred(tool)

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
