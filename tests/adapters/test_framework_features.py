"""How each adapter lives with its framework's own hooks, and the framework's own ways to pause."""

import asyncio
import copy
import pickle

import agents
import pydantic
import pydantic_ai
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    ModelRetryMiddleware,
)
from langchain.agents.middleware import wrap_tool_call as middleware_around_calls
from langchain_core.load import dumps
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool as langchain_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic_ai.capabilities import AbstractCapability, HandleDeferredToolCalls
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.tool_manager import ToolManager

from agentkit import Session, build_tool
from agentkit.adapters.langchain import SessionMiddleware
from agentkit.adapters.openai_agents import SessionRunner
from agentkit.adapters.pydantic_ai import SessionCapability
from agentkit.errors import ApprovalError, DefinitionError
from tests.adapters.frameworks import ChatModel, LangChain, OpenAiAgents, PydanticAi
from tests.adapters.world import World, delete, write

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def world():
    return World()


@pytest.fixture
def session(world):
    return Session(world.catalog, max_turn_chars=10_000)


class Gate(AbstractCapability):
    async def before_tool_execute(self, ctx, *, call, tool_def, args):
        if args.get("text") == "never":
            raise pydantic_ai.ToolFailed("Stopped.")
        if args.get("text") == "ask" and not ctx.tool_call_approved:
            raise pydantic_ai.ApprovalRequired
        return args | {"text": "new"} if args.get("text") == "old" else args


async def test_pydantic_ais_hooks_can_stop_change_and_hold_a_call(session, world):
    host = PydanticAi(session, extra=[Gate()])
    assert await host.say("Go.", [*map(write, ["a", "never", "old", "ask"])]) == ["c4"]
    assert world.done == ["a", "new"]
    await host.decide({})
    assert world.done == ["a", "new", "ask"]


