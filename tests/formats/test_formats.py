"""The state, caches and records that the first release stored open, and work goes on."""

import json
import os
import shutil

import pytest
from langchain_core.messages import AIMessage, messages_from_dict
from langgraph.types import Command
from platformdirs import user_state_path

from agentkit import AgentKitError, Catalog, Session, ToolCall
from agentkit.config import load_config
from agentkit.mcp import McpServers
from agentkit.messages import decode, encode
from agentkit.results import FileResultStore
from agentkit.search import LocalEmbedder
from agentkit.skills import read_log
from tests.formats import world, write_samples


def load(path):
    return json.loads(path.read_bytes())


@pytest.fixture
def restored(samples):
    return world.open_session(samples, load(samples / "session.json"))


@pytest.mark.anyio
async def test_parked_calls_run_with_the_stored_decision(restored):
    session, _ = restored
    assert session.id == "chat-1"
    assert [tool.name for tool in session.tools()][-2:] == ["look", "book"]
    (request,) = session.pending()
    assert request.call == ToolCall("book", {"day": "Monday"}, "call-Monday")
    assert (request.caller, request.reason) == ("planner", "The permissions ask before book runs.")

    assert [(each.call_id, each.text) for each in await session.resume({request.id: True})] == [
        ("call-Monday", "Booked Monday."),
        ("call-Tuesday", "Booked Wednesday."),
        ("call-Friday", "Room 4 is free on Friday."),
    ]
    assert session.pending() == []


@pytest.mark.anyio
async def test_plan_mode_holds_until_the_stored_plan_is_approved(samples, restored):
    session, mode = restored
    shutil.rmtree(samples / "plans")
    assert (mode.is_active(session), mode.plan(session)) == (True, world.PLAN)
    await session.call("exit_plan_mode")
    request = session.pending()[-1]
    assert request.call.arguments == {"plan": world.PLAN}
    await session.resume({request.id: True})
    assert not mode.is_active(session)


@pytest.mark.parametrize(("later", "edit"), [(3600, "3. Pay.\n"), (-3600, "")])
def test_the_plan_file_is_found_and_a_later_edit_counts(samples, restored, later, edit):
    session, mode = restored
    file = mode.path(session)
    assert file.read_bytes() == world.PLAN.encode()
    file.write_bytes(f"{world.PLAN}3. Pay.\n".encode())
    written = int(load(samples / "session.json")["extensions"]["plan_mode"]["written"]) / 1e9
    os.utime(file, (written + later, written + later))
    assert mode.plan(session) == world.PLAN + edit


@pytest.mark.anyio
async def test_calls_are_recorded_under_the_skill_that_was_loaded(samples, restored):
    session, _ = restored
    with session.request("And on Sunday?"):
        await session.call("look", {"day": "Sunday"})
    (run,) = (run for run in read_log(samples / "skills/rooms") if run.session_id == "chat-1")
    assert [step.params for step in run.actual_execution] == [{"day": "Sunday"}]


@pytest.fixture
def graph(samples):
    """An agent on the stored session, its history, and the decisions on its two calls."""
    sample = load(samples / "langchain.json")
    session, _ = world.open_session(samples, sample["session"])
    agent = world.langchain_agent(session, AIMessage("Done."))
    return agent, messages_from_dict(sample["messages"]), sample["agentkit_decisions"]


def test_a_paused_langchain_history_asks_again_and_resumes(graph):
    agent, history, _ = graph
    (pause,) = agent.invoke({"messages": history}, world.THREAD)["__interrupt__"]
    asked = [each["args"]["day"] for each in pause.value["action_requests"]]
    assert asked == ["Monday", "Tuesday"]
    done = agent.invoke(Command(resume={"decisions": [{"type": "approve"}] * 2}), world.THREAD)
    assert [m.text for m in done["messages"][2:]] == ["Booked Monday.", "Booked Tuesday.", "Done."]


def test_decisions_in_a_langchain_checkpoint_are_carried_out(graph):
    agent, history, decisions = graph
    state = {"messages": history[:2], "agentkit_decisions": decisions, "jump_to": "tools"}
    agent.update_state(world.THREAD, state, as_node="SessionMiddleware.before_model")
    edited, rejected, answer = agent.invoke(None, world.THREAD)["messages"][2:]
    assert (edited.text, answer.text) == ("Booked Friday.", "Done.")
    assert (rejected.status, rejected.text.endswith("One will do.")) == ("error", True)


def test_messages_keep_their_wire_form(samples):
    stored = load(samples / "messages.json")
    assert [decode(each) for each in stored] == world.MESSAGES
    for message, wire in zip(world.MESSAGES, stored, strict=True):
        assert encode(message).items() >= wire.items()


def test_a_result_file_is_read_whole_and_by_the_page(samples):
    results, total = FileResultStore(samples / "results"), len(world.LONG_TEXT)
    assert results.read("chat-1", "r1", 0, total) == (world.LONG_TEXT, total)
    assert results.read("chat-1", "r1", 65_537, 5) == (world.LONG_TEXT[65_537:65_542], total)


def test_a_stored_vector_is_not_computed_again(samples):
    computed = [1.0, 0.0, 0.0, 0.0]
    with world.embedding_model(computed):
        vectors = LocalEmbedder(cache_dir=samples / "vectors")(["Book the 会議室", "Another text"])
    assert vectors == [world.VECTOR, computed]


@pytest.mark.anyio
async def test_cached_mcp_tools_are_offered_without_a_connection_and_can_be_called(samples):
    catalog = Catalog()
    with world.mcp_server(samples) as server:
        async with McpServers(catalog, world.MCP_SERVERS, cache_dir=samples / "mcp"):
            (tool,) = catalog
            assert (tool.name, server.connections) == ("desk__find_room", 0)
            assert tool.description == world.MCP_TOOL["description"]
            assert tool.input_schema == world.MCP_TOOL["inputSchema"]
            session = Session(catalog, approve=lambda request: True)
            assert (await session.call(tool.name, {"seats": 4})).text == "Room 4"


def test_a_trust_record_holds_until_the_project_changes(samples):
    def servers():
        with world.mounted(samples):
            return load_config("host", project=world.ROOT / "project").get("mcpServers")

    assert not servers()
    shutil.copytree(samples / "trust", user_state_path("agentkit", appauthor=False) / "trust")
    assert servers() == {"desk": {"command": "sample-desk"}}
    (samples / "project" / "servers.yaml").write_text("desk:\n  command: other-desk\n")
    assert not servers()


def test_samples_are_never_written_over(samples):
    before = (samples / "session.json").read_bytes()
    with pytest.raises(SystemExit, match="never changes"):
        write_samples.main(samples)
    assert (samples / "session.json").read_bytes() == before


def test_newer_decisions_in_a_langchain_checkpoint_are_refused(graph):
    agent, history, decisions = graph
    newer = decisions | {"version": 2}
    state = {"messages": history[:2], "agentkit_decisions": newer, "jump_to": "tools"}
    agent.update_state(world.THREAD, state, as_node="SessionMiddleware.before_model")
    with pytest.raises(AgentKitError, match="Upgrade agentkit"):
        agent.invoke(None, world.THREAD)
