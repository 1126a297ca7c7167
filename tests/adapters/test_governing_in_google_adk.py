"""What Google ADK runs without a tool's `run_async`, and the tools that only steer its runs."""

import asyncio
import functools

import pytest
from google.adk.agents import BaseAgent, LlmAgent
from google.adk.code_executors import BaseCodeExecutor, BuiltInCodeExecutor
from google.adk.code_executors.code_execution_utils import CodeExecutionResult
from google.adk.models import LlmResponse
from google.adk.tools import AgentTool, FunctionTool, exit_loop, google_search
from google.genai import types

from agentkit import Decision, Permissions, Session
from agentkit.plan import PlanMode
from tests.adapters.test_in_google_adk import PONG, Chat, Model, agent, ping, reply, session

pytestmark = pytest.mark.anyio

DELEGATE = {"worker": {"request": "Work."}}
FINISH = {"finish_task": {"result": "Worked."}}
WORKED = {"result": "Worked."}


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Replies(Model):
    """A turn may also be a whole response, or an exception to raise."""

    async def generate_content_async(self, llm_request, stream=False):
        self.requests.append(llm_request)
        turn = self.turns.pop(0) if self.turns else {}
        if isinstance(turn, Exception):
            raise turn
        yield reply(turn) if isinstance(turn, dict) else turn


def cut_off(calls):
    return reply(calls).model_copy(update={"finish_reason": types.FinishReason.MAX_TOKENS})


def team(turns=(DELEGATE,), work=(FINISH,), tools=(), **options):
    model = Replies(turns=list(work))
    worker = LlmAgent(name="worker", mode="task", model=model, tools=[ping], **options)
    model = Replies(turns=list(turns))
    return LlmAgent(name="boss", model=model, tools=list(tools), sub_agents=[worker]), worker


def told(root):
    """The responses in the agent's last request."""
    parts = [part for content in root.model.requests[-1].contents for part in content.parts]
    return [part.function_response.response for part in parts if part.function_response]


def offered(root):
    tools = root.model.requests[-1].config.tools or ()
    return [each.name for tool in tools for each in tool.function_declarations or ()]


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: session(deny=["worker"]), "not available"),
        (lambda: session(ask=["worker"]), "Nobody can be asked"),
        (lambda: session(ask=["worker"], approve=lambda _: Decision(False, "No.")), "No."),
        (
            lambda: session(
                ask=["worker"], approve=lambda _: Decision(True, None, {"request": ""})
            ),
            "cannot be edited",
        ),
        (lambda: session(PlanMode(start=True)), "plan mode"),
    ],
)
async def test_a_forbidden_task_does_not_start(make, reason):
    started = []
    root, worker = team(before_agent_callback=lambda callback_context: started.append(1))
    chat = Chat(root, ours := make())
    await chat.say()
    assert reason in told(root)[0]["error"]
    await chat.say([types.Part(text="And now?")])
    assert root.model.requests[-1].contents[-1].parts[0].text == "And now?"
    assert (started, worker.model.requests, ours.pending()) == ([], [], [])


async def test_a_cut_off_task_does_not_start_and_can_be_sent_again():
    root, worker = team([cut_off(DELEGATE), DELEGATE])
    await Chat(root, session()).say()
    refused, result = told(root)
    assert "cut off" in refused["error"]
    assert (result, len(worker.model.requests)) == (WORKED, 1)


async def test_a_task_agent_of_any_class_is_refused():
    class Remote(BaseAgent):
        mode: str = "task"
        rerun_on_resume: bool = True

        async def _run_async_impl(self, ctx):
            raise AssertionError("The task started.")
            yield

    root = agent([], DELEGATE, sub_agents=[Remote(name="worker")])
    await Chat(root, session(deny=["worker"])).say()
    assert "not available" in told(root)[0]["error"]


@pytest.mark.parametrize("read", [1, 2])
@pytest.mark.parametrize("deny", [[], ["worker"]])
async def test_a_task_that_the_host_stopped_reading_at_is_judged_in_the_next_run(deny, read):
    root, worker = team(work=[FINISH, FINISH])
    chat = Chat(root, session(deny=deny))
    events = chat.events()
    for _ in range(read):
        await anext(events)
    await events.aclose()
    await chat.say()
    assert bool(worker.model.requests) != bool(deny)


async def test_a_task_whose_model_failed_starts_again_in_the_next_run():
    root, _ = team(work=[ConnectionError(), FINISH])
    chat = Chat(root, session())
    with pytest.raises(ConnectionError):
        await chat.say()
    await chat.say()
    assert told(root) == [WORKED]


async def test_a_task_is_approved_once_however_many_runs_it_lasts(caplog):
    asked = []
    root, _ = team(work=[{}, FINISH])
    chat = Chat(root, session(ask=["worker"], approve=lambda call: asked.append(call) or True))
    await chat.say()
    await chat.say()
    assert (told(root), len(asked)) == ([WORKED], 1)
    assert "the result of the task agent worker" in caplog.text