async def test_a_call_in_a_slow_hook_keeps_its_place(session, world, monkeypatch):
    monkeypatch.setattr("agentkit.adapters._gather._FOR_EARLIER", 0.01)

    class Slow(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            await asyncio.sleep(0.2 if args["text"] == "a" else 0)
            return args

    await PydanticAi(session, extra=[Slow()]).say("Go.", [write("a"), write("b")])
    assert world.done == ["a", "b"]


@pytest.mark.parametrize("kind", [PydanticAi, OpenAiAgents, LangChain])
async def test_a_provider_may_use_a_calls_id_again_in_a_later_run(session, world, kind):
    host = kind(session)
    await host.say("Go.", [write("a")])
    host.count = 0
    assert await host.say("More.", [delete("b")]) == ["c1"]
    await host.decide({})
    assert world.done == ["a", "-b"]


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


async def answer_amid(session, before, after):
    """Pydantic AI runs the calls on either side of an output tool's as two parts."""
    calls = [before, ("final_result", {"response": 1}), after]
    reply = pydantic_ai.ModelResponse([pydantic_ai.ToolCallPart(*call) for call in calls])
    agent = pydantic_ai.Agent(
        FunctionModel(lambda messages, info: reply),
        output_type=[int, pydantic_ai.DeferredToolRequests],
        end_strategy="graceful",
        capabilities=[SessionCapability(session)],
    )
    result = await agent.run("Go.")
    assert result.output == 1
    return [part.content for part in result.all_messages()[-1].parts if part.tool_name == "read"]


async def test_the_parts_of_a_turn_in_pydantic_ai_share_its_budget(session):
    texts = await answer_amid(session, *[("read", {"size": 9_000})] * 2)
    assert 8_000 < sum(map(len, texts)) <= 10_000


async def test_a_later_part_waits_in_pydantic_ai_and_the_answer_rejects_both(session, world):
    await answer_amid(session, delete("a"), write("b"))
    assert (world.done, session.state()["pending"]) == ([], [])


async def test_pydantic_ais_sequential_mode_keeps_the_budget_and_the_pause(session, world):
    host = PydanticAi(session)
    with ToolManager.parallel_execution_mode("sequential"):
        await host.say("Go.", [("read", {"size": 9_000})] * 4, [delete("a"), write("b")])
        assert sum(len(seen.text) for seen in host.seen.values()) <= 10_000
        assert world.done == []
        await host.decide({})
    assert world.done == ["-a", "b"]


async def test_pydantic_ais_requests_say_which_calls_only_wait(session):
    host = PydanticAi(session)
    await host.say("Go.", [delete("a"), write("b")])
    asks, waits = host.output.metadata["c1"], host.output.metadata["c2"]
    (request,) = session.pending()
    assert asks == {"reason": request.reason, "arguments": {"name": "a"}, "needs_approval": True}
    assert (waits["reason"], waits["needs_approval"]) == ("It waits for an earlier call.", False)


async def test_pydantic_ai_can_decide_inside_the_run(session, world):
    def decide(ctx, requests):
        return requests.build_results(approvals={"c2": False}, approve_all=True)

    host = PydanticAi(session, extra=[HandleDeferredToolCalls(decide)])
    assert await host.say("Go.", [delete("a"), delete("b"), write("c")]) == []
    assert world.done == ["-a", "c"]
    assert session.pending() == []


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


@pytest.mark.parametrize("mode", ["async", "sync"])
@pytest.mark.parametrize("outside", [True, False])
async def test_langchains_own_review_holds_for_the_sessions_tools(session, world, mode, outside):
    review = HumanInTheLoopMiddleware({"write": True})
    host = LangChain(session, mode=mode, extra=[review, ...] if outside else [..., review])
    assert await host.say("Go.", [write("a"), write("b"), write("c")]) == ["c1", "c2", "c3"]
    await host.decide({"c1": "No.", "c2": {"text": "z"}})
    assert world.done == ["z", "c"]


@pytest.mark.parametrize("outside", [True, False])
@pytest.mark.parametrize("texts", [["never", "a"], ["a", "never"]])
async def test_langchains_middleware_can_stop_a_call(session, world, outside, texts, monkeypatch):
    monkeypatch.setattr("agentkit.adapters._gather._FOR_EARLIER", 0.1)

    @middleware_around_calls
    async def gate(request, handler):
        if request.tool_call["args"]["text"] == "never":
            return ToolMessage("Stopped.", tool_call_id=request.tool_call["id"])
        return await handler(request)

    host = LangChain(session, extra=[gate, ...] if outside else [..., gate])
    await host.say("Go.", [*map(write, texts)])
    assert world.done == ["a"]


async def test_nothing_runs_twice_when_a_langchain_tool_interrupts(session, world):
    def confirm() -> str:
        """Ask the user."""
        return interrupt({"action_requests": []})

    host = LangChain(session, own=[confirm])
    await host.say("Go.", [write("a"), ("confirm", {}), write("b")])
    await host.agent.ainvoke(Command(resume="Yes."), host.config)
    assert world.done == ["a", "b"]
    assert host.seen["c2"].text == "Yes."


async def test_langchain_pauses_though_another_tool_ends_the_run(session, world):
    @langchain_tool(return_direct=True)
    def finish() -> str:
        """End the run."""
        return "The end."

    host = LangChain(session, own=[finish])
    assert await host.say("Go.", [delete("a"), ("finish", {})]) == ["c1"]
    await host.decide({})
    assert world.done == ["-a"]


@pytest.mark.parametrize(
    ("decisions", "told"),
    [
        ([], "one decision for each"),
        ([{"type": "respond", "message": "Hi."}], "approve, edit, reject"),
        ([{"type": "edit", "edited_action": {"name": "write", "args": {}}}], "not the tool"),
    ],
)
async def test_a_wrong_answer_to_langchain_can_be_given_again(session, world, decisions, told):
    host = LangChain(session)
    await host.say("Go.", [delete("a")])
    with pytest.raises(pydantic.ValidationError, match=told):
        await host.agent.ainvoke(Command(resume={"decisions": decisions}), host.config)
    await host.decide({})
    assert world.done == ["-a"]


async def test_a_new_message_in_langchain_rejects_what_was_waiting(session, world):
    host = LangChain(session)
    await host.say("Go.", [delete("a"), write("b")])
    assert await host.say("Never mind.", [write("c")]) == []
    assert world.done == ["c"]
    assert session.state()["pending"] == []


async def test_langchains_retry_of_the_model_goes_on_in_a_request(session, world):
    host = LangChain(session, extra=[ModelRetryMiddleware(initial_delay=0, jitter=False)])
    await host.say("Go.", OSError("The model is down."), [write("a")])
    assert world.watch.requests[-1] == ("Go.", "success")


@pytest.mark.parametrize("mode", ["async", "sync"])
async def test_a_run_that_langchains_own_tool_ends_has_failed(session, world, mode):
    def crash() -> str:
        """Never work."""
        raise OSError("The disk is full.")

    with pytest.raises(OSError, match="full"):
        await LangChain(session, mode=mode, own=[crash]).say("Go.", [("crash", {})])
    assert world.watch.requests == [("Go.", "failed")]


async def test_a_run_that_other_middleware_ends_leaves_nothing_waiting(session, world):
    host = LangChain(session, extra=[ModelCallLimitMiddleware(run_limit=1)])
    assert await host.say("Go.", [delete("a")]) == []
    assert (world.done, session.pending()) == ([], [])


THREAD = {"configurable": {"thread_id": "1"}}


def two_deletes(*ids):
    calls = [
        {"name": "delete", "args": {"name": n}, "id": i} for n, i in zip("ab", ids, strict=True)
    ]
    return AIMessage("", tool_calls=calls)


def langchain_agent(session, reply, **options):
    replies = [reply, AIMessage("Done.")]
    model = ChatModel(respond=lambda messages, tools: replies.pop(0))
    return create_agent(model, middleware=[SessionMiddleware(session)], **options)


async def approve_only_the_second(graph):
    (pause,) = (await graph.ainvoke({"messages": ["Go."]}, THREAD))["__interrupt__"]
    assert [each["args"]["name"] for each in pause.value["action_requests"]] == ["a", "b"]
    await graph.ainvoke(
        Command(resume={"decisions": [{"type": "reject"}, {"type": "approve"}]}), THREAD
    )


@pytest.mark.parametrize("id", ["same", "", None])
async def test_calls_without_ids_of_their_own_are_decided_one_by_one(session, world, id):
    agent = langchain_agent(session, two_deletes(id, id), checkpointer=InMemorySaver())
    await approve_only_the_second(agent)
    assert world.done == ["-b"]


async def test_a_history_with_one_id_for_two_waiting_calls_is_refused(session, world):
    agent = langchain_agent(
        session, two_deletes("1", "2"), checkpointer=InMemorySaver(), interrupt_before=["tools"]
    )
    reply = (await agent.ainvoke({"messages": ["Go."]}, THREAD))["messages"][-1]
    edited = two_deletes("1", "1").model_copy(update={"id": reply.id})
    await agent.aupdate_state(THREAD, {"messages": [edited]})
    with pytest.raises(ApprovalError, match="one id"):
        await agent.ainvoke(None, THREAD)
    assert world.done == []


async def test_the_agent_can_be_a_node_of_a_larger_graph(session, world):
    graph = StateGraph(MessagesState).add_edge(START, "editor")
    graph.add_node("editor", langchain_agent(session, two_deletes("1", "2")))
    await approve_only_the_second(graph.compile(checkpointer=InMemorySaver()))
    assert world.done == ["-b"]


async def test_langchains_streams_and_state_stay_plain_data(session):
    host = LangChain(session, mode="stream")
    await host.say("Go.", [write("a")])
    state = await host.agent.aget_state(host.config)
    assert "not_implemented" not in dumps([host.events, state.values])
    assert pickle.loads(pickle.dumps(state.values)) == copy.deepcopy(state.values)
    updates = [event for mode, event in host.events if mode == "updates"]
    assert [each["tools"]["messages"][0].text for each in updates if "tools" in each] == [
        "Wrote a."
    ]
