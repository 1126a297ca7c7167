"""What governing does in each framework, beyond the contract that they all share."""

import asyncio
import copy
import logging
from contextvars import ContextVar

import agents
import pytest
from langchain.agents.middleware import AgentMiddleware

from agentkit import Decision, ErrorKind, Permissions, Session, ToolCall, ToolResult, build_tool
from agentkit.adapters.kit import NativeTool, RequestedCall, RunFactory, run_here
from agentkit.errors import DefinitionError
from agentkit.session import SessionStore
from agentkit.store import open_store
from tests.adapters.drivers import in_google_adk, in_langchain, in_openai_agents, in_pydantic_ai
from tests.adapters.drivers.office import office_in

pytestmark = pytest.mark.anyio

DRIVERS = [in_pydantic_ai, in_openai_agents, in_langchain, in_google_adk]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize(
    ("govern", "told"),
    [
        (["read"], "use True, False"),
        ({"read": True}, "mapping of options"),
        ({"read": {"readonly": True}}, "Did you mean 'read_only'"),
        ({"read": {"defer": "yes"}}, "use a bool"),
        ({"read": {"access": {"path": "file"}}}, "'shell', 'read'"),
    ],
)
def test_a_wrong_option_is_refused_at_once(govern, told):
    with pytest.raises(DefinitionError, match=told):
        RunFactory(Session(), govern=govern)


async def test_options_that_do_nothing_are_not_silent(caplog):
    office = office_in(in_pydantic_ai)
    office.govern(govern={"delte": {"destructive": True}, "w*": {}})
    with caplog.at_level(logging.WARNING):
        await office.say()
    assert caplog.messages == ["These patterns in `govern` match no tool of the agent: delte."]
    office.govern(govern={"write": {"access": {"path": "write"}}})
    with pytest.raises(DefinitionError, match="access names 'path'"):
        await office.say()


@pytest.mark.parametrize("driver", DRIVERS)
async def test_a_name_that_the_session_has_too_is_refused(driver):
    office = office_in(driver)
    office.govern(catalog=[build_tool(office.agent.tools[0])])
    with pytest.raises(Exception, match=r"'write'\. Rename"):
        await office.say()


@pytest.mark.parametrize("driver", DRIVERS)
async def test_native_calls_and_the_sessions_own_keep_one_order(driver):
    office = office_in(driver)
    office.govern(catalog=[build_tool(office.agent.tools.pop(1))])
    call = office.call
    await office.say(
        [
            call("write", text="a", pause=0.05),
            call("delete", name="b"),
            call("nil"),
            call("write", text="c"),
        ]
    )
    assert office.done == ["a", "-b", "c"]
    assert "no tool named 'nil'" in office.agent.results["c3"]


@pytest.mark.parametrize("driver", DRIVERS)
async def test_a_deferred_tool_can_be_called_by_name(driver):
    office = office_in(driver)
    office.govern(govern={"write": {"defer": True}})
    await office.say([office.call("write", text="a")], [office.call("write", text="b")])
    assert office.done == (["b"] if driver is in_openai_agents else ["a", "b"])


def forcing(driver, *names):
    """The framework's own way to make the model call one of these tools."""
    if driver is in_openai_agents:
        return {"model_settings": agents.ModelSettings(tool_choice=names[0])}
    if driver is in_google_adk:
        choice = {"mode": "ANY", "allowed_function_names": names}
        return {"generate_content_config": {"tool_config": {"function_calling_config": choice}}}

    class Force(AgentMiddleware):
        async def awrap_model_call(self, request, handler):
            choice = {"type": "function", "function": {"name": names[0]}}
            return await handler(request.override(tool_choice=choice))

    return {"middleware": [Force()]}


