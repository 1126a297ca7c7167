"""One scenario, in three frameworks and through the real clients in five formats.

Search 527 tools, call one, read its cut result, have a write refused in plan mode, pause for
approval of the plan, and resume from saved state.
"""

import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest

from agentkit import Catalog, Session, build_tool
from agentkit.plan import PlanMode
from tests.adapters.frameworks import HOSTS
from tests.adapters.world import World, delete, write

pytestmark = pytest.mark.anyio

PAGE = "".join(f"line {number}\n" for number in range(10_000))
PLAN = "1. Save the summary."


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Scenario:
    def __init__(self, rows, folder):
        self.written, self.state = [], None
        (self.reader,) = [row["name"] for row in rows if row["tool"] == "read_multiple_files"][:1]

        @build_tool
        def save_note(text: str) -> str:
            """Save a note."""
            self.written.append(text)
            return "Saved."

        tools = [
            build_tool(
                lambda **arguments: PAGE,
                name=row["name"],
                description=row["description"],
                input_schema=row["inputSchema"],
                read_only=row["name"] == self.reader,
                defer=True,
            )
            for row in rows
        ]
        assert len(tools) == 527
        self.catalog = Catalog([save_note, *tools])
        self.catalog.use(PlanMode(start=True, folder=folder))

    def open(self, context=None):
        return Session(self.catalog, state=self.state and json.loads(self.state))

    def save(self, context, state):
        self.state = json.dumps(state)

    def until_the_pause(self, last_text):
        def read_the_middle():
            (id,) = set(re.findall(r'id="([^"]+)"', last_text()))
            return [("read_result", {"id": id, "pattern": "line 5000"})]

        return [
            lambda: [("tool_search", {"query": "read multiple files at once"})],
            lambda: [(self.reader, {"paths": ["a.txt", "b.txt"]})],
            read_the_middle,
            lambda: [("save_note", {"text": "early"})],
            lambda: [("write_plan", {"plan": PLAN}), ("exit_plan_mode", {})],
        ]

    def check(self, texts):
        found, cut, middle, refused, _, approved, saved = texts
        assert self.reader in found
        assert len(cut) <= 30_000
        assert "line 5000\n" not in cut
        assert "line 5000" in middle
        assert "plan mode" in refused
        assert PLAN in approved
        assert (saved, self.written) == ("Saved.", ["summary"])


@pytest.fixture
def scenario(dataset, tmp_path):
    return Scenario(dataset("livemcp/tools"), tmp_path)


@pytest.mark.parametrize("mode", ["async", "sync", "stream"])
@pytest.mark.parametrize("framework", HOSTS)
async def test_the_scenario_passes_in_a_framework(scenario, framework, mode):
    first, second = (HOSTS[framework](scenario.open, save=scenario.save, mode=mode) for _ in "12")
    turns = scenario.until_the_pause(lambda: first.seen["c2"].text)
    assert await first.say("Sum up my files.", *turns) == ["c6"]
    assert [scenario.reader in step.tools for step in first.steps[:2]] == [False, True]
    assert max(len(step.tools) for step in first.steps) < 15
    assert "You are in plan mode" in first.steps[0].instructions
    assert first.seen["c4"].is_error

    second.take_over(first.hand_over())
    assert await second.decide({}, [("save_note", {"text": "summary"})]) == []
    scenario.check([second.seen[f"c{number}"].text for number in range(1, 8)])
    assert scenario.reader in second.steps[0].tools
    assert "You are in plan mode" not in second.steps[0].instructions


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("messages", {}),
        ("messages", {"defer_loading": True}),
        ("chat", {"strict": True}),
        ("responses", {}),
        ("responses", {"defer_loading": True, "strict": True}),
    ],
)
async def test_the_scenario_passes_through_a_real_client(scenario, talk, kind, options):
    first = talk(kind, scenario.open(), **options)
    results = []
    *turns, pausing = scenario.until_the_pause(lambda: results[-1].text)
    for turn in turns:
        await first.turn(*turn())
        results += first.results
    reply = first.ask(*pausing())
    written, paused = await first.session.run(first.format.calls(reply))
    assert paused.error == "needs_approval"
    scenario.save(None, first.session.state())

    second = talk(kind, scenario.open(), **options)
    (request,) = second.session.pending()
    resumed = await second.session.resume({request.id: True})
    second.history = first.history + second.format.results(reply, [written, paused, *resumed])
    await second.turn(("save_note", {"text": "summary"}))
    second.ask()
    scenario.check([result.text for result in (*results, written, *resumed, *second.results)])
    sent = json.dumps(second.server.requests[-1])
    assert all(
        text in sent for text in (scenario.reader, "line 5000", "Plan mode is over", "Saved.")
    )
    assert "needs approval" not in sent


RESUME = """
import asyncio, pickle, sys
from tests.adapters.frameworks import HOSTS
from tests.adapters.world import World

framework, states, handed = pickle.load(sys.stdin.buffer)
world = World(HOSTS[framework].user_of)
world.states = states
host = HOSTS[framework](world.open, save=world.save).take_over(handed)
print(asyncio.run(host.decide({})), world.done, world.pending())
"""


@pytest.mark.parametrize("framework", HOSTS)
async def test_another_process_resumes_a_frameworks_pause(framework):
    world = World(HOSTS[framework].user_of)
    host = HOSTS[framework](world.open, save=world.save)
    await host.say("Go.", [write("a"), delete("b"), write("c")])
    done = subprocess.run(
        [sys.executable, "-c", RESUME],
        input=pickle.dumps((framework, world.states, host.hand_over())),
        capture_output=True,
        cwd=Path(__file__).parents[2],
    )
    assert done.stdout.decode().strip() == "[] ['-b', 'c'] []", done.stderr.decode()
