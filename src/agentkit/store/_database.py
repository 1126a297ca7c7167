"""What the store needs of a database. `_sqlite` and `_postgres` each provide it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from agentkit.errors import AgentKitError

Row = tuple[Any, ...]
Value = str | int | float | bytes | None
Parameters = Sequence[Value] | dict[str, Value]


class AtOnce(NamedTuple):
    """A write of one statement, in the dialect of its database. `:now` in it is the clock.

    Attributes:
        sql: Gives the rows that it changed; on PostgreSQL, by a final `SELECT * FROM`.
        find: On PostgreSQL, gives the same rows afterwards, and none if nothing was changed.
        triggers: On SQLite, creates the temporary triggers that it needs, if they do not exist.
    """

    sql: str
    find: str = ""
    triggers: tuple[str, ...] = ()


class StoreError(AgentKitError):
    """The store cannot be opened, reached, read or written."""


class ConnectionLost(Exception):
    """The server went away. Not a `StoreError`, so that no handler hides it from the retry."""


class Connection(Protocol):
    """One connection, used by one thread at a time."""

    def begin(self, write: bool, deadline: float) -> None:
        """Start a transaction. One that writes excludes every other writer."""

    def run(self, sql: str, parameters: Parameters) -> tuple[list[Row], int]:
        """The rows of a statement, and how many it changed."""

    def defer(self, sql: str, parameters: Parameters) -> None:
        """Run a statement no later than the next `run` or `commit`."""

    def at_once(self, write: AtOnce, values: dict[str, Value], shift: float) -> list[Row]:
        """Run and commit `write`, outside any transaction, with `shift` added to the clock."""

    def now(self) -> float:
        """The database's clock."""

    def commit(self) -> None:
        """Commit. `ConnectionLost` means that the transaction is known not to have committed."""

    def rollback(self) -> None:
        """End the transaction, if there is one. Never raises."""

    def close(self) -> None:
        """Let go of the database."""


class Listener(Protocol):
    """Learns of commits, from any process."""

    def changed(self, seconds: float) -> bool:
        """Wait up to `seconds`, and tell whether there was a commit since the last call."""

    def close(self) -> None:
        """Stop listening."""


class Database(Protocol):
    """One kind of database, at one location.

    Attributes:
        label: The location, without secrets.
        types: What the placeholders in `_schema` stand for.
        concat: The aggregate that joins texts, given a text and a separator.
        one_connection: Whether a second connection would not see the same data.
        is_server: Whether it is PostgreSQL, which may lose an answer.
    """

    label: str
    types: dict[str, str]
    concat: str
    one_connection: bool
    is_server: bool

    def connect(self) -> Connection:
        """A new connection. Connecting changes nothing in the database."""

    def listen(self) -> Listener:
        """A new listener."""

    def tables(self, query: Callable[[str], list[Row]]) -> set[str]:
        """The names of what already stands where the store's tables go."""

    def adopt(self, connection: Connection) -> Sequence[str]:
        """Ready a database that is empty or a store. Gives the statements that precede tables."""
