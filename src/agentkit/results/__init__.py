"""Keeping results within a budget, and keeping what was cut."""

from agentkit.results._file_store import FileResultStore
from agentkit.results._sql_store import SqlResultStore
from agentkit.results._store import MemoryResultStore, ResultStore
from agentkit.results._truncate import truncate

__all__ = ["FileResultStore", "MemoryResultStore", "ResultStore", "SqlResultStore", "truncate"]
