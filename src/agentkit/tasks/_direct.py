"""A worker's two changes, to claim and to complete, each as one conditional statement.

`_edits` reads, judges and writes, which takes two trips to a server. The statements here match
only where it would have nothing to refuse or expire, and then make the same change. Where they
match nothing, `_edits` decides.

On a server, each leaves a fresh `mark` in the task's `token`, to be found by if its answer is lost.
"""

import os
from functools import cache
from typing import Any, NamedTuple

from agentkit.store import Store
from agentkit.store._database import Row
from agentkit.store._store import Transaction
from agentkit.tasks._checks import to_json
from agentkit.tasks._history import NEXT_CHANGE, History
from agentkit.tasks._rows import Rows, columns, from_row
from agentkit.tasks._task import Claim, Status, Task


class _Change(NamedTuple):
    action: str
    update: str
    unblocks: bool


_NEXT_CHANGE = NEXT_CHANGE.replace("?", ":list")
_READY = "FROM tasks WHERE list = :list AND status = 'pending' AND waiting < 1"
_CLAIM = _Change(
    "claimed",
    f"""UPDATE tasks SET status = 'in_progress', owner = :owner, version = version + 1,
        token = :mark, lease = :lease, updated_at = :now, started_at = :now,
        expires_at = :now + :lease, {_NEXT_CHANGE}
    WHERE list = :list AND id = (SELECT id {_READY} AND owner = '' ORDER BY waiting, id LIMIT 1)
        AND (SELECT id {_READY} AND owner = :owner ORDER BY waiting, id LIMIT 1) IS NULL
        AND NOT EXISTS (SELECT 1 FROM tasks WHERE list = :list AND expires_at <= :now)""",
    unblocks=False,
)
_COMPLETE = _Change(
    "updated",
    f"""UPDATE tasks SET status = 'completed', version = version + 1, {_NEXT_CHANGE},
        token = :mark, lease = NULL, updated_at = :now, finished_at = :now, expires_at = NULL
    WHERE list = :list AND id = :id AND token = :token AND status = 'in_progress' AND waiting < 1
        AND COALESCE(expires_at > :now, TRUE) AND COALESCE(progress, 1) = 1""",
    unblocks=True,
)
_COMPLETED = to_json({"status": Status.COMPLETED})

# What `History.record` and `Rows.unblock` do, as parts of the same statement. Dependants are
# looked up one by one: given a set of ids, the planner may go through the whole list.
_RECORD = """, recorded AS (
    INSERT INTO task_changes (list, number, previous, task, at, actor, action, fields)
    SELECT :list, last_change, previous_change, id, updated_at, owner, '{action}', :fields
    FROM changed)"""
_UNBLOCK = """, closed AS (
    UPDATE task_edges SET open = 0
    WHERE blocker = (SELECT id FROM changed WHERE blocks IS NOT NULL) AND list = :list
    RETURNING task
), freed AS (
    UPDATE tasks SET waiting = waiting - 1 WHERE ctid = ANY (ARRAY(
        SELECT (SELECT ctid FROM tasks WHERE list = :list AND id = closed.task) FROM closed)))"""


def claim(store: Store, name: str, owner: str, lease: float) -> Claim | None:
    """Claim the oldest ready task, unless a lease is overdue or a task is kept for `owner`."""
    token = os.urandom(12).hex()
    fields = f'{{"status":"in_progress","owner":{to_json(owner)}}}'
    values = {"list": name, "mark": token, "fields": fields, "owner": owner, "lease": lease}
    task = _make(store, _CLAIM, values)
    return None if task is None else Claim(task, token)


def complete(store: Store, name: str, id: str, token: str) -> Task | None:
    """Complete a task, if `token` holds it and only its status would be recorded."""
    mark = os.urandom(12).hex() if store._can_write_at_once else None
    values = {"list": name, "mark": mark, "fields": _COMPLETED, "id": int(id), "token": token}
    return _make(store, _COMPLETE, values)


def _make(store: Store, change: _Change, values: dict[str, Any]) -> Task | None:
    concat = store._database.concat

    def in_steps(tx: Transaction) -> Task | None:
        values["now"] = tx.now
        found = tx.query(_returning(change, concat), values)
        if not found:
            return None
        task = from_row(found[0]).task
        History(tx, values["list"]).record(task.id, task.owner, change.action, values["fields"])
        if task.blocks and change.unblocks:
            Rows(tx, values["list"], concat).unblock(task)
        return task

    def find(tx: Transaction) -> list[Row]:
        which = "id = :id" if "id" in values else "expires_at IS NOT NULL"
        where = f"list = :list AND token = :mark AND {which}"
        return tx.query(f"SELECT {columns(concat)} FROM tasks WHERE {where}", values)

    if not store._can_write_at_once:
        return store._write(in_steps)
    found = store._write_at_once(_as_one(change, concat), values, find)
    return from_row(found[0]).task if found else None


@cache
def _returning(change: _Change, concat: str) -> str:
    return f"{change.update} RETURNING {columns(concat)}"


@cache
def _as_one(change: _Change, concat: str) -> str:
    effects = _RECORD.format(action=change.action) + (_UNBLOCK if change.unblocks else "")
    changed = f"{_returning(change, concat)}, last_change, previous_change"
    return f"WITH changed AS ({changed}){effects} SELECT * FROM changed"
