"""The plugin's service: a database that is open while the host runs."""

import sqlite3
import threading
from pathlib import Path

from agentkit import ToolError


class Notebook:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._database: sqlite3.Connection | None = None
        self._lock = threading.Lock()  # synchronous tools run in threads

    async def start(self) -> None:
        self._database = sqlite3.connect(self._path, check_same_thread=False)
        self._run("CREATE TABLE IF NOT EXISTS notes (caller TEXT, text TEXT)")

    async def stop(self) -> None:
        with self._lock:
            if self._database is not None:  # `stop` also follows a `start` that failed
                self._database.close()
                self._database = None

    def add(self, caller: str, text: str, limit: int) -> bool:
        count = "SELECT count(*) FROM notes WHERE caller = ?"
        insert = f"INSERT INTO notes SELECT ?, ? WHERE ({count}) < ? RETURNING text"
        return bool(self._run(insert, caller, text, caller, limit))

    def read(self, caller: str) -> list[str]:
        return self._run("SELECT text FROM notes WHERE caller = ? ORDER BY rowid", caller)

    def clear(self, caller: str) -> None:
        self._run("DELETE FROM notes WHERE caller = ?", caller)

    def _run(self, sql: str, *values: object) -> list[str]:
        with self._lock:
            if self._database is None:
                raise ToolError("The notes are closed. Tell the user.")
            with self._database:
                return [text for (text,) in self._database.execute(sql, values)]
