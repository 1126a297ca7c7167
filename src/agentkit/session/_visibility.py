"""Which tools a session has: the hidden ones, the deferred ones, and those that are loaded."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain

import attrs

from agentkit._util.names import as_names, did_you_mean, glob_matcher, nearest
from agentkit.catalog import Catalog
from agentkit.session._active_call import Refusal, logger
from agentkit.session._built_in_tools import built_in, overview
from agentkit.session._tool_names import ToolNames, tool_names
from agentkit.tools import Caller, ErrorKind, Extension, Tool
from agentkit.tools._internal import BUILT_IN_NAMES, claim_name, require_tool

_NAME_SHOWN = 100


class OnlyFilter:
    """A session's `only`: the name globs and tags of the tools that it may use."""

    def __init__(self, only: Iterable[str]) -> None:
        self._entries = as_names(only)
        self._matches = glob_matcher(self._entries)
        self._checked = False

    def __call__(self, tool: Tool) -> bool:
        return bool(self._matches(tool.name)) or not tool.tags.isdisjoint(self._entries)

    def warn_if_unmatched(self, tools: dict[str, Tool]) -> None:
        """Log each entry that selects nothing. Only the first use counts."""
        if self._checked:
            return
        self._checked = True
        for entry in self._entries:
            if entry not in BUILT_IN_NAMES and not any(map(OnlyFilter(entry), tools.values())):
                hint = did_you_mean(entry, tool_names(tuple(tools)).candidates(entry))
                logger().warning("The session's only=%r matches no tool or tag.%s", entry, hint)


class ToolTable:
    """All of a session's tools, hidden ones too, until the catalog or an extension changes them."""

    def __init__(self, catalog: Catalog, revision: int, supplied: tuple[Tool, ...]) -> None:
        self.revision = revision
        self.supplied = supplied
        self.supplied_deferred = tuple(tool for tool in supplied if tool.defer)
        self.by_name = {tool.name: tool for tool in (*catalog, *supplied)}
        self.by_name |= {tool.name: tool for tool in reversed(supplied)}  # The first one wins.
        self.eager = [tool for tool in self.by_name.values() if not tool.defer]
        self.deferred = [tool for tool in self.by_name.values() if tool.defer]

    @cached_property
    def names(self) -> ToolNames:
        return tool_names((*self.by_name, *sorted(BUILT_IN_NAMES)))


@attrs.define(eq=False, repr=False)
class _View:
    """What is visible of a table under each extension's `hides_revision`. It fills in on demand.

    Attributes:
        offered: The names that were loaded, and the tools that were offered with them.
        text: The prompt text about the deferred tools.
    """

    table: ToolTable
    revisions: list[object]
    offered: tuple[list[str], list[Tool]] | None = None
    deferred: list[Tool] | None = None
    text: str | None = None


