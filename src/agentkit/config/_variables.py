"""Expands the variables in one text. What a variable holds is never expanded again."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

import attrs

# A default may hold references of its own, one level deep.
_REFERENCE = re.compile(r"\$\$\{|\$\{((?:[^{}]|\{[^{}]*\})*)\}")
_VARIABLE = re.compile(r"(env:)?([A-Za-z_][A-Za-z0-9_]*|/)(?::-(.*))?", re.DOTALL)


@attrs.define
class Expansion:
    """The expanded text, with the variables that were unset and the forms that were unknown."""

    text: str = ""
    reads_environment: bool = False
    unset: list[str] = attrs.field(factory=list)
    unknown: list[str] = attrs.field(factory=list)


@attrs.frozen
class Variables:
    """The environment, and the folder that editors call the workspace."""

    env: Mapping[str, str] = attrs.field(repr=False)
    workspace: Path

    def expand(self, text: str) -> Expansion:
        expansion = Expansion()
        expansion.text = self._substitute(text, expansion)
        return expansion

    def _substitute(self, text: str, expansion: Expansion) -> str:
        return _REFERENCE.sub(lambda reference: self._value(reference, expansion), text)

    def _value(self, reference: re.Match[str], expansion: Expansion) -> str:
        if reference[1] is None:
            return "${"
        if not (variable := _VARIABLE.fullmatch(reference[1])):
            expansion.unknown.append(reference[0])
            return reference[0]
        prefix, name, default = variable.groups()
        editors = {
            "workspaceFolder": str(self.workspace),
            "workspaceFolderBasename": self.workspace.name,
            "pathSeparator": os.sep,
            "/": os.sep,
        }
        if not prefix and name in editors:
            return editors[name]
        expansion.reads_environment = True
        value = os.path.expanduser("~") if reference[1] == "userHome" else self.env.get(name)
        if default is not None and not value:
            return self._substitute(default, expansion)
        if value is None:
            expansion.unset.append(name)
        return reference[0] if value is None else value