@pytest.mark.parametrize("driver", [in_openai_agents, in_langchain, in_google_adk])
async def test_a_forced_tool_is_loaded_or_the_error_says_that_it_is_hidden(driver):
    office = office_in(driver, **forcing(driver, "write"))
    office.govern(govern={"*": {"defer": True}})
    await office.say()
    assert set(office.agent.offered[0]) == {"write", "tool_search", "read_result"}
    office.govern(Permissions(deny=["write"]))
    with pytest.raises(Exception, match="forces write, which the session hides"):
        await office.say()


@pytest.mark.parametrize("driver", [in_openai_agents, in_langchain, in_google_adk])
async def test_a_forced_tool_of_the_session_is_loaded_too(driver):
    office = office_in(driver, **forcing(driver, "write"))
    office.govern(catalog=[build_tool(office.agent.tools.pop(0), defer=True)])
    await office.say()
    assert "write" in office.agent.offered[0]


async def test_a_required_call_with_every_tool_hidden_is_a_clear_error():
    office = office_in(in_openai_agents, **forcing(in_openai_agents, "required"))
    office.govern(Permissions(deny=["*"]))
    with pytest.raises(DefinitionError, match="requires a call, but the session hides every tool"):
        await office.say()


@pytest.mark.parametrize("driver", DRIVERS)
async def test_an_agent_without_functions_is_not_offered_read_result(driver):
    office = office_in(driver)
    office.agent.tools.clear()
    office.govern()
    await office.say([office.call("nil")])
    assert [*map(set, office.agent.offered)] == [set(), set()]
    assert "no tool named 'nil'" in office.agent.results["c1"]


async def test_a_built_in_name_is_refused_with_the_way_out():
    run = await RunFactory(Session(), govern=True).open(None)
    with pytest.raises(DefinitionError, match="Rename the agent's, since every session reserves"):
        run.declare([NativeTool("tool_search")])


@pytest.mark.parametrize(
    ("options", "hosted", "denied", "left"),
    [
        ({"defer_loading": True}, agents.ToolSearchTool, "read_result", {"look", "tool_search"}),
        ({"defer_loading": True}, agents.ToolSearchTool, "look", set()),
        ({"allowed_callers": ["programmatic"]}, agents.ProgrammaticToolCallingTool, "look", set()),
        ({"allowed_callers": ["programmatic"]}, agents.ProgrammaticToolCallingTool, "prog*", set()),
        (
            {"allowed_callers": ["direct", "programmatic"]},
            agents.ProgrammaticToolCallingTool,
            "prog*",
            {"look"},
        ),
    ],
)
async def test_a_tool_is_left_out_with_the_one_that_it_needs(options, hosted, denied, left):
    def look() -> str:
        """Look."""

    office = office_in(in_openai_agents, tools=[agents.function_tool(look, **options), hosted()])
    office.agent.tools.clear()
    office.govern(Permissions(default="allow", deny=[denied]))
    await office.say()
    assert set(office.agent.offered[0]) - {"read_result"} == left


async def test_a_framework_may_change_the_definitions_that_it_is_given():
    run = await RunFactory(Session()).open(None)
    run.definitions()[0]["parameters"]["properties"].clear()
    assert "id" in run.definitions()[0]["parameters"]["properties"]


async def test_adks_choice_among_tools_loses_only_the_hidden_ones():
    def look(callback_context, llm_request):
        seen.append(llm_request.config.tool_config.function_calling_config.allowed_function_names)

    seen = []
    forced = forcing(in_google_adk, "write", "read")
    office = office_in(in_google_adk, before_model_callback=look, **forced)
    office.govern(Permissions(deny=["write"]))
    await office.say()
    assert seen == [["read"]]


@pytest.mark.parametrize("driver", [in_pydantic_ai, in_langchain, in_google_adk])
async def test_an_exception_in_a_native_tool_ends_the_run_as_before(driver):
    def crash() -> str:
        """Never work."""
        raise OSError("The disk is full.")

    office = office_in(driver)
    office.agent.tools = [crash]
    office.govern()
    with pytest.raises(OSError, match="disk is full"):
        await office.say([office.call("crash")])


