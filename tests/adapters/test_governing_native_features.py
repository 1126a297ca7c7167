"""Each framework's own features keep working when its tools are governed."""

import threading
from typing import Annotated

import agents
import pydantic
import pydantic_ai
import pytest
from google.adk.code_executors import BuiltInCodeExecutor
from langchain.agents.middleware import AgentMiddleware, AgentState
from langchain.tools import InjectedState, ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool as langchain_tool
from langgraph.types import Command
from openai.types.responses import ResponseApplyPatchToolCall, ResponseFunctionShellToolCall
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.toolsets import ExternalToolset, FunctionToolset, WrapperToolset

from agentkit import Extension, Permissions, Verdict
from agentkit.plan import PlanMode
from agentkit.testing._contract_office import Office
from tests.adapters.drivers import in_google_adk, in_langchain, in_openai_agents, in_pydantic_ai
from tests.adapters.drivers.office import office_in

pytestmark = pytest.mark.anyio

HUGE = "x" * 50_000
SMALL = {"*": {"max_result_chars": 1_000}}


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Refuse(Extension):
    """Denies any call that has this text among its arguments."""

    def __init__(self, text):
        self.text = text

    def guard(self, check):
        return Verdict.deny("Not that.") if self.text in str(check.arguments) else None


async def test_pydantic_ais_retries_keep_their_limit():
    def picky(number: int) -> str:
        """Always ask for another try."""
        raise pydantic_ai.ModelRetry(HUGE)

    for number in (1, "no number"):
        office = office_in(in_pydantic_ai)
        office.agent.tools = [picky]
        office.govern(govern=SMALL)
        with pytest.raises(pydantic_ai.UnexpectedModelBehavior, match="max retries count of 1"):
            await office.say(*([office.call("picky", number=number)] for _ in range(5)))
        assert len(office.agent.results["c1"]) < 1_200


async def test_pydantic_ais_metadata_and_files_survive_a_cut():
    image = pydantic_ai.BinaryContent(b"\x89PNG", media_type="image/png")

    def report() -> pydantic_ai.ToolReturn:
        """Report."""
        return pydantic_ai.ToolReturn("Short.", content=[HUGE, image], metadata="for the host")

    office = office_in(in_pydantic_ai)
    office.agent.tools = [report]
    office.govern(govern=SMALL)
    await office.say([office.call("report")])
    *_, returned, extra = office.agent.messages.given[0]
    assert (returned.metadata, [each.data for each in extra.content]) == (
        "for the host",
        [image.data],
    )
    assert len(returned.content) <= 1_000
    assert "for the host" not in returned.content


