"""The calls that Google ADK makes without a model step: workflow nodes and replays."""

import asyncio
from contextlib import aclosing

import pytest
from google.adk.apps import App, ResumabilityConfig
from google.adk.events import RequestInput
from google.adk.runners import InMemoryRunner
from google.adk.tools import FunctionTool
from google.adk.workflow import START, Workflow
from google.genai import types
from pydantic import BaseModel

from agentkit import Permissions, Session
from agentkit.adapters.google_adk import SessionPlugin
from agentkit.plan import PlanMode
from tests.adapters.test_in_google_adk import Chat, agent, session

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Resumable(Chat):
    def __init__(self, root, session, govern=True):
        plugins = [SessionPlugin(session, govern=govern)] if session else []
        config = ResumabilityConfig(is_resumable=True)
        app = App(name="office", root_agent=root, plugins=plugins, resumability_config=config)
        self.runner = InMemoryRunner(app=app)
        self.runner.auto_create_session = True

    async def resume(self, invocation_id):
        run = self.runner.run_async(user_id="ana", session_id="1", invocation_id=invocation_id)
        return [each.response async for event in run for each in event.get_function_responses()]


@pytest.mark.parametrize(("deny", "told"), [([], "read_result"), (["write"], "not available")])
async def test_a_replayed_call_goes_through_the_session(deny, told):
    resumed = asyncio.Event()
    runs = []

    async def write() -> str:
        runs.append(1)
        await resumed.wait()
        return "line\n" * 100_000

    sessions = [session(), session(deny=deny)]
    chat = Resumable(agent([write], {"write": {}}), lambda _: sessions.pop(0))
    async with aclosing(chat.events()) as events:
        call = await anext(event async for event in events if event.get_function_calls())
    runs.clear()
    resumed.set()
    (response,) = await chat.resume(call.invocation_id)
    assert told in str(response)
    assert len(str(response)) < 100_000
    assert len(runs) == 1 - len(deny)


class Order(BaseModel):
    item: str


def shop():
    def ask(node_input: Order):
        yield RequestInput(interrupt_id="count", message="How many?")

    def buy(node_input):
        return f"Bought {node_input}."

    flow = Workflow(name="shop", input_schema=Order, edges=[(START, ask, buy)])
    return agent([flow], {"shop": {"item": "tea"}})


async def answer_count(chat):
    answer = types.FunctionResponse(id="count", name="adk_request_input", response={"result": 3})
    return await chat.say([types.Part(function_response=answer)])


async def test_a_workflow_that_is_a_tool_can_wait_for_input():
    told = []
    for ours in (None, session()):
        chat = Resumable(shop(), ours)
        told.append([await chat.say(), await answer_count(chat)])
    assert told[0] == told[1] == [[], [{"result": "Bought 3."}]]


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: session(), None),
        (lambda: session(deny=["Bash(rm *)"]), None),
        (lambda: session(deny=["Bash(ls *)"]), "Bash(ls *)"),
        (lambda: Session(use=[Permissions(deny=["*"])]), "has not run"),
        (lambda: session(ask=["run"]), "nobody can be asked"),
        (lambda: session(PlanMode(start=True)), "lan mode"),
    ],
)
async def test_a_tool_that_is_a_node_is_judged(make, reason, caplog):
    ran = []

    def run(cmd: str) -> str:
        ran.append(cmd)
        return "Ran."

    flow = Workflow(name="flow", edges=[(START, FunctionTool(run))])
    chat = Chat(flow, make(), govern={"run": {"access": {"cmd": "shell"}}})
    outputs = [event.output async for event in chat.events([types.Part(text="ls docs")])]
    if reason is None:
        assert (ran, outputs[-1]) == (["ls docs"], "Ran.")
        assert "the result of the workflow node run" in caplog.text
    else:
        assert not ran
        assert reason in outputs[-1]["error"]