@pytest.mark.parametrize("driver", DRIVERS)
async def test_a_cancelled_run_starts_no_later_call_and_frees_the_session(driver):
    started = asyncio.Event()

    async def hang() -> str:
        """Never end."""
        started.set()
        await asyncio.Event().wait()

    office = office_in(driver)
    office.agent.tools.append(hang)
    session = office.govern(govern={"hang": {"interrupt": "cancel"}})
    task = asyncio.create_task(office.say([office.call("hang"), office.call("write", text="a")]))
    await started.wait()
    task.cancel()
    await asyncio.wait([task])
    await office.say([office.call("write", text="b")])
    assert (office.done, session.current_request) == (["b"], None)


@pytest.mark.parametrize("driver", DRIVERS)
async def test_rules_on_commands_judge_a_native_tools_argument(driver):
    office = office_in(driver)
    rules = Permissions(allow=["Bash(git *)"], deny=["Bash(rm *)"])
    office.govern(rules, govern={"write": {"access": {"text": "shell"}}})
    turn = [office.call("write", text=line) for line in ("git log", "git log && rm a", "ls")]
    assert (await office.say(turn), office.done) == (["c3"], ["git log"])
    assert await office.decide(c3=Decision(True, remember="session")) == []
    assert await office.say([office.call("write", text="ls")]) == []
    assert office.done == ["git log", "ls", "ls"]


@pytest.mark.parametrize("driver", [in_pydantic_ai, in_openai_agents, in_google_adk])
async def test_the_sessions_approver_answers_for_the_frameworks_need_too(driver):
    asked = []
    office = office_in(driver)
    office.agent.needs_approval = ("delete",)
    office.govern(Permissions(), approve=lambda request: asked.append(request) is None)
    assert await office.say([office.call("delete", name="a")]) == []
    assert (office.done, len(asked)) == (["-a"], 1)


@pytest.mark.parametrize("driver", DRIVERS)
async def test_a_repaired_call_can_wait_for_approval(driver):
    office = office_in(driver)
    office.govern(Permissions(ask=["read"]))
    await office.say([office.call("read", lines="2")])
    assert await office.decide() == []
    assert office.agent.results["c1"] == "line 0\nline 1\n"


@pytest.mark.parametrize("driver", DRIVERS)
async def test_a_call_that_waited_outside_the_store_runs_once_with_one(driver, tmp_path):
    office = office_in(driver)
    session = office.govern(Permissions(default="ask"))
    assert await office.say([office.call("write", text="a")]) == ["c1"]
    state, history = session.state(), office.agent.memory
    with open_store(tmp_path / "sessions.db") as database:

        async def approve():
            office.govern(Permissions(default="ask"), state=state)
            office.agent.options["save"] = SessionStore(database)
            office.agent.memory = copy.deepcopy(history)
            await office.decide()

        await approve()
        with pytest.raises(Exception, match="not waiting in the store"):
            await approve()
    assert office.done == ["a"]


async def test_a_native_tool_sees_its_own_calls_variables_and_its_cancellation():
    name, seen = ContextVar("name"), []

    async def tool(arguments, approved):
        try:
            await asyncio.sleep(arguments["seconds"])
        finally:
            seen.append(name.get())
            name.set("changed")
        return ToolResult("Done.")

    run = await RunFactory(Session(), govern=True).open(None)
    run.declare([NativeTool("wait", options={"timeout": 0.2})])
    calls = []
    for id, seconds in (("c1", 0), ("c2", 60)):
        name.set(id)
        calls.append(
            RequestedCall(ToolCall("wait", {"seconds": seconds}, id), invoke=run_here(tool))
        )
    name.set("outside")
    results = await run.turn().run(calls)
    assert [result.error for result in results] == [None, ErrorKind.TIMEOUT]
    assert (seen, name.get()) == (["c1", "c2"], "outside")
