"""No argument, call or run gets past the session's rules in silence."""

import asyncio
import logging

import agents
import pydantic_ai
import pytest
from langchain.tools import ToolRuntime
from langchain_core.tools import BaseTool, StructuredTool

from agentkit import Decision, ErrorKind, Permissions, Session, ToolCall, ToolResult
from agentkit.adapters import kit
from agentkit.adapters.openai_agents import SessionRunner
from agentkit.limits import CallLimits
from tests.adapters.drivers import in_langchain, in_openai_agents, in_pydantic_ai
from tests.adapters.drivers.office import office_in

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def inside_a_call(factory, work):
    """Await `work()` in a native tool of a run for the admin."""

    async def invoke(arguments, approved):
        return ToolResult("Done.", value=await work())

    run = await factory.open("admin")
    run.declare([kit.NativeTool("start")])
    requested = kit.RequestedCall(ToolCall("start", {}), invoke=kit.run_here(invoke))
    await run.turn().run([requested])
    return requested.own_result.value


async def test_a_run_that_a_tool_starts_for_another_user_gets_that_users_session():
    factory = kit.RunFactory(lambda user: Session(id=user), govern=True)
    run = await inside_a_call(factory, lambda: factory.open("guest", inherit=False))
    assert run.session.id == "guest"


async def test_a_run_that_starts_after_its_tool_has_ended_inherits_nothing():
    factory, ended = kit.RunFactory(lambda user: Session(id=user), govern=True), asyncio.Event()

    async def later():
        await ended.wait()
        return await factory.open("guest")

    async def start():
        return asyncio.create_task(later())

    task = await inside_a_call(factory, start)
    ended.set()
    assert (await task).session.id == "guest"


@pytest.mark.parametrize("same_adapter", [True, False])
async def test_a_subagents_call_is_refused_instead_of_pausing(same_adapter):
    session = Session(use=[Permissions(allow=["start"], ask=["pay"])])
    outer = kit.RunFactory(session, govern=True)

    async def subagent():
        inner = outer if same_adapter else kit.RunFactory(session.child(), govern=True)
        run = await inner.open(None, inherit=False)
        run.declare([kit.NativeTool("pay")])
        (result,) = await run.turn().run([kit.RequestedCall(ToolCall("pay", {}))])
        return run.session.parent_session, result.error

    assert await inside_a_call(outer, subagent) == (session, ErrorKind.DENIED)


async def test_a_later_globs_access_adds_to_an_earlier_ones(caplog):
    office = office_in(in_pydantic_ai)
    govern = {"write": {"access": {"text": "shell"}}, "*": {"access": {"path": "write"}}}
    office.govern(Permissions(default="allow", deny=["Bash(rm *)"]), govern=govern)
    with caplog.at_level(logging.WARNING):
        await office.say([office.call("write", text="rm x"), office.call("write", text="ls")])
    assert office.done == ["ls"]
    assert "no such tool has: path of *." in caplog.text


@pytest.mark.parametrize("driver", [in_pydantic_ai, in_langchain])
async def test_no_call_starts_after_a_tool_has_crashed_the_run(driver):
    def backup() -> str:
        """Make a backup."""
        raise OSError("The disk is full.")

    office = office_in(driver)
    office.agent.tools.append(backup)
    office.govern()
    with pytest.raises(OSError, match="full"):
        await office.say([office.call("backup"), office.call("delete", name="all")])
    assert office.done == []


async def test_a_tool_that_defers_its_call_has_not_failed():
    def job() -> str:
        office.done.append("job")
        raise pydantic_ai.CallDeferred

    office = office_in(in_pydantic_ai)
    office.agent.tools.append(job)
    office.govern(CallLimits(repeats=1))
    await office.say([office.call("job") for _ in range(3)])
    assert office.done == ["job"] * 3


