"""Pins the public names, signatures and commands in `public_api.txt`.

A release may add to that file, and may never take anything away. To write it anew, run
`python -m tests.test_public_api`, and read the diff. The constructors of the classes that
`docs/api.md` lists as only received are left out, as are the hooks that a framework calls.
"""

import ast
import enum
import importlib
import inspect
import pkgutil
import re
from functools import cached_property
from pathlib import Path

import attrs
import click

import agentkit
from agentkit.cli import main

PINNED = Path(__file__).with_name("public_api.txt")
REFERENCE = Path(__file__).parents[1] / "docs" / "api.md"


def public_modules():
    names = [module.name for module in pkgutil.walk_packages(agentkit.__path__, "agentkit.")]
    return [importlib.import_module(name) for name in ["agentkit", *names] if "._" not in name]


class Shown(str):
    __repr__ = str.__str__


def signature(function):
    """Names, kinds and defaults. Annotations are left to mypy, since Pythons print them apart."""

    def plain(parameter):
        default = parameter.default
        if not (default is parameter.empty or isinstance(default, str | int | float | None)):
            default = default if default == () else Shown("...")
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    kept = [plain(each) for each in parameters if not each.name.startswith("_")]
    return str(inspect.Signature(kept))


def is_ours(cls):
    return cls.__module__.partition(".")[0] == "agentkit"


def only_received():
    rows = re.findall(r"^\| `([\w.]+)` \|(.*)", REFERENCE.read_text(encoding="utf-8"), re.MULTILINE)
    return {f"{module}.{name}" for module, names in rows for name in re.findall(r"\w+", names)}


def assigned(cls):
    """The attributes that the methods of `cls` set on `self`."""
    return [
        node.attr
        for node in ast.walk(ast.parse(inspect.getsource(cls)))
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node.value) == "self"
    ]


def describe(name, value):
    if inspect.isfunction(value):
        kind = "async def" if inspect.iscoroutinefunction(value) else "def"
        yield f"{kind} {name}{signature(value)}"
    elif not inspect.isclass(value) or not is_ours(value):
        yield name
    else:
        bases = [base.__name__ for base in value.__bases__ if base.__name__[0] != "_"]
        yield f"class {name}({', '.join(bases)})"
        members = {}
        for base in filter(is_ours, reversed(value.__mro__)):
            members |= dict.fromkeys([*vars(base).get("__annotations__", ()), *assigned(base)])
            members |= vars(base)
        if attrs.has(value):
            members |= dict.fromkeys(field.name for field in attrs.fields(value))
        if name in only_received():
            del members["__init__"]
        if name.startswith("agentkit.adapters."):
            hooks = {key for base in value.__mro__ if not is_ours(base) for key in vars(base)}
            members = {key: members[key] for key in members.keys() - (hooks - {"__init__"})}
        for key, member in sorted(members.items()):
            if isinstance(member, classmethod | staticmethod):
                member = member.__func__
            elif isinstance(member, property | cached_property | enum.Enum):
                member = None
            if key[0] != "_" or (key == "__init__" and not getattr(value, "_is_protocol", False)):
                yield from describe(f"{name}.{key}", member)


def commands(command, path):
    parameters = [
        "/".join(each.opts + each.secondary_opts) if isinstance(each, click.Option) else each.name
        for each in command.params
    ]
    yield " ".join(["$", path, *parameters])
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def surface():
    lines, seen = [], {}
    for module in public_modules():
        for name in sorted(getattr(module, "__all__", ())):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if seen.setdefault(id(value), path) == path:
                lines += describe(path, value)
            else:
                lines.append(f"{path} = {seen[id(value)]}")
    return [*lines, *commands(main, "agentkit")]


def test_the_public_surface_is_the_pinned_one():
    assert surface() == PINNED.read_text(encoding="utf-8").splitlines()


def test_the_classes_listed_as_only_received_are_public_ones():
    classes = {line.split()[1].partition("(")[0] for line in surface() if line.startswith("class ")}
    assert only_received()
    assert only_received() <= classes


def test_every_public_class_and_function_has_a_docstring():
    values = [getattr(m, name) for m in public_modules() for name in getattr(m, "__all__", ())]
    definitions = [each for each in values if inspect.isclass(each) or inspect.isfunction(each)]
    assert [each.__qualname__ for each in definitions if not each.__doc__] == []


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n", encoding="utf-8")
