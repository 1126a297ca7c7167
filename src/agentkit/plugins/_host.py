"""Loads the plugins that a config enables, and keeps them in step with it."""

import logging
import os
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import anyio

from agentkit._names import nearest
from agentkit.catalog import Catalog
from agentkit.plugins import _sources
from agentkit.plugins._entries import Entry, read_section
from agentkit.plugins._gate import Gate
from agentkit.plugins._reports import Diagnostic, PluginError, PluginStatus
from agentkit.plugins._slot import Slot, Stage

if TYPE_CHECKING:
    from agentkit.config import Config


def _as_config(config: Any) -> Any:
    from types import SimpleNamespace
    import copy

    return config if hasattr(config, "data") else SimpleNamespace(data=copy.deepcopy(config or {}))


class PluginHost:
    """Puts plugins' tools and extensions into a catalog. Inside `async with`, their services run.

    A plugin's fault never raises here. It becomes one of `diagnostics`, and the others work.

    Args:
        catalog: The catalog that the host's sessions use.
        config: A `Config` or a plain mapping. Its `plugins` section is read.
        plugins: Modules, `Plugin` values or plugins' folders. These are enabled unless the config
            says otherwise, and come before any that are found under the same id.
        data_dir: Where each plugin's own folder goes. By default, in the user's data folder.
        start_timeout: The seconds that a service's `start`, or an async `register`, may take.
        stop_timeout: The seconds that a service's `stop` may take.

    Raises:
        PluginError: The `plugins` section has the wrong shape, or what is passed is no plugin.
    """

    def __init__(
        self,
        catalog: Catalog,
        config: "Config | Mapping[str, Any] | None" = None,
        *,
        plugins: Iterable[object] = (),
        data_dir: str | os.PathLike[str] | None = None,
        start_timeout: float = 30,
        stop_timeout: float = 10,
    ) -> None:
        self._config: Config = _as_config(config)
        if data_dir is None:
            from platformdirs import user_data_path

            data_dir = user_data_path("agentkit", appauthor=False) / "plugins"
        self._stage = Stage(catalog, Path(data_dir), start_timeout, stop_timeout, self._guard)
        self._given = _sources.passed_in(plugins)
        self._installed = _sources.installed()
        self._slots: dict[str, Slot] = {}  # replaced, never changed, as the gate reads it
        self._gate = Gate(lambda: self._slots.values())
        self._problems: list[Diagnostic] = []
        self._loaded = False
        self._changing = anyio.Lock()
        self._context: AbstractAsyncContextManager[None] | None = None
        self._adopt(self._config)

    @property
    def config(self) -> "Config":
        """The config in force."""
        return self._config

    @property
    def plugins(self) -> dict[str, PluginStatus]:
        """Every plugin that was passed in, found or named in the config, by id."""
        return {id: slot.status() for id, slot in self._slots.items()}

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """The problems that stand now. Each was also logged, to `agentkit.plugins`."""
        return [*self._problems, *(each for slot in self._slots.values() for each in slot.problems)]

    def load(self) -> list[Diagnostic]:
        """Import and register the enabled plugins, and give `diagnostics`. No service starts."""
        if self._context is not None:
            raise PluginError("The host is running. Use `await host.aload()` to load again.")
        self._loaded = True
        for slot in self._slots.values():
            slot.load(self._config)
        return self.diagnostics

    async def aload(self) -> list[Diagnostic]:
        """As `load`, but waits for an async `register`. It also tries failed plugins again."""
        return await self._follow(retry=True)

    async def update(self, config: "Config | Mapping[str, Any]") -> list[Diagnostic]:
        """Follow a new config, and give `diagnostics`. Only the plugins that it concerns reload.

        Raises:
            PluginError: Its `plugins` section has the wrong shape. Nothing has changed.
        """
        self._adopt(_as_config(config))
        return await self._follow(retry=False)

    async def __aenter__(self) -> Self:
        if self._context is not None:
            raise PluginError("The host is already running. Enter it once at a time.")
        self._context = self._running()
        await self._context.__aenter__()
        return self

    async def __aexit__(self, *raised: object) -> None:
        assert self._context is not None
        # What the body raised is not passed in, so that no task group wraps it.
        await self._context.__aexit__(None, None, None)

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        try:
            if not self._loaded:
                await self.aload()
            async with anyio.create_task_group() as services:
                self._stage.tasks = services
                try:
                    async with self._changing:
                        for slot in self._slots.values():
                            await slot.start()
                    async with anyio.create_task_group() as self._jobs:
                        yield
                        self._jobs.cancel_scope.cancel()
                finally:
                    with anyio.CancelScope(shield=True):
                        await self._stop()
        finally:
            self._context = self._stage.tasks = None

    async def _stop(self) -> None:
        with anyio.move_on_after(self._stage.stop_timeout):
            for slot in self._slots.values():
                if slot.has_services:
                    await slot.traffic.finish()
        for slot in reversed(self._slots.values()):
            await slot.stop()

    async def _follow(self, *, retry: bool) -> list[Diagnostic]:
        self._loaded = True
        done = anyio.Event()

        async def follow() -> None:
            try:
                async with self._changing:
                    slots = list(self._slots.values())
                    # First what goes, in reverse, so that its names and ports are free.
                    going = [slot for slot in reversed(slots) if not slot.enabled]
                    for slot in dict.fromkeys([*going, *slots]):
                        await slot.follow(self._config, retry=retry)
            finally:
                done.set()

        if self._stage.tasks is None:
            await follow()
        else:
            # In a task of the host's, so that a caller who gives up leaves no reload half done.
            self._jobs.start_soon(follow)
            await done.wait()
        return self.diagnostics

    def _adopt(self, config: "Config") -> None:
        """Take `config` as what is wanted. What it requires counts from this moment."""
        entries, paths = read_section(config.data)
        self._config, self._problems = config, []
        found = _sources.in_folders((Path(path).expanduser() for path in paths), self._report)
        sources = self._installed | found | self._given
        slots = dict(self._slots)
        for id in [*self._given, *entries, *sorted(sources)]:
            slots.setdefault(id, Slot(id, self._stage))
        for id, slot in slots.items():
            slot.entry, slot.source = entries.get(id, Entry()), sources.get(id)
            slot.missing = "" if slot.source else _missing(id, sources)
        self._slots = slots
        self._guard()

    def _guard(self) -> None:
        """Put the gate in place once it is needed. Other hosts' calls do not pay for it."""
        if any(slot.required or slot.has_services for slot in self._slots.values()):
            self._stage.catalog.use(self._gate)

    def _report(self, message: str) -> None:
        self._problems = [*self._problems, Diagnostic("", message)]
        logging.getLogger("agentkit.plugins").warning("%s", message)


def _missing(id: str, known: Iterable[str]) -> str:
    hint = "".join(f" Did you mean {each!r}?" for each in nearest(id, known, 1))
    return f"It was not found. Install it, or add its folder to plugins.paths.{hint}"