async def test_langchain_passes_on_no_argument_that_guards_did_not_see():
    def run(cmd="", sudo=False):
        return f"sudo={sudo}"

    schema = {"type": "object", "properties": {"cmd": {"type": "string"}}}
    tool = StructuredTool(name="run", description="Run.", args_schema=schema, func=run)
    office, seen = office_in(in_langchain, tools=[tool]), []
    office.govern(Permissions(ask=["run"]), approve=lambda r: not seen.append(r.call.arguments))
    await office.say([office.call("run", cmd="ls", sudo=True)])
    assert (seen, office.agent.results["c1"]) == ([{"cmd": "ls", "sudo": True}], "sudo=True")


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
async def test_a_langchain_tool_class_gets_its_runtime():
    class Greet(BaseTool):
        name: str = "greet"
        description: str = "Greet."

        def _run(self, word: str, runtime: ToolRuntime):
            return f"{word} {runtime.context['user']}"

    office = office_in(in_langchain, tools=[Greet()])
    office.govern()
    await office.say([office.call("greet", word="Hello")])
    assert office.agent.results["c1"] == "Hello ana"


async def test_an_approvers_edit_passes_pydantic_ais_args_validator():
    def pay(amount: int) -> str:
        office.done.append(amount)
        return "Paid."

    def at_most_ten(ctx, amount):
        if amount > 10:
            raise pydantic_ai.ModelRetry("That is too much.")

    office = office_in(in_pydantic_ai, tools=[pydantic_ai.Tool(pay, args_validator=at_most_ten)])
    office.govern(
        Permissions(ask=["pay"]), approve=lambda r: Decision(True, arguments={"amount": 99})
    )
    await office.say([office.call("pay", amount=1)])
    assert office.done == []
    assert "That is too much." in repr(office.agent.messages)


async def test_invalid_arguments_do_not_crash_the_agents_sdks_approval_rule():
    async def is_large(context, arguments, call_id):
        return arguments["amount"] > 5

    @agents.function_tool(needs_approval=is_large)
    def pay(amount: int) -> str:
        return "Paid."

    office = office_in(in_openai_agents, tools=[pay])
    office.govern()
    assert await office.say([office.call("pay", amount="much")]) == []
    assert "Invalid arguments" in office.agent.results["c1"]


async def test_a_failure_in_the_hosts_own_words_counts_in_the_agents_sdk():
    @agents.function_tool(failure_error_function=lambda context, error: "Sorry.")
    def pay() -> str:
        office.done.append("pay")
        raise OSError("The bank is closed.")

    office = office_in(in_openai_agents, tools=[pay])
    office.govern(CallLimits(repeats=1))
    with pytest.raises(kit.Halted):
        await office.say(*([office.call("pay")] for _ in range(3)))
    assert (office.done, office.agent.results["c1"][:6]) == (["pay"], "Sorry.")


async def test_a_dict_that_only_looks_like_a_file_has_a_budget_in_the_agents_sdk():
    def fetch() -> dict:
        return {"type": "file", "file_id": None, "body": "x" * 50_000}

    office = office_in(in_openai_agents)
    office.agent.tools.append(fetch)
    office.govern(max_turn_chars=1_000)
    await office.say([office.call("fetch")])
    assert len(office.agent.results["c1"]) <= 1_000


async def test_the_agents_sdks_last_agent_follows_a_new_runners_session():
    office = office_in(in_openai_agents)
    office.agent.return_direct = ("write",)
    first = SessionRunner(in_openai_agents.build(office.agent), Session(), govern=True)
    last = (await first.run("Go.")).last_agent
    session = Session(use=[Permissions(default="allow", deny=["delete"])])
    office.agent.script = [[office.call("delete", name="a"), office.call("write", text="b")]]
    result = await SessionRunner(last, session, govern=True).run("Go.")
    assert (office.done, result.final_output) == (["b"], "Wrote b.")
    office.agent.script = [[office.call("write", text="c")]]
    await first.run("Go.", starting_agent=first.agent.clone(instructions="Be kind."))
    assert office.done == ["b", "c"]
