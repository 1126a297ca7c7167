"""The runs that are open in sessions, and the skills that each will be written under."""

import threading
import time
from collections.abc import Callable
from functools import partial

import attrs

from agentkit.skills._folder import Folder
from agentkit.skills._recording import Recording
from agentkit.skills._writer import Writer

_IDLE_SECONDS = 600
_MAX_UNMARKED = 256


@attrs.define
class OpenRun:
    """A run with the skills that it `loaded`, and those `carried` over from the run before."""

    recording: Recording
    carried: list[str]
    loaded: list[str] = attrs.field(factory=list)
    used: float = 0.0


class Tracker:
    """Holds a run for each open request, and for each session that calls outside any request."""

    def __init__(self, folder_of: Callable[[str], Folder | None]) -> None:
        self.writer = Writer()
        self._folder_of = folder_of
        self._lock = threading.RLock()
        self._marked: dict[object, OpenRun] = {}
        self._unmarked: dict[str, OpenRun] = {}  # by session id, least recently used first

    def begin(self, request: object, session_id: str, run: OpenRun) -> None:
        with self._lock:
            earlier = self._unmarked.pop(session_id, None)
            self._marked[request] = run
        if earlier is not None:
            self._write(earlier)

    def end(self, request: object) -> None:
        if run := self._marked.pop(request, None):
            self._write(run)

    def marked(self, request: object) -> OpenRun | None:
        return self._marked.get(request)

    def unmarked(self, session_id: str, carried: list[str]) -> OpenRun:
        with self._lock:
            run = self._unmarked.pop(session_id, None)
            run = run or OpenRun(Recording("", None, session_id), list(carried))
            run.used = time.monotonic()
            self._unmarked[session_id] = run
            id, oldest = next(iter(self._unmarked.items()))
            if len(self._unmarked) > _MAX_UNMARKED or run.used - oldest.used > _IDLE_SECONDS:
                self._write(self._unmarked.pop(id))
        return run

    def end_unmarked(self) -> None:
        with self._lock:
            runs, self._unmarked = self._unmarked, {}
        for run in runs.values():
            self._write(run)

    def end_all(self) -> None:
        self.end_unmarked()
        for request in list(self._marked):
            self.end(request)

    def _write(self, run: OpenRun) -> None:
        run.recording._close()
        for name in dict.fromkeys(run.loaded or (run.carried if run.recording._calls else ())):
            self.writer.submit(partial(self._write_under, name, run.recording))

    def _write_under(self, name: str, recording: Recording) -> None:
        if folder := self._folder_of(name):
            recording._write(folder)
