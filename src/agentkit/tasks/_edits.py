"""Each way to change a task list: the rules, applied to the rows within one transaction."""

import os
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

import attrs

from agentkit.tasks import _checks
from agentkit.tasks._errors import ConflictError, CycleError, TaskError, named
from agentkit.tasks._rows import Rows, Stored
from agentkit.tasks._rules import (
    cycle_through,
    require_final,
    require_right,
    require_token,
    transition,
)
from agentkit.tasks._task import Claim, Status, Task

_RECORDED = ("subject", "description", "status", "owner", "progress", "metadata")


@attrs.frozen(kw_only=True, slots=False)
class Edit:
    """A checked request to `update`. `values` holds the plain fields that are set."""

    values: Mapping[str, Any] = attrs.field(factory=dict)
    status: Status | None = None
    metadata: Mapping[str, Any] | None = None
    add_blocked_by: tuple[str, ...] = ()
    remove_blocked_by: tuple[str, ...] = ()
    add_blocks: tuple[str, ...] = ()
    remove_blocks: tuple[str, ...] = ()
    token: str | None = None
    version: int | None = None
    actor: str | None = None
    force: bool = False


def create(rows: Rows, edit: Edit) -> Task:
    id, now = str(rows.last_id() + 1), rows.now
    if id in edit.add_blocked_by or id in edit.add_blocks:
        raise CycleError([id, id])
    rows.statuses(edit.add_blocks)  # Now, so that a refusal does not count the new task.
    task = Task(id=id, created_at=now, updated_at=now, metadata=edit.metadata or {}, **edit.values)
    task, edges = _rewire(rows, task, edit.add_blocked_by, ())
    rows.insert(task)
    fields = {field: value for field in _RECORDED if (value := getattr(task, field))}
    rows.history.record(id, edit.actor, "created", _checks.to_json(fields | edges))
    if edit.add_blocks:
        task = _rewire_dependants(rows, task, edit)
        _refuse_cycle(rows, task)
    return task


def update(rows: Rows, id: str, edit: Edit) -> Task:
    before = _load(rows, id)
    task, actor = before.task, edit.actor
    if edit.token is not None:
        require_token(task, before.token, edit.token)
        actor = actor or task.owner
    elif not edit.force and (edit.status or {"owner", "progress"} & edit.values.keys()):
        require_right(task, before.token is not None, actor, edit.status)
    if edit.version not in (None, task.version):
        raise ConflictError(
            f"Task #{id} is at version {task.version}, not {edit.version}. "
            "Read it again, then repeat the change if it still makes sense."
        )
    require_final(task, edit.values)

    task, edges = _rewire(rows, task, edit.add_blocked_by, edit.remove_blocked_by)
    task = _rewire_dependants(rows, task, edit)
    if edit.add_blocked_by or edit.add_blocks:
        _refuse_cycle(rows, task)
    # Asking for the present status changes nothing, but a second completion must hear of the first.
    if edit.status and (edit.status != task.status or task.status == Status.COMPLETED):
        task = transition(task, edit.status, at=rows.now, actor=actor)
    if edit.values:
        task = task._with(**edit.values)
    if edit.metadata:
        removed = {key for key, value in edit.metadata.items() if value is None}
        merged = {k: v for k, v in {**task.metadata, **edit.metadata}.items() if k not in removed}
        task = task._with(metadata=_checks.metadata(merged))

    if task.status == Status.IN_PROGRESS and task.owner == before.task.owner:
        after = before._replace(task=task)
    elif task.status == Status.IN_PROGRESS and task.owner is None:
        raise TaskError(
            f"Task #{id} would be in progress with no owner. Set it to pending instead."
        )
    else:  # The claim ends with the work, or when the task is handed on.
        after = Stored(task._with(expires_at=None) if task.expires_at else task)
    released = (before.task.status, task.status) == (Status.IN_PROGRESS, Status.PENDING)
    task = _keep(rows, before.task, after, actor, "released" if released else "updated", edges)
    if edit.status == Status.COMPLETED:
        rows.unblock(task)
    return task


def claim(rows: Rows, owner: str, lease: float | None, id: str | None) -> Claim | None:
    if id is None:
        task, expiry = rows.first_ready(owner)
        if has_passed(rows, expiry):
            expire(rows)
            task, _ = rows.first_ready(owner)
        if task is None:
            return None
    else:
        task = _load(rows, id).task
        if task.status == Status.IN_PROGRESS:
            holder = f", with {task.owner}" if task.owner else ""
            raise ConflictError(f"Task #{id} is already in progress{holder}.")
        require_right(task, False, owner, Status.IN_PROGRESS)
    started = transition(task, Status.IN_PROGRESS, at=rows.now, actor=owner)
    token = os.urandom(12).hex()
    expires_at = None if lease is None else rows.now + timedelta(seconds=lease)
    after = Stored(started._with(expires_at=expires_at), token, lease)
    return Claim(_keep(rows, task, after, owner, "claimed"), token)


