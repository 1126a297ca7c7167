"""Reads a project's layer as far as the user trusts it."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import attrs

from agentkit.config._entry import Entry
from agentkit.config._keys import Route, as_route, dotted, is_under
from agentkit.config._permissions import require_valid
from agentkit.config._read import Reader
from agentkit.config._report import ConfigError, Diagnostic
from agentkit.config._trust import Record, TrustStore, digests
from agentkit.config._withhold import Sieve


@attrs.frozen
class ProjectLayer:
    """The project's or the local layer.

    Attributes:
        folder: The real path of the folder whose files can be read without trust.
        new_reader: Makes a reader for this layer.
        remedy: The sentence that says how to give trust.
    """

    file: Path
    folder: Path
    store: TrustStore
    new_reader: Callable[[], Reader]
    remedy: str

    def read(
        self, protected: Sequence[Route], below: Sequence[Entry]
    ) -> tuple[Entry, list[Diagnostic]]:
        """The whole tree if all that needs trust has it, or else its harmless part."""
        reader = self.new_reader()
        notes = []
        try:
            record = self.store.read(reader.disk)
        except ConfigError as error:
            record = Record()
            notes.append(Diagnostic("warning", "", error.problem, reader.layer, error.file))

        tree = self._read(reader, record)
        require_valid(tree)  # trusted or not, a slip must not drop the file's deny rules
        sieve = Sieve(protected, reader.rules, below)
        harmless = sieve.sift(tree)
        if not reader.refused and (
            not sieve.withheld or record.covers(tree, sieve.withheld, protected)
        ):
            return tree, notes + reader.warnings

        if record.files:  # those were readable only under the trust that has lapsed
            reader = self.new_reader()
            sieve = Sieve(protected, reader.rules, below)
            harmless = sieve.sift(self._read(reader, Record()))
        why = "has changed since it was trusted" if record.keys else "is not trusted"
        for real, route, at in reader.refused:
            message = f"{real} is not read, because the project {why}. {self.remedy}"
            notes.append(at.note("untrusted", route, message))
        for route, entry in sieve.withheld:
            message = f"{dotted(route)} is ignored, because the project {why}. {self.remedy}"
            notes.append(entry.note("untrusted", route, message))
        return harmless, notes + reader.warnings

    def review(self) -> tuple[Entry, Record]:
        """All that the layer says now, and the record that would trust it."""
        self.store.read_to_replace()
        reader = self.new_reader()
        tree = reader.read(self.file)
        require_valid(tree)
        outside = [(real, route) for real, route in reader.reached if not self._holds(real)]
        return tree, Record(digests(tree), frozenset((str(f), dotted(r)) for f, r in outside))

    def require_writable(self) -> None:
        """Refuse to write through a project's link to a file that the user has not seen."""
        real = Path(os.path.realpath(self.file))
        if not self.store.read_to_replace().reaches(real, ()) and not self._holds(real):
            raise ConfigError(f"It is a link to {real}. {self.remedy}", self.file)

    def trusted_keys(self) -> set[str]:
        """The dotted keys whose values are now as they were trusted."""
        record = self.store.read_to_replace()
        now = digests(self._read(self.new_reader(), record))
        return {key for key, digest in now.items() if record.keys.get(key) == digest}

    def accept(self, route: Route, file: Path, trusted: set[str]) -> None:
        """Trust what the user has just written at `route` in `file`, and nothing beside it.

        An include's part of that value, or the rest of a list around it, is someone else's word.
        It stays trusted only if it is in `trusted`, the `trusted_keys` from before the writing.
        """
        record = self.store.read_to_replace()
        tree = self._read(self.new_reader(), record)
        now = digests(tree)
        keys = {
            key: digest
            for key, digest in record.keys.items()
            if key in now or not (is_under(as_route(key), route) or is_under(route, as_route(key)))
        }
        for leaf, entry in tree.leaves():
            key = dotted(leaf)
            written = is_under(leaf, route) and all(e.file == file for _, e in entry.walk())
            if key in now and (written or (is_under(route, leaf) and key in trusted)):
                keys[key] = now[key]
        self.store.write(attrs.evolve(record, keys=keys))

    def _read(self, reader: Reader, record: Record) -> Entry:
        reader.may_read = lambda real, route: self._holds(real) or record.reaches(real, route)
        return reader.read(self.file)

    def _holds(self, real: Path) -> bool:
        return real.is_relative_to(self.folder)