async def test_a_call_inside_a_task_can_pause():
    root, worker = team(work=[{"ping": {}}, FINISH])
    chat = Chat(root, session(ask=["ping"]))
    await chat.say()
    await chat.answer()
    assert (told(worker), told(root)) == ([PONG], [WORKED])


async def test_a_task_beside_another_call_is_one_call():
    asked = []
    root, _ = team([{**DELEGATE, "ping": {}}], tools=[FunctionTool(ping)])
    chat = Chat(root, session(ask=["worker"], approve=lambda call: asked.append(call) or True))
    await asyncio.wait_for(chat.say(), 4)  # A turn waits 5 seconds for a call that never comes.
    assert (told(root), len(asked)) == ([PONG, WORKED], 1)


async def test_a_task_does_not_overtake_a_call_that_waits():
    root, worker = team([{"ping": {}, **DELEGATE}], tools=[FunctionTool(ping)])
    await Chat(root, session(ask=["ping"])).say()
    assert worker.model.requests == []


async def test_an_allowed_task_gives_the_same_messages():
    async def messages(govern):
        root, worker = team(work=[{"ping": {}}, {}, FINISH])
        chat = Chat(root, session())
        if not govern:
            chat.runner.plugin_manager.plugins.clear()
        await chat.say()
        await chat.say()
        return [each.contents for each in (*root.model.requests, *worker.model.requests)]

    assert await messages(True) == await messages(False)


async def test_a_cut_off_finish_task_does_not_finish():
    root, _ = team(work=[cut_off({"finish_task": {"result": "Wor"}}), FINISH])
    await Chat(root, session()).say()
    assert told(root) == [WORKED]


@pytest.mark.parametrize(
    ("use", "sent"),
    [
        (lambda: PlanMode(start=True), True),
        (lambda: Permissions(allow=["code_executor"], default="ask"), True),
        (lambda: Permissions(allow=["code_executor"], default="deny"), True),
        (lambda: Permissions(deny=["code_executor"], default="allow"), False),
        (lambda: Permissions(deny=["code_execution"], allow=["code_executor"]), False),
        (lambda: Permissions(ask=["code_execution"], default="allow"), False),
    ],
)
async def test_one_name_keeps_geminis_code_executor_and_either_forbids_it(use, sent):
    root = agent([], code_executor=BuiltInCodeExecutor())
    await Chat(root, Session(use=[use()]), {"code_executor": {"read_only": True}}).say()
    tools = root.model.requests[0].config.tools
    assert any(tool.code_execution is not None for tool in tools) == sent


async def test_code_stops_running_once_the_agent_enters_plan_mode():
    class Executor(BaseCodeExecutor):
        def execute_code(self, invocation_context, code_execution_input):
            ran.append(code_execution_input.code)
            return CodeExecutionResult()

    def code(text):
        return LlmResponse(content=types.ModelContent(f"```python\n{text}\n```"))

    ran = []
    model = Replies(turns=[code("first"), {"enter_plan_mode": {}}, code("second")])
    root = LlmAgent(name="coder", model=model, code_executor=Executor())
    await Chat(root, session(PlanMode())).say()
    assert ran == ["first"]


@pytest.mark.parametrize("deny", [[], ["ping"]])
async def test_a_tool_choice_goes_when_every_function_is_hidden(deny):
    choice = types.ToolConfig(function_calling_config=types.FunctionCallingConfig(mode="ANY"))
    root = agent([ping], generate_content_config=types.GenerateContentConfig(tool_config=choice))
    await Chat(root, session(deny=deny)).say()
    assert root.model.requests[0].config.tool_config == (None if deny else choice)
    assert root.generate_content_config.tool_config.function_calling_config.mode == "ANY"


@pytest.mark.parametrize("govern", [True, False])
async def test_an_agent_without_functions_is_given_none(govern):
    root = agent([google_search])
    await Chat(root, session(), govern).say()
    assert offered(root) == []


async def test_adks_exit_loop_is_not_judged():
    root = agent([exit_loop], {"exit_loop": {}})
    assert await Chat(root, session(deny=["*"])).say() == [{"result": None}]


@functools.wraps(exit_loop)
def wrapped_exit_loop(tool_context):
    return "Left."


@pytest.mark.parametrize("tool", [wrapped_exit_loop, AgentTool(agent([], name="exit_loop"))])
async def test_a_hosts_tool_with_the_name_of_a_steering_tool_is_judged(tool):
    root = agent([tool], {"exit_loop": {"request": "Leave."}})
    (response,) = await Chat(root, session(deny=["*"])).say()
    assert "not available" in response["error"]
    assert "exit_loop" not in offered(root)
