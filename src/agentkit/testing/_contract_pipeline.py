"""The tests of `AdapterContract` that native tools go through the session's pipeline."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import anyio

from agentkit.adapters.kit import Halted
from agentkit.plan import PlanMode
from agentkit.skills import Skills, read_log
from agentkit.testing._contract_office import Events, Office
from agentkit.testing._mcp import ScriptedMcpServer
from agentkit.tools import Extension, Permissions, build_tool


async def test_a_denied_tool_is_hidden_and_refused(office: Office) -> None:
    office.govern(Permissions(deny=["write"], default="allow"))
    await office.say([office.call("write", text="a"), office.call("delete", name="b")])
    assert office.done == ["-b"]
    assert "not available" in office.agent.results["c1"]
    assert all("write" not in step and "delete" in step for step in office.agent.offered)


async def test_plan_mode_refuses_all_but_the_tools_declared_read_only(office: Office) -> None:
    office.govern(PlanMode(start=True), govern={"*": {}, "rea?": {"read_only": True}})
    await office.say([office.call("write", text="a"), office.call("read", lines=1)])
    assert office.done == []
    assert "plan mode" in office.agent.results["c1"]
    assert "line 0" in office.agent.results["c2"]


async def test_calls_run_in_the_models_order(office: Office) -> None:
    office.govern()
    await office.say([office.call("write", text=t, pause=0.05 * (t < "c")) for t in "abcd"])
    assert office.done == list("abcd")


async def test_calls_declared_safe_overlap(office: Office) -> None:
    arrived, all_here = [], anyio.Event()

    async def meet() -> str:
        """Wait for the other call."""
        arrived.append(1)
        if len(arrived) == 2:
            all_here.set()
        await all_here.wait()
        return "Met."

    office.agent.tools = [meet]
    office.govern(govern={"meet": {"concurrency_safe": True, "timeout": 20}})
    await office.say([office.call("meet"), office.call("meet")])
    assert ["Met." in text for text in office.agent.results.values()] == [True, True]


async def test_a_turn_shares_one_budget_and_cut_results_can_be_read(office: Office) -> None:
    office.govern(max_turn_chars=4_000)
    turn = [office.call("read", lines=50_000), *(office.call("read", lines=1) for _ in range(3))]
    await office.say(turn, lambda: office.read_back("c1", "line 25000"))
    # The small results leave their share to the large one. A framework may add some escapes.
    assert 3_000 < sum(len(office.agent.results[call.id]) for call in turn) < 5_000
    assert "line 25000" in office.agent.results["c5"]


async def test_a_deferred_tool_is_offered_once_a_search_finds_it(office: Office) -> None:
    office.govern(govern={"forecast": {"defer": True}})
    search = office.call("tool_search", query="weather")
    await office.say([search], [office.call("forecast", cities=["Oslo"])])
    first, second, _ = office.agent.offered
    assert ("tool_search" in first, "forecast" in first, "forecast" in second) == (1, 0, 1)
    assert "rain" in office.agent.results["c2"]


async def test_slips_are_repaired_before_the_framework_validates(office: Office) -> None:
    office.govern(events := Events())
    await office.say([office.call("forecast", cities='["Oslo"]')])
    assert "rain" in office.agent.results["c1"], office.agent.results
    assert [event.arguments for event in events.seen] == [{"cities": ["Oslo"]}]


async def test_a_slip_in_a_native_tools_name_is_repaired(office: Office) -> None:
    office.govern()
    await office.say([office.call("functions.Write", text="a")])
    assert office.done == ["a"]


async def test_access_options_reach_the_guards(office: Office) -> None:
    office.govern(events := Events(), govern={"*": {"access": {"name": "write"}}})
    await office.say([office.call("delete", name="a"), office.call("write", text="b")])
    assert [event.tool and event.tool.access for event in events.seen] == [{"name": "write"}, {}]


async def test_a_call_that_was_cut_off_does_not_run(office: Office) -> None:
    office.govern()
    whole, cut = office.call("write", text="a"), office.call("write", text="")
    await office.say([whole, cut.replace(cut_off=True)])
    assert office.done == ["a"]
    assert "cut off" in office.agent.results["c2"]


async def test_a_halt_ends_the_run(office: Office) -> None:
    session = office.govern()

    def stop() -> str:
        """Halt."""
        session.halt("Enough.")
        return "Stopped."

    office.agent.tools.append(stop)
    with suppress(Halted):
        await office.say([office.call("stop"), office.call("write", text="a")], [])
    assert (office.done, len(office.agent.offered)) == ([], 1)


async def test_extensions_see_native_calls_inside_the_runs_request(office: Office) -> None:
    seen: list[object] = []

    class Watch(Extension):
        @contextmanager
        def during(self, request: Any) -> Iterator[None]:
            yield
            seen.append((request.text, request.outcome))

        async def around(self, call: Any, proceed: Any) -> Any:
            seen.append((result := await proceed(call)).text)
            return result.replace(text="Redacted.")

    office.govern(Watch())
    await office.say([office.call("write", text="a")])
    assert seen == ["Wrote a.", ("Go.", "success")]
    assert "Redacted." in office.agent.results["c1"]


async def test_a_native_tool_can_call_the_session(office: Office) -> None:
    session = office.govern(catalog=[build_tool(office.agent.tools.pop(1))])

    async def tidy() -> str:
        """Tidy up."""
        with anyio.fail_after(20):
            return (await session.call("delete", {"name": "a"})).text

    office.agent.tools.append(tidy)
    await office.say([office.call("tidy")])
    assert office.done == ["-a"]


async def test_a_skill_records_native_calls(office: Office) -> None:
    with TemporaryDirectory() as folder:
        (skill := Path(folder) / "notes").mkdir()
        (skill / "SKILL.md").write_bytes(
            b"---\nname: notes\ndescription: Take notes.\n---\nWrite.\n"
        )
        office.govern(Skills([folder]))
        await office.say(
            [office.call("load_skill", name="notes")], [office.call("write", text="a")]
        )
        steps = [
            (step.tool, step.params) for run in read_log(skill) for step in run.actual_execution
        ]
    assert steps == [("write", {"text": "a"})]


async def test_a_tool_that_appears_during_a_run_is_governed(office: Office) -> None:
    office.agent.late = ("write", "delete")
    office.govern(Permissions(deny=["delete"], ask=["write"], default="allow"))
    call = office.call
    paused = await office.say(
        [call("read", lines=1)], [call("delete", name="a"), call("write", text="b")]
    )
    assert [step.keys() & {"write", "delete"} for step in office.agent.offered] == [
        set(),
        {"write"},
    ]
    assert (paused, office.done) == (["c3"], [])
    assert (await office.decide(), office.done) == ([], ["b"])


async def test_the_tools_of_the_frameworks_mcp_client_are_governed(office: Office) -> None:
    tools = [
        {"name": name, "description": "Use the log.", "inputSchema": {"type": "object"}}
        for name in ("fetch", "erase")
    ]
    with ScriptedMcpServer(tools, {"fetch": "x" * 50_000}) as server:
        office.agent.mcp_server = server.entry
        office.govern(Permissions(deny=["erase"], default="allow"), max_turn_chars=2_000)
        await office.say([office.call("erase")], [office.call("fetch")])
    assert [call.name for call in server.calls] == ["fetch"]
    assert office.agent.offered[0].keys() & {"fetch", "erase"} == {"fetch"}
    assert 1_000 < len(office.agent.results["c2"]) < 2_500