async def test_pydantic_ais_models_reach_the_tool_and_guards_see_their_json():
    class Order(pydantic.BaseModel):
        item: str

    class Upper(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            args["order"].item = args["order"].item.replace("b", "B")
            return args

    def place(order: Order) -> str:
        """Place an order."""
        return order.item

    office = office_in(in_pydantic_ai, capabilities=[Upper()])
    office.agent.tools = [place]
    office.govern(Refuse("BB"))
    await office.say([office.call("place", item=item) for item in ("a", "b", "bb")])
    assert [office.agent.results[id] for id in ("c1", "c2")] == ["a", "B"]
    assert "Not that." in office.agent.results["c3"]


async def test_pydantic_ais_wrapper_toolsets_are_outside_the_guards():
    class Lower(WrapperToolset):
        async def call_tool(self, name, tool_args, ctx, tool):
            return await super().call_tool(name, {"text": tool_args["text"].lower()}, ctx, tool)

    class Wraps(AbstractCapability):
        def get_wrapper_toolset(self, toolset):
            return Lower(toolset)

    office = office_in(in_pydantic_ai, capabilities=[Wraps()])
    office.govern(Refuse("secret"))
    await office.say([office.call("write", text=text) for text in ("SECRET", "A")])
    assert office.done == ["a"]


async def test_pydantic_ais_toolsets_are_governed_as_they_change():
    later = FunctionToolset()
    external = ExternalToolset([pydantic_ai.ToolDefinition(name="browser")])
    office = office_in(in_pydantic_ai, toolsets=[later.prefixed("my"), external])
    delete = office.agent.tools.pop(1)
    office.govern(PlanMode(start=True))
    await office.say(
        lambda: later.add_function(delete) and [office.call("browser")],
        [office.call("my_delete", name="a")],
    )
    assert ["plan mode" in text for text in office.agent.results.values()] == [True, True]


@pytest.mark.parametrize("sync", [False, True])
async def test_langchains_artifacts_state_and_injected_arguments_survive_a_cut(sync):
    threads = []

    class State(AgentState):
        count: int

    @langchain_tool(response_format="content_and_artifact")
    def fetch(messages: Annotated[list, InjectedState("messages")]):
        """Fetch."""
        threads.append(threading.current_thread().name)
        return HUGE, {"seen": messages[0].text}

    @langchain_tool
    def count(runtime: ToolRuntime) -> Command:
        """Count."""
        message = ToolMessage(HUGE, tool_call_id=runtime.tool_call_id)
        return Command(update={"count": 1, "messages": [message]})

    office = office_in(in_langchain, tools=[fetch, count], state_schema=State, sync=sync)
    office.govern(govern=SMALL)
    await office.say([office.call("fetch", messages=["forged"]), office.call("count")])
    output = office.agent.memory["output"]
    assert (output["count"], output["messages"][2].artifact) == (1, {"seen": "Go."})
    assert [500 < len(text) <= 1_000 for text in office.agent.results.values()] == [True, True]
    assert threads[0].startswith("ThreadPoolExecutor" if sync else "asyncio")


@pytest.mark.parametrize("denied", [True, False])
async def test_a_providers_tool_that_later_langchain_middleware_adds_is_judged(denied):
    class Adds(AgentMiddleware):
        async def awrap_model_call(self, request, handler):
            return await handler(request.override(tools=[*request.tools, {"type": "web_search"}]))

    office = office_in(in_langchain, middleware=[Adds()])
    office.govern(Permissions(deny=["web*"] * denied, default="allow"))
    await office.say()
    assert ("web_search" in office.agent.offered[0]) is not denied


@pytest.mark.parametrize("width", [None, 1, 2])
async def test_the_agents_sdks_guardrails_and_limit_on_concurrency_hold(width):
    @agents.tool_input_guardrail
    def no_b(data):
        if '"b"' in data.context.tool_arguments:
            return agents.ToolGuardrailFunctionOutput.reject_content("Not b.")
        return agents.ToolGuardrailFunctionOutput.allow()

    office = office_in(in_openai_agents)
    write = agents.function_tool(office.agent.tools.pop(0), tool_input_guardrails=[no_b])
    limit = agents.ToolExecutionConfig(max_function_tool_concurrency=width)
    native = {"tools": [write], "run_config": agents.RunConfig(tool_execution=limit)}
    office._run = lambda agent, decisions: in_openai_agents.run(agent, decisions, **native)
    office.govern()
    await office.say([office.call("write", text=text) for text in "abcd"])
    assert (office.done, office.agent.results["c2"]) == (["a", "c", "d"], "Not b.")


async def test_a_refusal_need_not_fit_a_tools_output_schema_in_the_agents_sdk():
    class Total(pydantic.BaseModel):
        total: int

    @agents.function_tool(output_type=Total)
    def add(a: int) -> Total:
        """Add one."""
        return Total(total=a + 1)

    office = office_in(in_openai_agents, tools=[add])
    office.govern(Refuse("13"))
    await office.say([office.call("add", a=1), office.call("add", a=13)])
    assert office.agent.results["c1"] == '{"total":2}'
    assert "Not that." in office.agent.results["c2"]


async def test_the_target_of_a_handoff_object_is_governed_in_the_agents_sdk():
    async def run(agent, decisions):
        desk = in_openai_agents.build(agent).clone(name="desk")
        return await in_openai_agents.run(agent, decisions, handoffs=[agents.handoff(desk)])

    office = Office(run)
    office.govern(Permissions(deny=["write"]))
    turn = [office.call("write", text="a"), office.call("delete", name="b")]
    assert await office.say([office.call("transfer_to_desk")], turn) == ["c2"]
    assert (await office.decide(), office.done) == ([], ["-b"])


async def test_the_agents_sdks_shell_and_patch_tools_follow_the_rules():
    ran = []

    class Editor:
        def create_file(self, operation):
            ran.append(operation.path)

    def shell(id, command):
        action = {"commands": [command]}
        return ResponseFunctionShellToolCall(
            id=id, call_id=id, type="shell_call", status="completed", action=action
        )

    def patch(id, path):
        operation = {"type": "create_file", "path": path, "diff": "+a"}
        return ResponseApplyPatchToolCall(
            id=id, call_id=id, type="apply_patch_call", status="completed", operation=operation
        )

    def execute(request):
        ran.extend(request.data.action.commands)
        return HUGE

    tools = [agents.ShellTool(executor=execute), agents.ApplyPatchTool(editor=Editor())]
    office = office_in(in_openai_agents, tools=tools)
    office.govern(Refuse("secret"), Permissions(allow=["apply_patch"]), govern=SMALL)
    turns = [patch("1", "secret.txt")], [patch("2", "a.txt")], [shell("3", "cat secret")]
    assert await office.say(*turns, [shell("4", "ls")]) == ["4"]
    assert (await office.decide(), ran) == ([], ["a.txt", "ls"])
    assert len(office.agent.results["4"]) < 1_300


async def test_the_tools_of_an_agent_as_a_tool_are_governed_but_cannot_pause_in_adk():
    office = office_in(in_google_adk)
    inner = office.colleague()
    inner.agent.script = [[inner.call("write", text="a"), inner.call("delete", name="b")]]
    office.agent.subagent = inner.agent
    office.govern(Permissions(deny=["write"], ask=["delete"], default="allow"))
    assert (await office.say([office.call("subagent", request="Hi.")]), inner.done) == ([], [])
    assert "Nobody can be asked" in inner.agent.results["c102"]


async def test_a_users_tool_with_the_name_of_one_of_adks_is_governed():
    def exit_loop() -> str:
        """Leave."""
        return "Left."

    office = office_in(in_google_adk)
    office.agent.tools = [exit_loop]
    office.govern(PlanMode(start=True))
    await office.say([office.call("exit_loop")])
    assert "plan mode" in office.agent.results["c1"]


@pytest.mark.parametrize(("planning", "sent"), [(True, False), (False, True)])
async def test_adks_code_executor_is_left_out_in_plan_mode(planning, sent):
    def look(callback_context, llm_request):
        seen.append(any(tool.code_execution is not None for tool in llm_request.config.tools))

    seen = []
    native = {"code_executor": BuiltInCodeExecutor(), "before_model_callback": look}
    office = office_in(in_google_adk, **native)
    office.govern(PlanMode(start=planning), govern={"code_execution": {"read_only": True}})
    await office.say()
    assert seen == [sent]


async def test_an_agent_as_a_tool_can_still_pause_for_its_own_tools_in_the_sdk():
    inner = Office(None)
    inner.agent.needs_approval, inner.agent.script = ("delete",), [[inner.call("delete", name="a")]]
    tool = in_openai_agents.build(inner.agent).clone(name="inner").as_tool("ask", "Ask.")
    office = office_in(in_openai_agents, tools=[tool])
    office.govern()
    assert await office.say([office.call("ask", input="Hi.").replace(id="outer")]) == ["c1"]
    assert (await office.decide(), inner.done) == ([], ["-a"])
    assert office.agent.results["outer"] == "Done."
