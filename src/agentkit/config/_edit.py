"""Writes one key to a config file. Comments, layout and `${VAR}` references stay."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agentkit._files import replace_file
from agentkit._yaml import YamlError, parse_yaml
from agentkit.config._config import Config
from agentkit.config._disk import Disk
from agentkit.config._entry import REMOVE, from_data
from agentkit.config._keys import Key, Route, as_route, dotted
from agentkit.config._load import Loader
from agentkit.config._permissions import require_valid
from agentkit.config._places import state_folder
from agentkit.config._read import INCLUDE_LIKE, is_json, parse
from agentkit.config._report import ConfigError
from agentkit.config._splice import with_key

_LOCK_SECONDS = 30


def set_key(file: Path, key: Key, value: Any) -> None:
    """Set `key` in `file`, which is made if need be. `value` is written as it is.

    An item of a list is named by its position or its `name`. A new file is private to its owner.

    Raises:
        ConfigError: If the file is broken or the key cannot be set. The file is then unchanged.
    """
    if not (route := as_route(key)):
        raise ConfigError("Name the key to set.", file)
    removals = any(entry.value is REMOVE for _, entry in from_data(value, "new").walk())
    if removals and is_json(file):
        raise ConfigError("JSON has no way to write !remove. Use a YAML file.", file)
    with _locked(file):
        data = Disk().read(file)
        text, root = parse(data or b"", file)
        edited = with_key(text, root, file, route, value)
        file.parent.mkdir(parents=True, exist_ok=True)
        encoded = edited.encode(json.detect_encoding(data or b""), "backslashreplace")
        replace_file(file, encoded, private=data is None)


def write_back(config: Config, key: Key, value: Any) -> Path:
    """Store data from elsewhere, such as a server's tools, in the file that has the key's parent.

    That may be an included file. The data reads back as it is: no variable or include in it
    takes effect. A trusted project stays trusted.

    Returns:
        The file that was written.
    """
    route = as_route(key)
    owner = config._tree.find(route) or config._tree.find(route[:-1])
    if owner is None or owner.file is None or config._loaded is None:
        raise ConfigError(f"{dotted(route[:-1])} does not come from a file, so none was written.")
    if owner.layer == "policy":
        raise ConfigError(f"{dotted(route[:-1])} is the policy's, and was not changed.", owner.file)
    if owner.mount == len(route):
        raise ConfigError(f"{dotted(route)} is this whole file. Edit it by hand.", owner.file)
    set_key(owner.file, route[owner.mount :], _literal(value))
    _keep_trust(config._loaded.loader, owner.layer, route)
    return owner.file


def set_in_layer(loader: Loader, layer: str, key: Key, value: Any) -> Path:
    """Set `key` in one layer's own file, as the user's own word. Returns that file."""
    route, disk = as_route(key), Disk()
    places = loader.locate(disk)
    file = loader.file if layer == "file" else places.files.get(layer)
    if file is None:
        raise ConfigError(f"There is no {layer} layer in {places.root}. Go to a project's folder.")
    if route:
        require_valid(from_data({}, layer).put(route, from_data(value, layer)))
    if project := loader.project_layers(places, disk).get(layer):
        project.require_writable()
        if layer == "local" and not file.exists():
            _ignore_in_git(file)
    set_key(file, route, value)
    _keep_trust(loader, layer, route)
    return file


def typed_value(text: str) -> Any:
    """What a person means by `text` on a command line. Only brackets and quotes are syntax."""
    if not text.startswith(("[", "{", '"', "'")) and not re.fullmatch(r"[-+.\w]+|!remove", text):
        return text
    try:
        value = parse_yaml(f"value: {text}", "VALUE", tags={"!remove": REMOVE}).plain()["value"]
    except YamlError as error:
        raise ConfigError(f"The value cannot be read. {error.problem} Or pass --text.") from None
    is_number = type(value) in (int, float)
    return text if is_number and str(value) != text else value  # a version 1.10 is not 1.1


def _keep_trust(loader: Loader, layer: str, route: Route) -> None:
    disk = Disk()
    if project := loader.project_layers(loader.locate(disk), disk).get(layer):
        with _locked(project.store.path):
            project.accept(route)


def _literal(value: Any) -> Any:
    if isinstance(value, dict):
        return {f"${k}" if INCLUDE_LIKE.fullmatch(k) else k: _literal(v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_literal(item) for item in value]
    return value.replace("${", "$${") if isinstance(value, str) else value


def _ignore_in_git(file: Path) -> None:
    ignore = file.with_name(".gitignore")
    if ignore.is_symlink():
        raise ConfigError("It is a link, which git does not follow. Remove it.", ignore)
    rules = Disk().read(ignore) or b""
    rule = b"/" + os.fsencode(file.name)
    if not {rule, rule[1:]} & set(rules.splitlines()):
        file.parent.mkdir(parents=True, exist_ok=True)
        gap = b"\n" if rules and not rules.endswith(b"\n") else b""
        replace_file(ignore, rules + gap + rule + b"\n")


@contextmanager
def _locked(file: Path) -> Iterator[None]:
    """Keep two writers from losing each other's key. The lock stays out of the project."""
    from filelock import FileLock

    folder = state_folder() / "locks"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    name = hashlib.sha256(os.fsencode(os.path.realpath(file))).hexdigest()[:32]
    with FileLock(folder / name, timeout=_LOCK_SECONDS):
        yield
