"""The index: exact names first, then the best scores."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import groupby, islice

from agentkit.search._exact import exact_names
from agentkit.search._fields import fields_of
from agentkit.search._keywords import Keywords
from agentkit.search._meaning import Embedder, Meanings
from agentkit.tools import Tool

MAX_QUERY_CHARS = 10_000


class Index:
    """A changing set of tools, ranked for a query. Thread-safe.

    A change only takes note. The next search reads the tools that changed, and no others.

    Args:
        tools: The tools to start with.
        embedder: With one, the ranking also goes by meaning. See `LocalEmbedder`.
    """

    def __init__(self, tools: Iterable[Tool] = (), *, embedder: Embedder | None = None) -> None:
        self._lock = threading.Lock()
        self._changes: dict[str, Tool | None] = {tool.name: tool for tool in tools}
        self._tools: Mapping[str, Tool] = {}  # replaced, never changed: searches read it unlocked
        self._keywords = Keywords()
        self._meanings = None if embedder is None else Meanings(embedder)

    def add(self, tool: Tool) -> None:
        """Add `tool`, in place of any tool of the same name."""
        with self._lock:
            self._changes[tool.name] = tool

    def remove(self, name: str) -> None:
        """Remove the tool of this name, if there is one."""
        with self._lock:
            if name in self._tools:
                self._changes[name] = None
            else:
                self._changes.pop(name, None)

    def search(
        self, query: str, limit: int = 5, *, where: Callable[[Tool], bool] | None = None
    ) -> list[Tool]:
        """The tools that match `query`, best first. Equal matches are in order of name.

        Args:
            query: Words, or tool names. Its first 10,000 characters are read.
            limit: The most tools to give. Tools asked for by name all come first, even beyond it.
            where: Only tools that pass this test are given, or count towards `limit`. It is asked
                in rank order, no further than needed, and with no lock held.

        Raises:
            EmbedderError: The model cannot be loaded, or the embedder's answer is malformed.
        """
        query = query[:MAX_QUERY_CHARS]
        with self._lock:
            if self._changes:
                self._apply_changes()
            tools = self._tools
            scores = self._keywords.scores(query)

        named = exact_names(query, tools)
        found = list(filter(where, (tools[name] for name in named)))
        if len(found) >= limit:
            return found
        if self._meanings and tools and any(map(str.isalnum, query)):
            scores = self._meanings.blend(query, tools, scores)
        for name in named:
            scores.pop(name, None)
        ranked = filter(where, (tools[name] for name in _best_first(scores)))
        return found + list(islice(ranked, min(limit - len(found), len(tools))))

    def _apply_changes(self) -> None:
        tools = dict(self._tools)
        for name, tool in self._changes.items():
            self._keywords.discard(name)
            if tool is None:
                del tools[name]
            else:
                tools[name] = tool
                self._keywords.add(name, fields_of(tool))
        self._tools = tools
        self._changes = {}


def _best_first(scores: Mapping[str, float]) -> Iterator[str]:
    score = scores.__getitem__
    for _, equals in groupby(sorted(scores, key=score, reverse=True), score):
        yield from sorted(equals)
