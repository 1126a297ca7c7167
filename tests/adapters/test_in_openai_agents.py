"""How the adapter lives with the hooks and pauses that the OpenAI Agents SDK has itself."""

import asyncio

import agents
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call

from agentkit import build_tool
from agentkit.adapters.openai_agents import SessionRunner
from agentkit.errors import DefinitionError
from tests.adapters.frameworks import OpenAiAgents
from tests.adapters.world import delete, write

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def kind():
    return OpenAiAgents


async def test_a_call_that_the_agents_sdk_skips_as_repeated_does_not_run(session, world):
    first, second = (function_call(*write(text), call_id=text) for text in "ab")
    model = ScriptedModel([[first], [first, second], [assistant_message("Done.")]])
    await SessionRunner(agents.Agent("editor", model=model), session).run("Go.")
    assert world.done == ["a", "b"]


async def test_a_call_repeated_after_a_pause_in_the_agents_sdk_does_not_run(session, world):
    first, second = (function_call(*write(text), call_id=text) for text in "ab")
    pausing = function_call(*delete("x"), call_id="x")
    model = ScriptedModel([[first], [pausing], [first, second], [assistant_message("Done.")]])
    runner = SessionRunner(agents.Agent("editor", model=model), session)
    state = (await runner.run("Go.")).to_state()
    state.approve(*state.get_interruptions())
    await runner.run(state)
    assert world.done == ["a", "-x", "b"]


async def test_always_approve_holds_for_the_agents_sdks_later_calls(session, world):
    host = OpenAiAgents(session)
    await host.say("Go.", [delete("a")])
    assert await host.decide({"c1": ...}, [write("b"), delete("c"), write("d"), delete("e")]) == []
    assert world.done == ["-a", "b", "-c", "d", "-e"]


async def test_the_agents_sdk_can_decide_one_request_at_a_time(session, world):
    host = OpenAiAgents(session)
    await host.say("Go.", [delete("a"), delete("b")])
    assert await host.decide({"c2": None}) == ["c2"]
    assert await host.decide({}) == []
    assert world.done == ["-a", "-b"]


async def test_a_call_approved_ahead_of_its_turn_in_the_agents_sdk_does_not_run(session, world):
    host = OpenAiAgents(session)
    await host.say("Go.", [delete("a"), write("b")])
    assert await host.decide({"c1": None}) == ["c1"]
    await host.decide({})
    assert world.done == ["-a"]
    assert "call it again" in host.seen["c2"].text


@pytest.mark.parametrize("call", [("delete", ""), ("wipe", {})])
async def test_a_call_for_which_the_agents_sdk_cannot_pause_is_asked_for_again(
    session, world, call
):
    world.catalog.add(world.catalog.get("delete").replace(name="wipe", defer=True))
    host = OpenAiAgents(session)
    assert await host.say("Go.", [call], [(call[0], {})]) == ["c2"]
    assert "call it again" in host.seen["c1"].text
    assert world.done == []
    await host.decide({})
    assert world.done == ["-all"]


async def test_a_handoff_reaches_the_session_and_the_agents_own_hooks_still_run(session, world):
    heard = []

    class Hooks(agents.AgentHooks):
        async def on_llm_end(self, context, agent, response):
            heard.append("reply")

        async def on_tool_end(self, context, agent, tool, result):
            heard.append(result)

    model = ScriptedModel(
        [
            [function_call("transfer_to_editor", {}, call_id="1")],
            [function_call(*delete("a"), call_id="2")],
            [function_call("transfer_to_desk", {}, call_id="3")],
            [assistant_message("Done.")],
        ]
    )
    desk = agents.Agent("desk", model=model)
    runner = SessionRunner(
        agents.Agent("editor", model=model, hooks=Hooks(), handoffs=[desk]), session
    )
    desk.handoffs.append(runner.agent)
    state = (await runner.run("Go.", starting_agent=desk)).to_state()
    state.approve(*state.get_interruptions())
    assert (await runner.run(state, starting_agent=desk)).last_agent is desk
    assert heard == ["reply", "Deleted a.", "reply"]
    assert [call_id for call_id, _ in world.watch.results] == ["2", "2"]
    with pytest.raises(DefinitionError, match="SessionRunner"):
        await agents.Runner.run(runner.agent, "Go.")


async def test_a_rejection_reaches_the_session_though_another_agent_goes_on(session):
    turn = [function_call(*delete("a"), call_id="1"), function_call("leave", {}, call_id="2")]
    model = ScriptedModel([turn, [assistant_message("Done.")]])
    desk = agents.handoff(agents.Agent("desk", model=model), tool_name_override="leave")
    runner = SessionRunner(agents.Agent("editor", model=model, handoffs=[desk]), session)
    state = (await runner.run("Go.")).to_state()
    state.reject(*state.get_interruptions())
    await runner.run(state)
    assert session.pending() == []


async def test_a_stream_that_runs_out_of_turns_has_failed(session, world):
    model = ScriptedModel([[function_call(*write("a"), call_id="1")]])
    runner = SessionRunner(agents.Agent("editor", model=model), session)
    with pytest.raises(agents.MaxTurnsExceeded):
        _ = [event async for event in runner.run_streamed("Go.", max_turns=1).stream_events()]
    assert world.watch.requests == [("Go.", "failed")]


async def test_a_handoff_with_the_name_of_a_sessions_tool_is_refused(session):
    model = ScriptedModel([])
    desk = agents.handoff(agents.Agent("desk", model=model), tool_name_override="write")
    with pytest.raises(DefinitionError, match="'write'"):
        await SessionRunner(agents.Agent("editor", model=model, handoffs=[desk]), session).run("Go")


@pytest.mark.parametrize(("mode", "done"), [("immediate", ["slow"]), ("after_turn", ["slow", "a"])])
async def test_a_cancelled_stream_ends_after_its_block_tool_and_is_no_success(
    session, world, mode, done
):
    @build_tool
    async def slow() -> None:
        result.cancel(mode)
        await asyncio.sleep(0.5)
        world.done.append("slow")

    world.catalog.add(slow)
    turn = [function_call("slow", {}, call_id="1"), function_call(*write("a"), call_id="2")]
    result = SessionRunner(
        agents.Agent("editor", model=ScriptedModel([turn])), session
    ).run_streamed("Go.")
    async for _ in result.stream_events():
        pass
    assert (world.done, world.watch.requests) == (done, [("Go.", "unknown")])
