"""One plugin's life in a host.

A reload goes: register the new → wait for the calls in flight → stop the old services → start the
new ones → swap tools and extensions in one step. If any step fails, the old registration stays, and
its services start again. So two generations of a service never compete for a port or a file.
"""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio
import attrs
from anyio.abc import TaskGroup

from agentkit.catalog import Catalog
from agentkit.errors import DefinitionError
from agentkit.plugins._api import Item, PluginApi
from agentkit.plugins._entries import Entry, calls_for_reload
from agentkit.plugins._registration import Registration
from agentkit.plugins._reports import FAULTS, Diagnostic, PluginError, PluginStatus, State, describe
from agentkit.plugins._settings import settle
from agentkit.plugins._sources import Source
from agentkit.plugins._traffic import Traffic
from agentkit.tools import Extension, Tool

if TYPE_CHECKING:
    from agentkit.config import Config


@attrs.define
class Stage:
    """What the plugins of one host share. `tasks` is there inside `async with host`."""

    catalog: Catalog
    data_dir: Path
    start_timeout: float
    stop_timeout: float
    guard: Callable[[], None]
    tasks: TaskGroup | None = None


class Slot:
    def __init__(self, id: str, stage: Stage) -> None:
        self.id = id
        self.entry = Entry()
        self.source: Source | None = None
        self.missing = ""  # what to say if there is no source
        self.traffic = Traffic()
        self.tools: frozenset[str] = frozenset()
        self.broken = False  # its items are in the catalog, but a service of it has failed
        self.problems: list[Diagnostic] = []
        self._stage = stage
        self._published: list[Item] = []
        self._current: Registration | None = None
        self._tried: tuple[Mapping[str, Any], str | None] | None = None
        self._prefixes: dict[str, bool] = {"": True}
        self._insists = False

    @property
    def enabled(self) -> bool:
        if self.entry.problem:
            return True  # so that it is tried, and the problem is reported
        if self.entry.enabled is None:
            return self.source is not None and self.source.passed_in
        return self.entry.enabled

    @property
    def required(self) -> bool:
        if self.entry.required:
            return True
        if self.enabled:
            return self._insists or (self.source is not None and self.source.says_required)
        # A guard that was in force does not go just because its entry did.
        return self._insists and self.entry.required is None

    @property
    def running(self) -> bool:
        return self._current is not None and self._current.running

    @property
    def has_services(self) -> bool:
        return self._current is not None and self._current.has_services

    def status(self) -> PluginStatus:
        state: State
        if self.running:
            state = "running"
        elif self._current is not None:
            state = "failed" if self.broken else "loaded"
        elif self.enabled:
            state = "failed" if self.problems else "enabled"
        else:
            state = "disabled"
        manifest = self.source and self.source.manifest()
        return PluginStatus(
            id=self.id,
            state=state,
            required=self.required,
            origin=self.source.origin if self.source else "",
            kind=manifest.kind if manifest else "",
            version=manifest.version if manifest else "",
            description=manifest.description if manifest else "",
            tools=tuple(item.name for item in self._published if isinstance(item, Tool)),
        )

    def load(self, config: "Config") -> None:
        """Register an enabled plugin that has not been, without waiting for anything."""
        if self._current is not None:
            return
        if not self.enabled:
            return self._note_disabled()
        try:
            new = self._prepare(config)
            new.run()
            self._prefixes = self._prefixes_of(new)
            self._publish(new)
        except PluginError as error:
            self._report(error)

    async def follow(self, config: "Config", *, retry: bool) -> None:
        """Load, reload or unload the plugin, as `config` asks. `retry` tries a failed one anew."""
        if not self.enabled:
            await self._unload()
        elif self._is_stale(config) or (retry and (self._current is None or self.broken)):
            try:
                new = self._prepare(config)
                await new.arun(self._stage.start_timeout)
                self._prefixes = self._prefixes_of(new)
                await self._take_over(new)
            except PluginError as error:
                kept = self._current is not None and not self.broken
                self._report(error, " The plugin goes on as it was." if kept else "")

    async def start(self) -> None:
        """Start the services of a plugin that is loaded. If one fails, nothing of it stays."""
        if self._current is not None and not self.running:
            try:
                await self._start(self._current)
            except PluginError as error:
                self._withdraw()
                self._report(error)

    async def stop(self) -> None:
        """Stop the services. The tools and extensions stay."""
        if self._current is not None:
            await self._stop(self._current)

    def _is_stale(self, config: "Config") -> bool:
        if self._tried is None:
            return True
        data, origin = self._tried
        if origin != self._origin():
            return True
        return calls_for_reload(data, config.data, self._prefixes)

    def _origin(self) -> str | None:
        return None if self.entry.problem or self.source is None else self.source.origin

    def _prefixes_of(self, new: Registration) -> dict[str, bool]:
        return {f"plugins.entries.{self.id}.config": True} | new.api._reloads

    def _prepare(self, config: "Config") -> Registration:
        self._tried = config.data, self._origin()
        if not self.broken:
            self.problems = []
        if self._current is None or self._origin() is None:
            self._prefixes = {"": True}  # what it reads is unknown, so any change may mend it
        if self.entry.problem:
            raise PluginError(self.entry.problem)
        if self.source is None:
            raise PluginError(self.missing)
        try:
            manifest, register = self.source.open()
        finally:
            self._insists = self._insists or self.source.says_required
            self._stage.guard()
        key = f"plugins.entries.{self.id}.config"
        settings = settle(manifest.config_schema, self.entry.config, key)
        api = PluginApi(self.id, settings, config, self._stage.data_dir / self.id)
        return Registration(api, register)

    async def _take_over(self, new: Registration) -> None:
        old = self._current
        self._check_names(new.catalog.items())
        if self._stage.tasks is None or not (new.has_services or self.has_services):
            return self._publish(new)
        try:
            await self.traffic.hold()
            if old is not None:
                old.catalog.detach()  # what it removes as it stops stays listed until the swap
                await self._stop(old)
            try:
                await self._start(new)
                self._publish(new)
            except PluginError:
                await self._stop(new)
                if old is not None:
                    await self._restore(old)
                raise
            except BaseException:
                await self._stop(new)
                raise
        finally:
            self.traffic.held = False

    async def _restore(self, old: Registration) -> None:
        try:
            await self._start(old)
            self._publish(old)
        except PluginError as error:
            await self._stop(old)
            self._on_death(error)

    async def _unload(self) -> None:
        if self.has_services:
            try:
                await self.traffic.hold()
                old, self.problems = self._withdraw(), []
            finally:
                self.traffic.held = False
            assert old is not None
            await self._stop(old)
        else:
            self._withdraw()
        self._tried = None
        self._note_disabled()

    def _note_disabled(self) -> None:
        if self.source is not None and self.source.passed_in:
            self._insists = self.source.says_required
        key = f"plugins.entries.{self.id}"
        message = (
            f"It is required but not enabled, so all calls are denied. Set {key}.enabled to true, "
            f"or {key}.required to false."
        )
        if not self.required:
            self.problems = []
        elif self.problems != [Diagnostic(self.id, message)]:
            self.problems = []
            self._report(PluginError(message))
        self._stage.guard()

    async def _start(self, registration: Registration) -> None:
        stage = self._stage
        assert stage.tasks is not None
        try:
            timeouts = stage.start_timeout, stage.stop_timeout
            await registration.start(stage.tasks, timeouts, self._on_death)
        except PluginError:
            await self._stop(registration)
            raise

    async def _stop(self, registration: Registration) -> None:
        for error in await registration.stop():
            self._report(error)

    def _on_death(self, error: PluginError) -> None:
        # Its guards stay, as they may be all that stands between a model and some harm.
        self.broken = True
        self._report(error)

    def _publish(self, new: Registration) -> None:
        """Put `new` in the place of what the plugin has in the catalog, in one step."""
        old = self._current
        if old is not None:
            old.catalog.detach()
        try:
            new.catalog.attach(self._replace)
        except FAULTS as error:
            raise PluginError(describe(error)) from error
        if self.broken and (new.running or self._stage.tasks is None):
            self.broken, self.problems = False, []
        self._current = new
        self._stage.guard()

    def _withdraw(self) -> Registration | None:
        old, self._current, self.broken = self._current, None, False
        if old is not None:
            old.catalog.detach()
            self._replace([])
        return old

    def _replace(self, items: list[Item]) -> None:
        self._check_names(items)
        catalog = self._stage.catalog
        before, after = ({id(item) for item in side} for side in (self._published, items))
        catalog.replace(
            [each for each in self._published if id(each) not in after and _holds(catalog, each)],
            [each for each in items if id(each) not in before],
        )
        self._published = items
        self.tools = frozenset(tool.name for tool in _tools_of(items))

    def _check_names(self, items: list[Item]) -> None:
        """Raise if a name is taken. The catalog alone does not look at extensions' tools."""
        own = {id(item) for item in self._published}
        catalog = self._stage.catalog
        others = [item for item in [*catalog, *catalog.extensions] if id(item) not in own]
        try:
            mine = _tools_of(items)
            names = {tool.name for tool in mine}
            Catalog(
                {tool.name: tool for tool in _tools_of(others) if tool.name in names}.values()
            ).add(*mine)
        except DefinitionError as error:
            raise PluginError(str(error)) from error
        except FAULTS as error:
            raise PluginError(f"An extension's tools() failed: {describe(error)}") from error

    def _report(self, error: PluginError, outcome: str = "") -> None:
        message = str(error) if str(error).endswith((".", "?")) or not outcome else f"{error}."
        problem = Diagnostic(self.id, message + outcome, error.__cause__ or error)
        self.problems = [*(each for each in self.problems if each != problem), problem]
        logging.getLogger("agentkit.plugins").warning("%s", problem)


def _tools_of(items: list[Item]) -> list[Tool]:
    return [
        tool for item in items for tool in (item.tools() if isinstance(item, Extension) else [item])
    ]


def _holds(catalog: Catalog, item: Item) -> bool:
    """Whether `item` is still there. The host's code may have removed or replaced it."""
    if isinstance(item, Extension):
        return any(item is each for each in catalog.extensions)
    return catalog.get(item.name) is item
