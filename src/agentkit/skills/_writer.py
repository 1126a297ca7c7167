"""Writes at once in synchronous code, and in a thread where an event loop would be held up."""

import logging
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

Job = Callable[[], object]


class Writer:
    """Does jobs in order. A job that fails is logged, and never reaches the host."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._thread: _Thread | None = None

    def submit(self, job: Job) -> None:
        if not (_in_event_loop() and self._hand_over(job)):
            self.flush()
            _do(job)

    def flush(self) -> None:
        """Wait for the jobs that were submitted before now."""
        done = threading.Event()
        with self._lock:
            thread = self._thread
            if thread is None or not thread.is_alive() or thread is threading.current_thread():
                return
            thread.jobs.append(done.set)
        done.wait()

    def _hand_over(self, job: Job) -> bool:
        with self._lock:
            if self._thread is not None and self._thread.is_alive():  # it is not, after a fork
                self._thread.jobs.append(job)
                return True
            self._thread = _Thread(self, job)
            try:
                self._thread.start()
            except RuntimeError:  # no thread can start while the interpreter exits
                return False
            return True


class _Thread(threading.Thread):
    """Ends when it has no job left. It is no daemon, so the process waits for it at exit."""

    def __init__(self, writer: Writer, job: Job) -> None:
        super().__init__(name="agentkit-skills-log", daemon=False)
        self.writer = writer
        self.jobs = deque([job])

    def run(self) -> None:
        while True:
            with self.writer._lock:
                if not self.jobs:
                    self.writer._thread = None
                    return
            _do(self.jobs.popleft())


def wait_for_writers() -> None:
    """Wait until every run that this process has ended is on disk."""
    for thread in threading.enumerate():
        if isinstance(thread, _Thread):
            thread.writer.flush()


def _do(job: Job) -> None:
    try:
        job()
    except Exception as error:
        logging.getLogger("agentkit.skills").warning("A run was not recorded: %s", error)


def _in_event_loop() -> bool:
    if asyncio := sys.modules.get("asyncio"):
        with suppress(RuntimeError):
            return asyncio.get_running_loop() is not None
    if trio := sys.modules.get("trio"):
        with suppress(RuntimeError):
            return trio.lowlevel.current_task() is not None
    return False
