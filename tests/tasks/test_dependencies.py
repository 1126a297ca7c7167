import graphlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentkit.store import open_store
from agentkit.tasks import CycleError, Status, TaskError, TaskRegistry
from agentkit.tasks._rules import cycle_through


def test_a_task_cannot_block_itself(tasks):
    tasks.create("a")
    for edge in ("add_blocked_by", "add_blocks"):
        with pytest.raises(CycleError, match="#1 → #1"):
            tasks.update(1, **{edge: ["1"]})
    with pytest.raises(CycleError):
        tasks.create("b", blocked_by=["2"])


def test_a_completed_blocker_never_blocks(tasks):
    tasks.update(tasks.create("a").id, status="completed")
    task = tasks.create("b", blocked_by=["1"])
    assert (task.blocked_by, task.waiting_on) == (("1",), ())
    assert tasks.claim("ana").task.id == task.id


def test_no_way_leads_a_blocked_task_to_completed(tasks):
    tasks.create("b", blocked_by=tasks.create("a").id)
    for status in ("completed", "in_progress"):
        with pytest.raises(TaskError, match="blocked by #1"):
            tasks.update(2, status=status, force=True)
    with pytest.raises(TaskError, match="blocked by #1"):
        tasks.claim("ana", id=2)

    tasks.update(2, remove_blocked_by=1)
    token = tasks.claim("ana", id=2).token
    tasks.update(1, add_blocks=2)
    with pytest.raises(TaskError, match="blocked by #1"):
        tasks.update(2, status="completed", token=token)
    tasks.update(2, status="completed", token=token, remove_blocked_by=1)
    with pytest.raises(TaskError, match="cannot wait for #1"):
        tasks.update(2, add_blocked_by=1)


@pytest.mark.parametrize("end", ["failed", "cancelled"])
def test_a_blocker_that_ends_undone_blocks_until_it_is_done(tasks, end):
    tasks.create("b", blocked_by=tasks.create("a").id)
    tasks.update(1, status=end)
    assert tasks.claim("ana") is None
    tasks.update(1, status="pending")
    tasks.update(1, status="completed")
    assert tasks.claim("ana").task.id == "2"


@pytest.mark.parametrize("length", [3, 250])
def test_a_cycle_is_refused_with_its_path(tasks, length):
    for n in range(length):
        tasks.create("a", blocked_by=[n] if n else [])
    with pytest.raises(CycleError, match="#1 → #2 → #3") as caught:
        tasks.update(1, add_blocked_by=length)
    assert caught.value.path == (*map(str, range(1, length + 1)), "1")
    assert len(str(caught.value)) < 400
    with pytest.raises(CycleError):
        tasks.create("closes it", blocked_by=length, blocks=1)
    assert tasks.get(1).blocked_by == ()


def test_the_cycle_check_looks_at_each_of_3000_densely_joined_tasks_once():
    ids, asked = [str(n) for n in range(3000)], []

    def blocks(id):
        asked.append(id)
        return ids[int(id) + 1 :]

    assert cycle_through("0", blocks) is None
    assert asked == ids


def test_edges_added_at_the_same_time_form_no_cycle(tasks, store_url):
    for _ in range(20):
        tasks.create("a")
    together = threading.Barrier(2, timeout=60)

    def add_edges(pairs):
        with open_store(store_url) as store:
            for task, blocker in pairs:
                together.wait()
                try:
                    yield bool(TaskRegistry(store).update(task, add_blocked_by=blocker))
                except CycleError:
                    yield False

    pairs = [(n, n + 1) for n in range(1, 21, 2)]
    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(list, [add_edges(pairs), add_edges(p[::-1] for p in pairs)])
    assert [a + b for a, b in zip(one, other, strict=True)] == [1] * 10


def test_after_any_updates_the_graph_is_sound_and_claims_agree_with_it(store):
    names, ids = itertools.count(), st.lists(st.integers(1, 5), max_size=2)
    edges = dict.fromkeys(
        ["add_blocked_by", "remove_blocked_by", "add_blocks", "remove_blocks"], ids
    )
    updates = st.fixed_dictionaries(
        {"id": st.integers(1, 5)}, optional={"status": st.sampled_from(Status), **edges}
    )

    @settings(max_examples=40)
    @given(st.lists(updates, min_size=5, max_size=20))
    def check(steps):
        tasks = TaskRegistry(store, str(next(names)))
        for _ in range(5):
            tasks.create("a")
        for step in steps:
            before = tasks.list()
            try:
                assert tasks.update(**step) == tasks.get(step["id"])
            except TaskError:
                assert tasks.list() == before
        all = {task.id: task for task in tasks.list()}
        graphlib.TopologicalSorter({id: task.blocked_by for id, task in all.items()}).prepare()
        for id, task in all.items():
            assert task.blocks == tuple(other for other in all if id in all[other].blocked_by)
            assert task.waiting_on == tuple(
                b for b in task.blocked_by if all[b].status != "completed"
            )
            assert not (task.status == "completed" and task.waiting_on)
            assert task.version == len(tasks.history(id))
        claimed = [claim.task.id for claim in iter(lambda: tasks.claim("ana"), None)]
        assert claimed == [id for id, task in all.items() if task.ready]

    check()