@attrs.define(eq=False, repr=False)
class Visibility:
    """One session's view of the live catalog.

    Attributes:
        callers: The callers of the session's ancestors, and last its own. A tool that is hidden
            from any of them is hidden, so a child can only be narrower than its parent.
        filters: The `only` of the session and of its ancestors.
        loaded: The deferred tools that the model has found, as an ordered set of names.
        order: Every name that was ever offered, so that each tool keeps its position in the list.
    """

    catalog: Catalog
    own_extensions: tuple[Extension, ...]
    callers: tuple[Caller, ...]
    filters: tuple[OnlyFilter, ...]
    loaded: dict[str, None] = attrs.field(factory=dict)
    order: dict[str, None] = attrs.field(factory=dict)
    _table: ToolTable | None = attrs.field(default=None, init=False)
    _view: _View | None = attrs.field(default=None, init=False)

    def narrowed(self, caller: Caller | None, only: Iterable[str] | None) -> "Visibility":
        """The view of a child session."""
        callers, filters = self.callers, self.filters
        if caller is not None:
            callers = (*(each for each in callers if each != caller), caller)
        if only is not None:
            filters = (*filters, OnlyFilter(only))
        return Visibility(self.catalog, self.own_extensions, callers, filters)

    def extensions(self) -> Sequence[Extension]:
        """The catalog's extensions, then the session's own. The first is the outermost."""
        shared, own = self.catalog.extensions, self.own_extensions
        if not (shared and own):
            return shared or own
        return list({id(extension): extension for extension in (*shared, *own)}.values())

    def table(self) -> ToolTable:
        table, revision = self._table, self.catalog.revision
        supplied = tuple(chain.from_iterable(each.tools() for each in self.extensions()))
        if table is None or table.revision != revision or table.supplied != supplied:
            table = self._table = ToolTable(self.catalog, revision, supplied)
            for each in self.filters:
                each.warn_if_unmatched(table.by_name)
        return table

    def find(self, name: str, extensions: Sequence[Extension] | None = None) -> Tool | None:
        """The tool of that name, even if it is hidden."""
        # An extension's tool comes first, so that no tool added later can pose as it.
        if name in BUILT_IN_NAMES:
            return built_in(name)
        for extension in self.extensions() if extensions is None else extensions:
            for tool in extension.tools():
                if tool.name == name:
                    return tool
        return self.catalog.get(name)

    def find_quietly(self, name: str) -> Tool | None:
        """Like `find`, but look only in the catalog if an extension's `tools()` raises."""
        with suppress(Exception):
            return self.find(name)
        return self.catalog.get(name)

    def meant(self, name: str) -> Tool | None:
        """The tool of that name, or else the one visible tool that the name is a slip for.

        Hidden tools count as readings too, so a slip for one of them never reaches another tool.
        """
        if not isinstance(name, str):
            return None
        if (tool := self.find(name)) is None and (real := self.table().names.meant_by(name)):
            tool = self.find(real)
            return tool if tool is not None and self.is_visible(tool) else None
        return tool

    def resolve(self, name: str, *, load: bool) -> Tool:
        """The tool that this session may call by `name`. Otherwise the call is refused."""
        extensions = self.extensions()
        tool = (self.find(name, extensions) if isinstance(name, str) else None) or self.meant(name)
        if tool is None:
            raise Refusal(ErrorKind.UNKNOWN_TOOL, self._unknown(str(name)))
        if not self.is_visible(tool, extensions):
            if self.filters:
                self.table()  # This warns of a mistyped `only`, which may be the cause.
            raise Refusal(ErrorKind.DENIED, f"{name} is not available here. Do not retry it.")
        if tool.defer and load:
            self.loaded[tool.name] = None
        return tool

    def is_visible(self, tool: Tool, extensions: Sequence[Extension] | None = None) -> bool:
        if tool.owner_only and not self.callers[-1].owner:
            return False
        for selects in self.filters:
            if not selects(tool) and tool.name not in BUILT_IN_NAMES:
                return False
        try:
            for extension in self.extensions() if extensions is None else extensions:
                for caller in self.callers:
                    if extension.hides(tool, caller):
                        return False
        except Exception:
            logger().exception("hides() failed, so %s is hidden", tool.name)
            return False
        return True

    def is_current(self, tool: Tool) -> bool:
        """Whether `tool` was neither replaced nor hidden while its call waited."""
        return self.find(tool.name) is tool and self.is_visible(tool)

    def is_still_offered(self, tool: Tool) -> bool:
        """Like `is_current`, but allow for an extension that builds its tools anew each time."""
        found = self.find(tool.name)
        if found is not tool and found in (None, self.catalog.get(tool.name)):
            return False
        return found is not None and found.source == tool.source and self.is_visible(found)

    def offered(self) -> list[Tool]:
        """What the model may see now. Each tool keeps its position, and new ones come last."""
        view, loaded = self._current_view(), list(self.loaded)
        if view.offered is None or view.offered[0] != loaded:
            tools = [*view.table.eager, built_in("read_result")]
            if self._has_deferred(view):
                tools.append(built_in("tool_search"))
            tools += filter(None, map(view.table.by_name.get, loaded))
            visible = {tool.name: tool for tool in tools if self.is_visible(tool)}
            self.order |= dict.fromkeys(visible)
            view.offered = loaded, [visible[name] for name in list(self.order) if name in visible]
        return list(view.offered[1])

    def deferred(self) -> list[Tool]:
        return list(self._visible_deferred(self._current_view()))

    def search_instructions(self) -> str:
        view = self._current_view()
        if view.text is None:
            deferred = self._visible_deferred(view)
            can_search = deferred and self.is_visible(built_in("tool_search"))
            view.text = overview(deferred) if can_search else ""
        return view.text

    def check_names(self) -> None:
        """Raise if an extension's tool has a name that is taken."""
        taken: dict[str, Tool] = {}
        for tool in (require_tool(tool) for each in self.extensions() for tool in each.tools()):
            other = taken.get(tool.name) or self.catalog.get(tool.name)
            if other is not tool:
                claim_name({} if other is None else {tool.name: other}, tool)
            taken[tool.name] = tool

    def _current_view(self) -> _View:
        """The last view, unless the tools or an extension's answers about them may have changed."""
        view, table = self._view, self.table()
        # A class's revision says nothing of a `hides` that was set on the instance.
        revisions = [None if "hides" in vars(e) else e.hides_revision for e in self.extensions()]
        if not view or view.table is not table or view.revisions != revisions or None in revisions:
            view = self._view = _View(table, revisions)
        return view

    def _has_deferred(self, view: _View) -> bool:
        # The first deferred tool is usually visible, and then the others need not be asked about.
        first_is_visible = any(map(self.is_visible, view.table.deferred[:1]))
        return first_is_visible or bool(self._visible_deferred(view))

    def _visible_deferred(self, view: _View) -> list[Tool]:
        if view.deferred is None:
            view.deferred = list(filter(self.is_visible, view.table.deferred))
        return view.deferred

    def _unknown(self, name: str) -> str:
        view = self._current_view()
        table = view.table
        candidates = [table.by_name.get(n) or built_in(n) for n in table.names.candidates(name)]
        can_search = self._has_deferred(view) and self.is_visible(built_in("tool_search"))
        names = [each.name for each in candidates if self.is_visible(each)]
        text = f"There is no tool named {name[:_NAME_SHOWN]!r}."
        if similar := nearest(name, (n for n in names if can_search or n != "tool_search")):
            text += f" Did you mean {' or '.join(each[:_NAME_SHOWN] for each in similar)}?"
        if can_search:
            return f"{text} Use tool_search to find more tools."
        return text if similar else f"{text} Use one of the tools that you were given."
