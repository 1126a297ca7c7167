"""Conversations, requests and skill recording in all three frameworks."""

import asyncio
import contextvars
import gc
import threading
import weakref
from contextlib import contextmanager

import pytest

from agentkit import Extension, Session, build_tool
from agentkit.plan import PlanMode
from agentkit.skills import Skills, read_log
from tests.adapters.frameworks import OpenAiAgents
from tests.adapters.world import delete, write

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"  # the only loop that these frameworks run on


async def test_two_conversations_on_one_agent_share_nothing(host, world):
    await host.say("Go.", [("tool_search", {"query": "weather"})], [delete("a")])
    anas, loaded = host.saved, host.steps[-1].tools
    host.user, host.saved = "bo", None
    await host.say("Hi.", [write("b")])
    assert host.steps[-1].tools == loaded[:-1]
    assert (len(world.pending("ana")), world.pending("bo")) == (1, [])
    host.user, host.saved = "ana", anas
    await host.decide({})
    assert host.steps[-1].tools == loaded
    assert world.done == ["b", "-a"]


async def test_conversations_at_the_same_time_keep_their_own_mode_and_skill(host, world, tmp_path):
    users = ["ana", "bo", "cy", "di"]
    for user in users:
        (tmp_path / user).mkdir()
        (tmp_path / user / "SKILL.md").write_text(f"---\nname: {user}\ndescription: Mine.\n---\n")
    world.catalog.use(skills := Skills(tmp_path))
    world.catalog.use(PlanMode(folder=tmp_path / "plans"))
    meeting = threading.Barrier(len(users), timeout=60)
    world.catalog.add(build_tool(lambda: meeting.wait(), name="meet", read_only=True))

    async def talk(user):
        mine = host.beside(user)
        first = ("enter_plan_mode", {}) if user in ("bo", "di") else write(user)
        turn = [("load_skill", {"name": user}), first, ("meet", {})]
        if await mine.say(user, turn, [delete(user)]):
            await mine.decide({})
        return mine.seen["c4"].text

    ana, bo, cy, di = await asyncio.gather(*map(talk, users))
    assert (ana, cy) == ("Deleted ana.", "Deleted cy.")
    assert ("plan mode" in bo, "plan mode" in di) == (True, True)
    assert sorted(world.done) == ["-ana", "-cy", "ana", "cy"]
    skills.flush()
    for user in users:
        runs = list(read_log(tmp_path / user))
        steps = [step.tool for run in runs for step in run.actual_execution]
        assert {run.user_request for run in runs} == {user}
        wrote = user in ("ana", "cy")
        assert steps == (["write", "meet", "delete"] if wrote else ["enter_plan_mode", "meet"])


async def test_a_factorys_sessions_are_let_go(kind, mode, world):
    alive = weakref.WeakSet()

    async def open(context):
        alive.add(session := world.open(context))
        return session

    host = kind(open, save=world.save, mode=mode)
    await host.say("Go.", [write("a")], [delete("b")])
    await host.decide({})
    host.events = None
    if kind is OpenAiAgents:  # The scripted model keeps the tools that it was offered.
        host.runner.agent.model = None
    async with asyncio.timeout(60):
        while gc.collect() >= 0 and alive:
            await asyncio.sleep(0.01)
    assert (world.opened, len(alive)) == (2, 0)


async def test_each_run_is_a_request(host, world):
    await host.say("One.", [write("a")])
    await host.say("Two.", [delete("a")])
    await host.decide({})
    with pytest.raises(OSError, match="down"):
        await host.say("Three.", OSError("The model is down."))
    assert world.watch.requests == [
        ("One.", "success"),
        ("Two.", "unknown"),
        ("Two.", "success"),
        ("Three.", "failed"),
    ]


async def test_a_run_is_recorded_under_the_skill_that_it_loaded(host, world, tmp_path):
    skill = tmp_path / "notes"
    skill.mkdir()
    (skill / "SKILL.md").write_text("---\nname: notes\ndescription: Take notes.\n---\nWrite.\n")
    world.catalog.use(skills := Skills(tmp_path))
    await host.say("Note it.", [("load_skill", {"name": "notes"})], [("fail", {}), write("a")])
    skills.flush()
    (run,) = read_log(skill)
    assert (run.user_request, run.outcome) == ("Note it.", "success")
    steps = [(step.tool, step.error) for step in run.actual_execution]
    assert steps == [("fail", "Out of order."), ("write", None)]
    assert "Take notes." in host.steps[0].instructions


async def test_the_hosts_own_request_is_kept(kind, mode, world):
    session = Session(world.catalog)
    with session.request("Mine.") as request:
        await kind(session, mode=mode).say("Go.", [write("a")])
        request.outcome = "failed"
    assert world.watch.requests == [("Mine.", "failed")]


async def test_what_an_extension_sets_during_a_request_reaches_tools(host, world):
    asked = contextvars.ContextVar("asked")

    class Tell(Extension):
        @contextmanager
        def during(self, request):
            token = asked.set(request.text)
            yield
            asked.reset(token)

    world.catalog.use(Tell())
    world.catalog.add(build_tool(lambda: asked.get(), name="asked"))
    await host.say("Why?", [("asked", {})])
    assert host.seen["c1"].text == "Why?"
