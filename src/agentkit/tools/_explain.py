"""Words for what is wrong with a call's arguments."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from agentkit.tools._arguments import InvalidArguments

MAX_FAULTS = 30
Path = tuple[str | int, ...]


class Fault(NamedTuple):
    path: Path
    text: str


class Unfit(Exception):
    def __init__(self, faults: list[Fault]) -> None:
        self.faults = faults


def faults_of(error: Exception) -> list[Fault]:
    return error.faults if isinstance(error, Unfit) else [Fault((), str(error))]


def unknown_names(path: Path, unknown: Sequence[str], known: Iterable[str]) -> list[Fault]:
    return [Fault((*path, name), "unknown") for name in unknown[:MAX_FAULTS]]


def refusal(faults: Sequence[Fault]) -> InvalidArguments:
    lines = [f"- {'.'.join(map(str, path))}: {text}" for path, text in faults]
    return InvalidArguments("\n".join(["Invalid arguments:", *lines]))
