import json
import os
import threading

import anyio
import pytest

from agentkit import Caller, Decision, Extension, Permissions, Session, ToolCall, Verdict
from agentkit.plan import PlanMode

pytestmark = pytest.mark.anyio

PLAN_AND_ASK = [ToolCall("write_plan", {"plan": "One"}), ToolCall("exit_plan_mode")]


@pytest.fixture(params=["the mode's approver", "the session's approver"])
def planning(request, catalog):
    """Makes a session in plan mode, with the approver in either place."""

    def make(approve, *use):
        own = request.param == "the mode's approver"
        mode = PlanMode(approve if own else None, start=True)
        return mode, Session(catalog, use=[*use, mode], approve=None if own else approve)

    return make


async def test_approval_opens_the_session_for_the_rest_of_the_turn(planning, done):
    asked = []
    mode, session = planning(lambda request: asked.append(request.call.arguments) or True)
    await session.call("write_plan", {"plan": "An older plan"})
    results = await session.run([*PLAN_AND_ASK, ToolCall("write")])
    assert [result.error for result in results] == [None] * 3
    assert (asked, done) == ([{"plan": "One"}], ["write"])
    assert not mode.is_active(session)


async def test_plain_permissions_add_no_second_prompt(planning):
    asked = []
    _, session = planning(lambda request: asked.append(request.call.name) or True, Permissions())
    results = await session.run([ToolCall("enter_plan_mode"), *PLAN_AND_ASK])
    assert [result.error for result in results] == [None] * 3
    assert asked == ["exit_plan_mode"]


async def test_a_rejection_gives_the_feedback_and_keeps_the_mode(planning):
    _, session = planning(lambda request: Decision(False, "Add tests."))
    _, answer, write = await session.run([*PLAN_AND_ASK, ToolCall("write")])
    assert "Add tests." in answer.text
    assert answer.error == write.error == "denied"


@pytest.mark.parametrize("approve", [lambda _: "no", lambda _: None, lambda _: 1 / 0])
async def test_an_approver_that_gives_no_decision_keeps_the_mode(planning, approve):
    mode, session = planning(approve)
    _, answer = await session.run(PLAN_AND_ASK)
    assert answer.is_error
    assert answer.exception is not None
    assert mode.is_active(session)


async def test_the_approver_may_edit_the_plan(planning):
    mode, session = planning(lambda request: Decision(True, arguments={"plan": "Edited"}))
    _, answer = await session.run(PLAN_AND_ASK)
    assert answer.text.endswith("Edited")
    assert mode.path(session).read_text() == "Edited"


async def test_an_approval_is_void_if_the_plan_changed_meanwhile(planning):
    def approve(request):
        mode.path(session).write_text("Something else")
        return True

    mode, session = planning(approve)
    _, answer = await session.run(PLAN_AND_ASK)
    assert answer.error == "denied"
    assert mode.is_active(session)
    assert mode.plan(session) == "Something else"


async def test_each_entry_needs_an_approval_of_its_own(planning):
    answers = [False, True]
    mode, session = planning(lambda request: answers.pop())
    await session.run([*PLAN_AND_ASK, ToolCall("enter_plan_mode"), ToolCall("exit_plan_mode")])
    assert not answers
    assert mode.is_active(session)


async def test_waiting_for_approval_can_be_interrupted(planning):
    async def approve(request):
        session.interrupt()
        await anyio.sleep_forever()

    mode, session = planning(approve)
    assert (await session.run(PLAN_AND_ASK))[1].error == "interrupted"
    assert mode.is_active(session)


async def test_a_subagent_needs_the_approver_to_open_its_parent(planning):
    asked = []
    mode, session = planning(lambda request: asked.append(request.caller) or False)
    await session.child(Caller("sub")).run(PLAN_AND_ASK)
    assert asked == ["sub"]
    assert mode.is_active(session)


def test_a_synchronous_approver_prompts_on_the_hosts_thread(planning):
    host = threading.current_thread()
    mode, session = planning(lambda request: threading.current_thread() is host)
    with session.blocking() as blocking:
        blocking.run(PLAN_AND_ASK)
    assert not mode.is_active(session)


async def test_silence_keeps_the_mode(catalog):
    mode = PlanMode(lambda request: anyio.sleep_forever(), start=True, timeout=0.01)
    session = Session(catalog, use=[mode])
    assert "No answer" in (await session.run(PLAN_AND_ASK))[1].text
    assert mode.is_active(session)


async def test_without_any_approver_the_plan_waits_for_resume_in_any_process(catalog):
    session = Session(catalog, use=[PlanMode(start=True)])
    assert (await session.run(PLAN_AND_ASK))[1].error == "needs_approval"

    mode = PlanMode()
    later = Session(catalog, use=[mode], state=json.loads(json.dumps(session.state())))
    (request,) = later.pending()
    assert request.call.arguments == {"plan": "One"}
    assert mode.is_active(later)
    (result,) = await later.resume({request.id: True})
    assert not result.is_error
    assert not mode.is_active(later)


