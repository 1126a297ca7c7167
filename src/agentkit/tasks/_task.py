"""The values of a task list."""

from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum
from typing import Any

import attrs


class Status(StrEnum):
    """Where a task stands."""

    PENDING = "pending"
    IN_PROGRESS = "in_progress"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


@attrs.frozen(kw_only=True, slots=False)
class Task:
    """A task, as it was when it was read. Times are in UTC, by the database's clock.

    Attributes:
        id: A number as text, from "1" on in each list, and never reused.
        subject: What is to be done, in a line.
        description: The details.
        status: Where the task stands.
        owner: Who works on it or finished it. A pending task with an owner is kept for that one.
        blocks: The tasks that depend on this one.
        blocked_by: The tasks that this one depends on, completed or not.
        waiting_on: Those of `blocked_by` that are not completed.
        progress: From 0 to 1, once it was reported.
        metadata: Any JSON object.
        version: The number of entries in the task's history.
        created_at: When it was created.
        updated_at: When its version last grew.
        started_at: When the present attempt began.
        finished_at: When it was completed, failed or was cancelled.
        expires_at: When its lease ends, if it has one.
    """

    id: str
    subject: str
    description: str = ""
    status: Status = Status.PENDING
    owner: str | None = None
    blocks: tuple[str, ...] = ()
    blocked_by: tuple[str, ...] = ()
    waiting_on: tuple[str, ...] = ()
    progress: float | None = None
    metadata: Mapping[str, Any] = attrs.field(factory=dict, hash=False)
    version: int = 1
    created_at: datetime
    updated_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None
    expires_at: datetime | None = None

    @property
    def ready(self) -> bool:
        """Whether the task is pending, and all its blockers are completed."""
        return self.status == Status.PENDING and not self.waiting_on

    def _with(self, **changes: Any) -> "Task":
        return Task._of(vars(self) | changes)

    @staticmethod
    def _of(fields: dict[str, Any]) -> "Task":
        """From all its fields. `__init__` is slow enough to show in the rate of claims."""
        task = object.__new__(Task)
        object.__setattr__(task, "__dict__", fields)
        return task


@attrs.frozen
class Claim:
    """The right to work on a task.

    Attributes:
        task: The task, in progress.
        token: Proves the claim to `update` and `renew`, until the claim ends.
    """

    task: Task
    token: str = attrs.field(repr=False)


@attrs.frozen
class Change:
    """One entry in a task's history.

    Attributes:
        cursor: Its place among the list's changes, from 1. `watch(after=cursor)` goes on from it.
        task_id: The task that changed.
        at: When.
        actor: Who made the change, if known.
        action: `created`, `claimed`, `updated`, `released` or `expired`.
        fields: The new value of each field that changed, as JSON. Dependencies appear as the
            ids in `add_blocked_by` and `remove_blocked_by`, on the task that depends.
    """

    cursor: int
    task_id: str
    at: datetime
    actor: str | None
    action: str
    fields: Mapping[str, Any] = attrs.field(hash=False)
