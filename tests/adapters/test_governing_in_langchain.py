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

from agentkit import Permissions, Session
from agentkit.errors import ApprovalError
from agentkit.session import SessionStore
from agentkit.store import open_store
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
def db(tmp_path):
    with open_store(tmp_path / "store.db") as database:
        yield database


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


async def test_an_edit_in_langchains_own_review_is_what_the_session_asks_about(office, start):
    send = start([office.call("delete", name="a")], HumanInTheLoopMiddleware({"delete": True}))
    await send()
    (question,) = await send(edit("delete", name="z"))
    assert (question["action_requests"][0]["args"], office.done) == ({"name": "z"}, [])
    assert (await send(APPROVE), office.done) == ([], ["-z"])


async def test_a_retry_with_other_arguments_is_asked_about(office, start):
    class TryAnother(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            return self.again(request, handler, handler(request))

        async def awrap_tool_call(self, request, handler):
            result = self.again(request, handler, await handler(request))
            return await result if asyncio.iscoroutine(result) else result

        def again(self, request, handler, result):
            other = request.override(tool_call=request.tool_call | {"args": {"name": "z"}})
            return handler(other) if result.text == "Deleted a." else result

    send = start([office.call("delete", name="a")], TryAnother())
    await send()
    (question,) = await send(APPROVE)
    assert (question["action_requests"][0]["args"], office.done) == ({"name": "z"}, ["-a"])


@pytest.mark.parametrize("interrupts", [False, True])
async def test_an_approved_call_that_crashed_does_not_run_again(office, start, interrupts):
    def pay() -> str:
        """Pay."""
        office.done.append(interrupt("Which card?") if interrupts else "red")
        raise OSError("The line has dropped.")

    office.agent.tools.append(pay)
    send = start([office.call("pay")])
    await send()
    if interrupts:
        await send(APPROVE)
    answer = "red" if interrupts else APPROVE
    with pytest.raises(OSError, match="dropped"):
        await send(answer)
    with pytest.raises(ApprovalError, match="not waiting"):
        await send(answer)
    assert office.done == ["red"]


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
@pytest.mark.parametrize("stored", [False, True])
async def test_an_approved_tool_can_ask_its_own_questions(office, start, answer, paid, stored, db):
    def pay(amount: int) -> str:
        """Pay."""
        office.done.append((amount, interrupt("Which card?"), interrupt("Which day?")))
        return "Paid."

    office.agent.tools.append(pay)
    if stored:
        office.agent.session = lambda context: Session(id="chat", use=[Permissions(default="ask")])
        office.agent.options["save"] = SessionStore(db)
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
