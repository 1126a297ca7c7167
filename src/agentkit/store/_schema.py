"""The tables, as named migrations in order. One that was released is never edited.

Statements are SQL that both databases accept, with the types TEXT, BIGINT and DOUBLE PRECISION,
and these placeholders:

    {serial}  the type of a primary key that numbers itself, and never reuses a number
    {blob}    the type of bytes
    {keyed}   after a table of small rows: store them in the order of its primary key
"""

from agentkit.store import _schema_teams
from agentkit.store._database import Database, StoreError
from agentkit.store._store import Transaction

_LEDGER = "agentkit_migrations"

# `waiting` counts a task's open edges, those whose blocker is not completed, so that a claim never
# looks at a blocked task. An `owner` or `actor` of '' is nobody.
# A task's history is a chain from its `last_change` through each change's `previous` to 0, as an
# index would slow every commit. `previous_change` carries that link from the task to the change.
_TASKS = (
    """CREATE TABLE tasks (
        list TEXT NOT NULL,
        id BIGINT NOT NULL,
        subject TEXT NOT NULL,
        description TEXT NOT NULL,
        status TEXT NOT NULL,
        owner TEXT NOT NULL,
        progress DOUBLE PRECISION,
        metadata TEXT NOT NULL,
        version BIGINT NOT NULL,
        created_at DOUBLE PRECISION NOT NULL,
        updated_at DOUBLE PRECISION NOT NULL,
        started_at DOUBLE PRECISION,
        finished_at DOUBLE PRECISION,
        expires_at DOUBLE PRECISION,
        lease DOUBLE PRECISION,
        token TEXT,
        waiting BIGINT NOT NULL,
        last_change BIGINT NOT NULL,
        previous_change BIGINT NOT NULL,
        PRIMARY KEY (list, id)
    )""",
    "CREATE INDEX tasks_pending ON tasks (list, owner, waiting, id) WHERE status = 'pending'",
    "CREATE INDEX tasks_leased ON tasks (list, expires_at) WHERE expires_at IS NOT NULL",
    """CREATE TABLE task_edges (
        task BIGINT NOT NULL,
        list TEXT NOT NULL,
        blocker BIGINT NOT NULL,
        open BIGINT NOT NULL,
        PRIMARY KEY (task, list, blocker)
    ) {keyed}""",
    "CREATE INDEX task_edges_by_blocker ON task_edges (blocker, list, task)",
    """CREATE TABLE task_changes (
        list TEXT NOT NULL,
        number BIGINT NOT NULL,
        previous BIGINT NOT NULL,
        task BIGINT NOT NULL,
        at DOUBLE PRECISION NOT NULL,
        actor TEXT NOT NULL,
        action TEXT NOT NULL,
        fields TEXT NOT NULL,
        PRIMARY KEY (list, number)
    ) {keyed}""",
)

_RESULTS = (
    """CREATE TABLE results (
        id {serial},
        digest TEXT NOT NULL UNIQUE,
        length BIGINT NOT NULL,
        bytes BIGINT NOT NULL,
        bytes_before BIGINT NOT NULL,
        written_at DOUBLE PRECISION NOT NULL
    )""",
    """CREATE TABLE result_blocks (
        result BIGINT NOT NULL REFERENCES results ON DELETE CASCADE,
        number BIGINT NOT NULL,
        data {blob} NOT NULL,
        PRIMARY KEY (result, number)
    )""",
)

MIGRATIONS: tuple[tuple[str, tuple[str, ...]], ...] = (
    ("tasks, results, mailboxes and teams", (*_TASKS, *_RESULTS, *_schema_teams.STATEMENTS)),
)


def version(tx: Transaction, database: Database) -> int:
    """How many migrations were applied. Refuses what is not a store, or is a newer one."""
    tables = database.tables(tx.query)
    if not tables:
        return 0
    applied = []
    if _LEDGER in tables:
        applied = [name for (name,) in tx.query(f"SELECT name FROM {_LEDGER} ORDER BY version")]
    known = [name for name, _ in MIGRATIONS]
    if not applied or applied[: len(known)] != known[: len(applied)]:
        raise StoreError(
            f"{database.label} holds another program's data, and was left untouched. "
            "Give the store a database of its own."
        )
    if len(applied) > len(known):
        raise StoreError(
            f"The store {database.label} has version {len(applied)}, and this agentkit knows only "
            f"up to {len(known)}. It was left untouched. Upgrade agentkit."
        )
    return len(applied)


def migrate(tx: Transaction, database: Database, preamble: tuple[str, ...]) -> None:
    """Apply the migrations that are missing, which another process may just have done."""
    applied = version(tx, database)
    if not applied:
        for statement in preamble:
            tx.execute(statement)
        tx.execute(f"CREATE TABLE {_LEDGER} (version BIGINT PRIMARY KEY, name TEXT NOT NULL)")
    for number, (name, statements) in enumerate(MIGRATIONS[applied:], applied + 1):
        for statement in statements:
            for placeholder, meaning in database.types.items():
                statement = statement.replace(f"{{{placeholder}}}", meaning)
            tx.execute(statement)
        tx.execute(f"INSERT INTO {_LEDGER} VALUES (?, ?)", (number, name))
