"""Finds plugins without importing them: passed in, in folders, or installed."""

import importlib.util
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

from agentkit.plugins._manifest import Manifest, parse_manifest, read_manifest
from agentkit.plugins._reports import FAULTS, PluginError, describe

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from agentkit.plugins._api import PluginApi

GROUP = "agentkit.plugins"
MANIFEST_FILE = "plugin.json"


@attrs.frozen
class Plugin:
    """A plugin without a module of its own.

    Attributes:
        manifest: What a module would name `MANIFEST`.
        register: What a module would name `register`.
    """

    manifest: Mapping[str, Any] = attrs.field(hash=False)
    register: Callable[["PluginApi"], object]


@attrs.define(eq=False)
class Source:
    """Where a plugin's code is. `data` is its manifest, from the moment that is known."""

    id: str
    origin: str
    importer: Callable[[], object]
    data: object = None
    passed_in: bool = False
    module: str = ""
    problem: str = ""  # why it cannot be opened, if that is known already
    insists: bool = False  # it is required, though its manifest cannot be had

    @property
    def says_required(self) -> bool:
        # Read from the raw data, so that a fault elsewhere in the manifest does not hide it.
        return self.insists or (isinstance(self.data, Mapping) and bool(self.data.get("required")))

    def manifest(self) -> Manifest | None:
        """The manifest, if it is known and valid."""
        with suppress(PluginError):
            return parse_manifest(self.data)
        return None

    def open(self) -> tuple[Manifest, Callable[["PluginApi"], object]]:
        """Import the plugin."""
        if self.data is not None:
            parse_manifest(self.data)  # code for a newer API may not even import
        try:
            module = self.importer()
        except FAULTS as error:
            self.insists = self.insists or _source_says_required(self.module)
            if isinstance(error, PluginError):
                raise
            raise PluginError(f"Importing it failed: {describe(error)}") from error
        if self.data is None:
            self.data = getattr(module, "MANIFEST", None)
        if self.data is None:
            raise PluginError(f"{self.origin} has no MANIFEST. Add MANIFEST = {{'id': ...}}.")
        manifest = parse_manifest(self.data)
        if manifest.id != self.id:
            raise PluginError(
                f"Its entry point is named {self.id!r}, but its manifest's id is "
                f"{manifest.id!r}. Make them the same."
            )
        register = getattr(module, "register", None)
        if not callable(register):
            raise PluginError("It has no register function. Add def register(api).")
        return manifest, register


def passed_in(plugins: Iterable[object]) -> dict[str, Source]:
    """The sources of the plugins that a host names in its code."""
    if isinstance(plugins, str) or not isinstance(plugins, Iterable):
        raise PluginError("plugins takes a list. Put the plugin in one.")
    sources: dict[str, Source] = {}
    for plugin in plugins:
        if isinstance(plugin, str | os.PathLike):
            source = _folder(Path(plugin).resolve())
        else:
            source = _object(plugin)
        if source.id in sources:
            raise PluginError(f"Two plugins with the id {source.id!r} were passed in. Drop one.")
        source.passed_in = True
        sources[source.id] = source
    return sources


def _object(plugin: object) -> Source:
    data = plugin.manifest if isinstance(plugin, Plugin) else getattr(plugin, "MANIFEST", None)
    if not isinstance(data, Mapping) or not isinstance(data.get("id"), str):
        raise PluginError(
            f"{plugin!r:.200} is not a plugin with an id. Pass a module that has MANIFEST and "
            "register, a Plugin(manifest, register), or a plugin's folder."
        )
    return Source(data["id"], "the host", lambda: plugin, data)


def installed() -> dict[str, Source]:
    """The sources of the entry points. An entry point's name is its plugin's id."""
    from importlib.metadata import entry_points

    return _by_id(
        Source(point.name, _origin(point), point.load, module=point.value.partition(":")[0])
        for point in entry_points(group=GROUP)
    )


def _origin(point: "EntryPoint") -> str:
    return f"{point.value} of {point.dist.name}" if point.dist else point.value


def _source_says_required(module: str) -> bool:
    """Whether a module that cannot be imported spells out a `MANIFEST` that requires it."""
    import ast
    from importlib.machinery import PathFinder

    with suppress(Exception):
        spec: Any = None
        for name in module.split("."):  # not `find_spec`, which imports the packages above
            spec = PathFinder.find_spec(name, spec and list(spec.submodule_search_locations))
        for statement in ast.parse(Path(spec.origin).read_bytes()).body:
            match statement:
                case ast.Assign([ast.Name("MANIFEST")], ast.Dict(keys, values)) | ast.AnnAssign(
                    ast.Name("MANIFEST"), _, ast.Dict(keys, values)
                ):
                    return any(
                        getattr(key, "value", None) == "required" and getattr(value, "value", True)
                        for key, value in zip(keys, values, strict=True)
                    )
    return False


def in_folders(paths: Iterable[Path], report: Callable[[str], None]) -> dict[str, Source]:
    """The sources in `paths`, each of which is a plugin's folder or holds some."""
    folders: dict[Path, None] = {}
    for path in paths:
        try:
            folders |= dict.fromkeys(_plugin_folders(path.resolve()))
        except (OSError, ValueError) as error:
            report(f"plugins.paths names {path}, which cannot be read: {describe(error)}")
    return _by_id(map(_folder, folders))


def _plugin_folders(path: Path) -> Iterator[Path]:
    candidates = [path] if _is_plugin(path) else sorted(path.iterdir())
    return (folder.resolve() for folder in candidates if _is_plugin(folder))


def _is_plugin(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in (MANIFEST_FILE, "plugin.py"))


def _folder(folder: Path) -> Source:
    try:
        data = read_manifest(folder / MANIFEST_FILE)
    except PluginError as error:
        return _broken(folder.name, str(folder), str(error))
    id = data.get("id")
    importer = partial(_import_folder, folder)
    return Source(id if isinstance(id, str) else folder.name, str(folder), importer, data)


def _import_folder(folder: Path) -> object:
    """Import the folder as a package of its own, so that its modules clash with no other's."""
    from hashlib import sha256

    name = f"_agentkit_plugin_{sha256(os.fsencode(folder)).hexdigest()[:16]}"
    if name in sys.modules:
        return sys.modules[name]
    files = [file for file in (folder / "plugin.py", folder / "__init__.py") if file.is_file()]
    if not files:
        raise PluginError(f"{folder} has no plugin.py. Add one, with def register(api).")
    spec = importlib.util.spec_from_file_location(
        name, files[0], submodule_search_locations=[str(folder)]
    )
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        for each in [each for each in sys.modules if each.partition(".")[0] == name]:
            del sys.modules[each]
        raise
    return module


def _by_id(sources: Iterable[Source]) -> dict[str, Source]:
    found: dict[str, Source] = {}
    for source in sources:
        if other := found.get(source.id):
            both = f"{other.origin} and {source.origin}"
            insists = other.says_required or source.says_required
            source = _broken(source.id, both, f"Both {both} have this id. Remove one.")
            source.insists = insists
        found[source.id] = source
    return found


def _broken(id: str, origin: str, message: str) -> Source:
    def refuse() -> object:
        raise PluginError(message)

    return Source(id, origin, refuse, problem=message)