async def test_a_resumed_approval_does_not_count_for_a_rewritten_plan(catalog):
    mode = PlanMode(start=True)
    session = Session(catalog, use=[mode])
    await session.run(PLAN_AND_ASK)
    await session.child(Caller("sub")).call("write_plan", {"plan": "Two"})
    (result,) = await session.resume({session.pending()[0].id: True})
    assert result.error == "needs_approval"
    assert session.pending()[0].call.arguments == {"plan": "Two"}
    assert mode.is_active(session)


@pytest.mark.parametrize("arguments", [{}, {"plan": None}, {"plan": ""}])
async def test_a_decision_that_names_no_text_does_not_approve_an_edited_file(planning, arguments):
    def approve(request):
        mode.path(session).write_text("Something else")
        return Decision(True, arguments=arguments)

    mode, session = planning(approve)
    assert (await session.run(PLAN_AND_ASK))[1].error == "denied"
    assert mode.is_active(session)


async def test_the_approver_may_edit_the_file_and_approve_that_text(planning):
    def approve(request):
        mode.path(session).write_text("Edited")
        return Decision(True, arguments={"plan": "Edited"})

    mode, session = planning(approve)
    assert (await session.run(PLAN_AND_ASK))[1].value == "Edited"
    assert not mode.is_active(session)


async def test_an_edit_after_the_approval_is_not_the_sessions_plan(planning):
    mode, session = planning(lambda request: True)
    await session.run(PLAN_AND_ASK)
    mode.path(session).write_text("Something else")
    assert mode.plan(session) == "One"


async def test_an_old_file_put_in_the_plans_place_does_not_outlast_the_approval(planning):
    def approve(request):
        mode.path(session).write_text("Something else")
        os.utime(mode.path(session), (0, 0))
        return True

    mode, session = planning(approve)
    assert (await session.run(PLAN_AND_ASK))[1].value == "One"
    assert mode.path(session).read_text() == "One"


@pytest.mark.parametrize("arguments", [{}, {"plan": "One"}, {"plan": "Another"}])
async def test_a_resumed_approval_does_not_count_for_an_edited_file(catalog, arguments):
    mode = PlanMode(start=True)
    session = Session(catalog, use=[mode])
    await session.run([PLAN_AND_ASK[0], ToolCall("exit_plan_mode", arguments)])
    mode.path(session).write_text("Something else")
    later = Session(catalog, use=[mode], state=session.state())
    (result,) = await later.resume({later.pending()[0].id: True})
    assert result.is_error
    assert mode.is_active(later)
    assert mode.plan(later) == "Something else"


async def test_every_guard_has_judged_the_text_before_the_session_asks(catalog):
    class NoOnes(Extension):
        name = "no_ones"

        def guard(self, check):
            leaves = check.tool.name == "exit_plan_mode" and check.arguments.get("plan") == "One"
            return Verdict.deny("Not that.") if leaves else None

    asked = []
    session = Session(catalog, use=[NoOnes(), PlanMode(start=True)], approve=asked.append)
    assert "Not that." in (await session.run(PLAN_AND_ASK))[1].text
    assert asked == []


@pytest.mark.parametrize(
    ("meanwhile", "opens"), [(None, True), ("Given", True), ("Rewritten", False)]
)
async def test_a_waiting_request_with_its_own_text_lapses_with_the_plan(catalog, meanwhile, opens):
    mode = PlanMode(start=True)
    session = Session(catalog, use=[mode])
    await session.call("write_plan", {"plan": "Older"})
    await session.call("exit_plan_mode", '{"plan": "Given"}')
    if meanwhile:
        await session.call("write_plan", {"plan": meanwhile})
    later = Session(catalog, use=[mode], state=json.loads(json.dumps(session.state())))
    await later.resume({later.pending()[0].id: True})
    assert mode.is_active(later) != opens
    assert mode.plan(later) == (meanwhile or "Given")


async def test_a_request_left_from_an_earlier_round_does_not_end_a_later_one(catalog):
    mode = PlanMode(start=True)
    session = Session(catalog, use=[mode])
    for plan in ("One", "Two"):
        await session.call("exit_plan_mode", {"plan": plan})
    first, second = session.pending()
    await session.resume({second.id: True})
    assert not mode.is_active(session)
    mode.enter(session)
    await session.resume({first.id: True})
    assert mode.is_active(session)


async def test_an_empty_argument_submits_the_written_plan(planning):
    _, session = planning(lambda request: True)
    await session.run(PLAN_AND_ASK[:1])
    assert (await session.call("exit_plan_mode", {"plan": ""})).value == "One"


def test_a_session_saved_before_its_first_call_is_still_in_plan_mode():
    mode = PlanMode()
    saved = Session(use=[PlanMode(start=True)]).state()
    assert mode.is_active(Session(use=[mode], state=saved))