def renew(rows: Rows, id: str, token: str, lease: float | None) -> Claim:
    stored = _load(rows, id)
    require_token(stored.task, stored.token, token)
    task, lease = stored.task, lease or stored.lease
    if lease is not None:
        task = task._with(expires_at=rows.now + timedelta(seconds=lease))
        rows.renew(task, lease)
    return Claim(task, token)


def release_all(rows: Rows, owner: str, actor: str | None) -> list[Task]:
    released = []
    for task, _, _ in rows.find([Status.PENDING, Status.IN_PROGRESS], owner, None):
        if task.status == Status.PENDING:
            free = task._with(owner=None)
        else:
            free = transition(task, Status.PENDING, at=rows.now)
        released.append(_keep(rows, task, Stored(free), actor, "released"))
    return released


def has_passed(rows: Rows, expiry: datetime | None) -> bool:
    return expiry is not None and expiry <= rows.now


def expire(rows: Rows) -> None:
    """Put back every task whose lease has ended. Whoever first notices one does this."""
    for task, _, _ in rows.expired():
        _keep(rows, task, Stored(transition(task, Status.PENDING, at=rows.now)), None, "expired")


def _load(rows: Rows, id: str) -> Stored:
    stored = rows.load(id)
    if has_passed(rows, stored.task.expires_at):
        expire(rows)
        return rows.load(id)
    return stored


def _keep(
    rows: Rows,
    before: Task,
    after: Stored,
    actor: str | None,
    action: str,
    edges: Mapping[str, Any] | None = None,
) -> Task:
    """Save a task as its next version and record what changed, unless nothing did."""
    new, old = vars(after.task), vars(before)
    fields = {
        field: value
        for field in _RECORDED
        if (value := new[field]) is not old[field] and _differs(value, old[field])
    }
    fields.update(edges or {})
    if not fields:
        return after.task
    task = after.task._with(version=before.version + 1, updated_at=rows.now)
    rows.save(Stored(task, after.token, after.lease), fields)
    rows.history.record(task.id, actor, action, _checks.to_json(fields))
    return task


def _differs(new: object, old: object) -> bool:
    # In Python, though not in JSON, 1 equals true.
    return new != old or (isinstance(new, dict) and repr(new) != repr(old))


def _rewire(
    rows: Rows, task: Task, add: tuple[str, ...], remove: tuple[str, ...]
) -> tuple[Task, dict[str, Any]]:
    """Change what blocks `task`. Gives the task, which is yet to be saved, and what to record."""
    if not add and not remove:
        return task, {}
    statuses = rows.statuses(add + remove)
    added, removed = _difference(task.blocked_by, add, remove)
    opened = [id for id in added if statuses[id] != Status.COMPLETED]
    if opened and task.status == Status.COMPLETED:
        raise TaskError(f"Task #{task.id} is completed, so it cannot wait for {named(opened)}.")
    for id in removed:
        rows.unlink(task.id, id)
    for id in added:
        rows.link(task.id, id, statuses[id] != Status.COMPLETED)
    task = task._with(
        blocked_by=_changed(task.blocked_by, added, removed),
        waiting_on=_changed(task.waiting_on, opened, removed),
    )
    edges = {"add_blocked_by": added, "remove_blocked_by": removed}
    return task, {field: ids for field, ids in edges.items() if ids}


def _rewire_dependants(rows: Rows, task: Task, edit: Edit) -> Task:
    """Change what `task` blocks, which is a change to each of those tasks."""
    if not edit.add_blocks and not edit.remove_blocks:
        return task
    if task.id in edit.add_blocks:
        raise CycleError([task.id, task.id])
    rows.statuses(edit.remove_blocks)
    added, removed = _difference(task.blocks, edit.add_blocks, edit.remove_blocks)
    for ids, add, remove in ((added, (task.id,), ()), (removed, (), (task.id,))):
        for id in ids:
            before = _load(rows, id)
            after, edges = _rewire(rows, before.task, add, remove)
            _keep(rows, before.task, before._replace(task=after), edit.actor, "updated", edges)
    return task._with(blocks=_changed(task.blocks, added, removed))


def _refuse_cycle(rows: Rows, task: Task) -> None:
    """Every new edge touches `task`, so a new cycle passes through it."""
    if task.blocked_by and (path := cycle_through(task.id, rows.graph())):
        raise CycleError(path)


def _difference(
    present: tuple[str, ...], add: tuple[str, ...], remove: tuple[str, ...]
) -> tuple[list[str], list[str]]:
    if both := sorted(set(add) & set(remove), key=int):
        raise TaskError(f"A dependency on {named(both)} is both added and removed. Choose one.")
    known = set(present)
    return [id for id in add if id not in known], [id for id in remove if id in known]


def _changed(ids: tuple[str, ...], added: list[str], removed: list[str]) -> tuple[str, ...]:
    return tuple(sorted({*ids, *added}.difference(removed), key=int))
