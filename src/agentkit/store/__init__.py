"""The database that tasks, messages, teams and results share: SQLite or PostgreSQL."""

from agentkit.store._database import StoreError
from agentkit.store._open import open_store
from agentkit.store._store import Store

__all__ = ["Store", "StoreError", "open_store"]
