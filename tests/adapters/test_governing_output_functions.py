"""Pydantic AI's output functions follow the session's rules."""

import json
from contextlib import suppress

import pydantic
import pydantic_ai
import pytest
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.models.test import TestModel

from agentkit import Permissions, Session
from agentkit.adapters.pydantic_ai import SessionCapability
from agentkit.plan import PlanMode
from agentkit.tools import Observer

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Events(Observer):
    def __init__(self):
        self.seen = []

    def observe(self, event):
        self.seen.append(event)


@pytest.fixture
def ran():
    return []


@pytest.fixture
def run_sql(ran):
    def run_sql(query: str) -> str:
        ran.append(query)
        return "x" * 200_000

    return run_sql


def agent_with(output_type, *use, govern=True, model=None, **options):
    capability = SessionCapability(Session(use=use, **options), govern=govern)
    model = model or TestModel(call_tools=[])
    return pydantic_ai.Agent(model, output_type=output_type, capabilities=[capability])


@pytest.mark.parametrize("wrap", [lambda function: function, pydantic_ai.TextOutput])
@pytest.mark.parametrize(
    "rule", [Permissions(deny=["*"]), Permissions(ask=["run_sql"]), PlanMode(start=True)]
)
async def test_a_refused_function_does_not_run(run_sql, ran, wrap, rule, caplog):
    with pytest.raises(pydantic_ai.UnexpectedModelBehavior):
        await agent_with(wrap(run_sql), rule).run("Go.")
    assert ran == []
    assert "The output function run_sql was refused." in caplog.text


async def test_an_allowed_function_gives_its_whole_answer(run_sql):
    read_only = {"run_sql": {"read_only": True}}
    for agent in [
        agent_with(run_sql, Permissions(allow=["run_sql"])),
        agent_with(run_sql, Permissions(ask=["run_sql"]), approve=lambda request: True),
        agent_with(run_sql, PlanMode(start=True), govern=read_only),
        agent_with(run_sql, Permissions(deny=["*"]), govern=False),
    ]:
        assert len((await agent.run("Go.")).output) == 200_000


async def test_guards_see_the_arguments_by_their_names(run_sql):
    class Order(pydantic.BaseModel):
        item: str

    def place(order: Order): ...
    def pay(amount: int, currency: str = "EUR"): ...
    def count(words: dict[str, int]): ...
    def stop(): ...

    events = Events()
    for function in (run_sql, place, pay, count, stop):
        await agent_with(function, events).run("Go.")
    assert [event.arguments for event in events.seen] == [
        {"query": "a"},
        {"item": "a"},
        {"amount": 0},
        {"words": {"additionalProperty": 0}},
        {},
    ]


def replying(*parts, **options):
    return FunctionModel(lambda messages, info: pydantic_ai.ModelResponse(list(parts), **options))


@pytest.mark.parametrize(
    "fence", ["{}", "```json\n{}\n```", 'Not {{"query": "a"}}, but:\n```json\n{}\n```\nBye.']
)
async def test_rules_on_arguments_reach_a_prompted_output(run_sql, ran, fence):
    rules = Permissions(default="allow", deny=["run_sql(query=drop*)"])
    for query in ("drop a", "select 1"):
        model = replying(pydantic_ai.TextPart(fence.format(json.dumps({"query": query}))))
        with suppress(pydantic_ai.UnexpectedModelBehavior):
            await agent_with(pydantic_ai.PromptedOutput(run_sql), rules, model=model).run("Go.")
    assert ran == ["select 1"]


async def test_a_union_is_judged_as_one_tool_with_a_warning(run_sql, ran, caplog):
    text = json.dumps({"result": {"kind": "run_sql", "data": {"query": "a"}}})
    union, model = pydantic_ai.PromptedOutput([run_sql, int]), replying(pydantic_ai.TextPart(text))
    with pytest.raises(pydantic_ai.UnexpectedModelBehavior):
        await agent_with(union, PlanMode(start=True), model=model).run("Go.")
    assert (ran, "each function of a union" in caplog.text) == ([], True)


async def test_a_call_that_was_cut_off_does_not_run(run_sql, ran):
    call = pydantic_ai.ToolCallPart("final_result", {"query": "delete from a"})
    with pytest.raises(pydantic_ai.UnexpectedModelBehavior):
        await agent_with(run_sql, model=replying(call, finish_reason="length")).run("Go.")
    assert ran == []


async def test_an_agent_inside_the_function_is_warned_of(caplog):
    async def hand_off(query: str) -> str:
        return (await pydantic_ai.Agent(TestModel()).run(query)).output

    await agent_with(hand_off).run("Go.")
    assert "do not apply to the tools inside hand_off" in caplog.text


async def test_a_functions_retry_and_its_exception_work_as_before():
    def picky(query: str) -> str:
        raise errors.pop(0)

    errors = [pydantic_ai.ModelRetry("Again."), OSError("The disk is full.")]
    with pytest.raises(OSError, match="full"):
        await agent_with(picky).run("Go.")


async def test_a_stream_runs_the_function_only_on_allowed_parts(run_sql, ran):
    async def stream(messages, info):
        yield {0: DeltaToolCall(name=info.output_tools[0].name)}
        text = json.dumps({"query": "ls; rm a"})
        for part in (text[:13], text[13:]):
            yield {0: DeltaToolCall(json_args=part)}

    agent = agent_with(
        run_sql,
        Permissions(allow=["Bash(ls)"]),
        govern={"run_sql": {"access": {"query": "shell"}}},
        model=FunctionModel(stream_function=stream),
    )

    async def read():
        async with agent.run_stream("Go.") as result:
            return [each async for each in result.stream_output(debounce_by=None)]

    with pytest.raises(pydantic_ai.UnexpectedModelBehavior):
        await read()
    assert set(ran) == {"ls"}
