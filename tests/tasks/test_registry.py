import itertools
from datetime import UTC, datetime

import pytest

from agentkit.store import open_store
from agentkit.tasks import (
    ConflictError,
    Status,
    Task,
    TaskError,
    TaskRegistry,
    UnknownTaskError,
    transition,
)

ODD = "'; DROP TABLE tasks; -- ? %s\x00\ud83d\ude00😀\uffff\r\n"


def test_a_task_is_read_back_as_it_was_returned_by_anybody(tasks, store_url):
    made = tasks.create(ODD, ODD, owner=ODD, metadata={ODD: [ODD, 1.5, None, 10**30]}, actor=ODD)
    with open_store(store_url) as other:
        assert TaskRegistry(other).list(owner=ODD) == [made]
    assert (made.id, made.status, made.description, made.ready) == ("1", "pending", ODD, True)
    assert tasks.history(1)[0].fields["metadata"] == made.metadata
    claim = tasks.claim(ODD)
    assert tasks.get(" #1") == claim.task
    assert tasks.update(1, status="completed", token=claim.token) == tasks.get("1")


def test_lists_are_separate(tasks, store):
    other = TaskRegistry(store, ODD)
    for each in (tasks, other):
        each.create("b", blocked_by=each.create("a").id)
    other.update(1, status="completed")
    assert [task.ready for task in tasks.list() + other.list()] == [True, False, False, True]
    assert (tasks.cursor(), other.cursor()) == (2, 3)


def test_the_moves_between_statuses_are_those_of_the_table():
    now, allowed = datetime.now(UTC), set()
    for old, new in itertools.product(Status, Status):
        task = Task(id="1", subject="a", status=old, created_at=now, updated_at=now)
        try:
            allowed.add(f"{old}>{transition(task, new, at=now).status}")
        except TaskError as error:
            assert old in str(error)  # noqa: PT017
    ends = ["completed", "failed", "cancelled"]
    assert allowed == {
        *(f"pending>{new}" for new in ["in_progress", *ends]),
        *(f"in_progress>{new}" for new in ["pending", *ends]),
        *["failed>pending", "failed>cancelled", "cancelled>pending"],
    }


def test_a_task_is_completed_once(tasks):
    tasks.update(tasks.create("a").id, status="completed")
    with pytest.raises(ConflictError, match="already completed"):
        tasks.update(1, status="completed", force=True)


def test_a_retry_forgets_the_attempt_and_the_history_keeps_it(tasks):
    tasks.create("a", actor="lead")
    token = tasks.claim("ana").token
    tasks.update(1, progress=0.5, token=token)
    assert tasks.update(1, status="failed", token=token).finished_at
    task = tasks.update(1, status="pending", actor="lead")
    assert (task.owner, task.progress, task.started_at, task.finished_at) == (None,) * 4
    assert task.version == 5
    assert [(c.actor, c.action, c.fields) for c in tasks.history(1)] == [
        ("lead", "created", {"subject": "a", "status": "pending"}),
        ("ana", "claimed", {"status": "in_progress", "owner": "ana"}),
        ("ana", "updated", {"progress": 0.5}),
        ("ana", "updated", {"status": "failed"}),
        ("lead", "updated", {"status": "pending", "owner": None, "progress": None}),
    ]


def test_an_update_is_all_or_nothing(tasks):
    before = [tasks.create(subject) for subject in "abc"]
    with pytest.raises(TaskError, match="blocked by #2"):
        tasks.update(1, subject="new", add_blocked_by=2, add_blocks=3, status="in_progress")
    with pytest.raises(UnknownTaskError, match=r"no task #9.*1 to 3"):
        tasks.create("d", blocked_by=[1], blocks=[2, 9])
    assert (tasks.list(), tasks.cursor()) == (before, 3)


def test_an_update_can_demand_the_version_that_it_read(tasks):
    read = tasks.create("a")
    assert tasks.update(1, subject="a", status="pending") == read
    tasks.update(1, subject="b", version=read.version)
    with pytest.raises(ConflictError, match="version 2, not 1"):
        tasks.update(1, subject="c", version=read.version)


def test_metadata_is_merged(tasks):
    tasks.create("a", metadata={"kept": None, "gone": 1, "flag": 1})
    tasks.update(1, metadata={"gone": None})
    tasks.update(1, metadata={"flag": True})
    assert repr(tasks.get(1).metadata) == "{'kept': None, 'flag': True}"


def test_a_list_is_filtered_and_paged(tasks):
    for n in range(12):
        tasks.create("a", owner="ana" if n == 10 else None, blocked_by=[1] if n % 2 else [])
    tasks.update(3, status="failed")

    def ids(**filters):
        return [int(task.id) for task in tasks.list(**filters)]

    assert ids(after="8", limit=3) == [9, 10, 11]
    assert ids(ready=True) == [1, 5, 7, 9, 11]
    assert ids(ready=False, status="pending") == [2, 4, 6, 8, 10, 12]
    assert (ids(status=["failed", "cancelled"]), ids(owner="ana"), ids(status=[])) == (
        [3],
        [11],
        [],
    )
    assert tasks.counts() == dict.fromkeys(Status, 0) | {"pending": 11, "failed": 1}


def test_bad_input_is_refused_with_its_cause(tasks):
    before, endless = tasks.create("a"), {}
    endless["again"] = endless
    for arguments, cause in [
        ({"subject": " "}, "blank"),
        ({"subject": 5}, "give text"),
        ({"description": "x" * 100_001}, "the most is 100,000"),
        ({"owner": "x" * 201}, "the most is 200"),
        ({"status": "done"}, "Use one of pending"),
        ({"progress": 50}, "from 0 to 1"),
        ({"progress": float("nan")}, "from 0 to 1"),
        ({"metadata": [1]}, "JSON object"),
        ({"metadata": {"a": float("inf")}}, "JSON cannot hold"),
        ({"metadata": {1: "a"}}, "JSON cannot hold"),
        ({"metadata": endless}, "levels deep"),
        ({"metadata": {"a": ["x"] * 10**6}}, "100,000 characters"),
        ({"add_blocked_by": ["9" * 30]}, "not a task id"),
        ({"add_blocked_by": [True]}, "not a task id"),
        ({"add_blocked_by": itertools.count(1)}, "at most 10,000"),
        ({"add_blocked_by": 1, "remove_blocked_by": 1}, "both added and removed"),
        ({"version": "1"}, "whole number"),
    ]:
        with pytest.raises(TaskError, match=cause):
            tasks.update(1, **arguments)
    for lease in (0, -1, float("nan"), float("inf"), "5"):
        with pytest.raises(TaskError, match="lease is"):
            tasks.claim("ana", lease=lease)
    assert tasks.list() == [before]


def test_who_completed_a_task_and_its_progress_are_final(tasks):
    done = tasks.update(tasks.create("Write").id, status="completed", actor="ana")
    for late in ({"progress": 0.2}, {"owner": "bo"}, {"owner": None}):
        with pytest.raises(ConflictError, match="final"):
            tasks.update(done.id, actor="bo", force=True, **late)
    assert tasks.update(done.id, owner="ana", metadata={"note": 1}).metadata == {"note": 1}


def test_none_is_no_ids_and_the_first_page_is_after_zero(tasks):
    task = tasks.create("Write", blocked_by=None, blocks=None)
    assert tasks.list(after=0) == [task]
