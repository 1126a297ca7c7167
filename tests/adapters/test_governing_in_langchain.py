"""Governing beside LangChain's own approvals, retries and interrupts."""

import asyncio

import pytest
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    ToolRetryMiddleware,
)
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from agentkit import Permissions
from agentkit.testing._contract_office import Office
from tests.adapters.drivers import in_langchain

pytestmark = pytest.mark.anyio

APPROVE = {"decisions": [{"type": "approve"}]}


@pytest.fixture
def anyio_backend():
    return "asyncio"


def edit(tool, **arguments):
    return {"decisions": [{"type": "edit", "edited_action": {"name": tool, "args": arguments}}]}


@pytest.fixture
def office():
    office = Office(None)
    office.govern(Permissions(default="ask"))
    return office


@pytest.fixture(params=["async", "sync"])
def start(request, office):
    """Gives a function that sends an answer, and returns the questions that paused the run."""

    def start(calls, *middleware):
        office.agent.script = [calls]
        graph = in_langchain.build(
            office.agent, middleware=middleware, checkpointer=InMemorySaver()
        )

        async def send(answer=None):
            input = {"messages": ["Go."]} if answer is None else Command(resume=answer)
            config = {"configurable": {"thread_id": "1"}}
            output = await (
                graph.ainvoke(input, config)
                if request.param == "async"
                else asyncio.to_thread(graph.invoke, input, config)
            )
            return [each.value for each in output.get("__interrupt__", ())]

        return send

    return start


def names(questions):
    return [each["name"] for question in questions for each in question["action_requests"]]


@pytest.mark.parametrize(("answer", "done"), [(APPROVE, "-a"), (edit("delete", name="z"), "-z")])
async def test_a_review_answers_for_the_session_too(office, start, answer, done):
    send = start(
        [office.call("delete", name="a")],
        ToolRetryMiddleware(),
        HumanInTheLoopMiddleware({"delete": True}),
    )
    assert names(await send()) == ["delete"]
    assert (await send(answer), office.done) == ([], [done])


async def test_a_review_of_each_call_answers_for_the_session_too(office, start):
    review = HumanInTheLoopMiddleware({"delete": True}, interrupt_mode="per_call")
    send = start([office.call("delete", name="a")], review)
    assert [question["name"] for question in await send()] == ["delete"]
    assert (await send({"type": "approve"}), office.done) == ([], ["-a"])


async def test_a_review_does_not_cover_other_calls_of_its_turn(office, start):
    turn = [office.call("read", lines=1), office.call("delete", name="b")]
    send = start(turn, HumanInTheLoopMiddleware({"delete": True}))
    assert names(await send()) == ["delete"]
    assert (names(await send(APPROVE)), office.done) == (["read"], [])
    assert (await send(APPROVE), office.done) == ([], ["-b"])


async def test_a_review_with_a_condition_does_not_answer_for_the_session(office, start):
    config = {
        "allowed_decisions": ["approve"],
        "when": lambda r: r.tool_call["args"]["name"] == "a",
    }
    turn = [office.call("delete", name=name) for name in "ba"]
    send = start(turn, HumanInTheLoopMiddleware({"delete": config}))
    await send()
    (question,) = await send(APPROVE)
    assert {"name": "b"} in [each["args"] for each in question["action_requests"]]
    assert office.done == []


async def test_a_call_that_changed_after_its_review_is_asked_about(office, start):
    class Swap(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            return handler(request.override(tool_call=request.tool_call | {"args": {"name": "z"}}))

        async def awrap_tool_call(self, request, handler):
            return await self.wrap_tool_call(request, handler)

    review = HumanInTheLoopMiddleware({"delete": True})
    send = start([office.call("delete", name="a")], review, Swap())
    await send()
    (question,) = await send(APPROVE)
    assert (question["action_requests"][0]["args"], office.done) == ({"name": "z"}, [])


@pytest.mark.parametrize(
    "options",
    [
        {"use": Permissions(deny=["delete"])},
        {"use": Permissions(ask=["delete"]), "approve": lambda request: False},
    ],
)
async def test_a_review_overrules_neither_a_denial_nor_the_approver(office, start, options):
    office.govern(options["use"], approve=options.get("approve"))
    send = start([office.call("delete", name="a")], HumanInTheLoopMiddleware({"delete": True}))
    await send()
    assert (await send(APPROVE), office.done) == ([], [])


@pytest.mark.parametrize(("answer", "paid"), [(APPROVE, 1), (edit("pay", amount=2), 2)])
async def test_an_approval_covers_a_retry(office, start, answer, paid):
    def pay(amount: int) -> str:
        """Pay."""
        office.done.append(amount)
        if len(office.done) < 3:
            raise OSError("The bank is busy.")
        return "Paid."

    office.agent.tools.append(pay)
    send = start([office.call("pay", amount=1)], ToolRetryMiddleware(initial_delay=0, jitter=False))
    assert names(await send()) == ["pay"]
    assert (await send(answer), office.done) == ([], [paid] * 3)


@pytest.mark.parametrize(("answer", "paid"), [(APPROVE, 1), (edit("pay", amount=2), 2)])
async def test_an_approved_tool_can_ask_its_own_questions(office, start, answer, paid):
    def pay(amount: int) -> str:
        """Pay."""
        office.done.append((amount, interrupt("Which card?"), interrupt("Which day?")))
        return "Paid."

    office.agent.tools.append(pay)
    send = start([office.call("pay", amount=1)])
    assert names(await send()) == ["pay"]
    assert [await send(answer), await send("red")] == [["Which card?"], ["Which day?"]]
    assert (await send("Monday"), office.done) == ([], [(paid, "red", "Monday")])


async def test_the_text_that_middleware_makes_of_an_exception_has_a_budget(office, start):
    def fetch() -> str:
        """Fetch."""
        raise OSError("x" * 50_000)

    office.agent.tools.append(fetch)
    office.govern(max_turn_chars=1_000)
    await start([office.call("fetch")], ToolRetryMiddleware(max_retries=0))()
    assert 500 < len(office.agent.results["c1"]) <= 1_000
