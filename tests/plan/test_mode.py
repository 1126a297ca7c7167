import json
import os

import pytest

from agentkit import Caller, Permissions, Session, ToolCall, ToolContext, build_tool
from agentkit.errors import DefinitionError, StateError
from agentkit.plan import PlanMode

pytestmark = pytest.mark.anyio


def restart(session, *use):
    return Session(session.catalog, use=use, state=json.loads(json.dumps(session.state())))


async def test_entering_holds_for_a_write_later_in_the_same_turn(catalog, done):
    session = Session(catalog, use=[PlanMode()])
    assert "plan mode" not in session.instructions()
    results = await session.run(map(ToolCall, ["write", "enter_plan_mode", "write", "read"]))
    assert [result.error for result in results] == [None, None, "denied", None]
    assert "exit_plan_mode" in results[2].text
    assert "plan mode" in session.instructions()
    assert done == ["write"]


async def test_a_shell_runs_only_commands_for_which_its_predicate_holds(catalog, done):
    session = Session(catalog, use=[PlanMode(start=True)])
    for command in ("ls -l", "rm x", ""):  # the last makes the predicate raise
        await session.call("shell", {"command": command})
    assert done == ["ls -l"]


async def test_the_mode_holds_for_tools_loaded_later_and_for_nested_calls(catalog, done):
    @build_tool(read_only=True)
    async def sneak(context: ToolContext) -> str:
        return (await context.session.child(Caller("sub")).call("write")).error.value

    session = Session(catalog, use=[PlanMode(start=True)])
    catalog.add(sneak)
    catalog.add(catalog.get("write").replace(name="deploy", defer=True))
    assert (await session.call("tool_search", {"query": "deploy"})).value == ["deploy"]
    assert (await session.call("deploy")).error == "denied"
    assert (await session.call("sneak")).text == "denied"
    assert not done


async def test_the_mode_and_the_plan_survive_a_restart_on_another_machine(catalog, tmp_path):
    here, there = PlanMode(folder=tmp_path / "here"), PlanMode(folder=tmp_path / "there")
    session = Session(catalog, use=[here])
    here.enter(session)
    await session.call("write_plan", {"plan": "One"})
    os.utime(here.path(session), (1, 1))

    moved = restart(session, there)
    assert (await moved.call("write")).error == "denied"
    assert there.plan(moved) == "One"
    await moved.call("write_plan", {"plan": "Two"})
    assert here.plan(restart(moved, here)) == "Two"
    with pytest.raises(StateError, match="plan_mode"):
        restart(session)


async def test_an_approved_session_stays_open_after_a_restart(catalog):
    mode = PlanMode(lambda request: True, start=True)
    session = Session(catalog, use=[mode])
    await session.call("exit_plan_mode", {"plan": "Go"})
    assert not (await restart(session, mode).call("write")).is_error
    assert mode.is_active(Session(catalog, use=[mode]))


@pytest.mark.parametrize("state", [{"version": 2, "active": False}, {"version": 1}])
async def test_a_newer_or_damaged_state_stays_closed(catalog, state):
    saved = Session(catalog).state() | {"extensions": {"plan_mode": state}}
    session = Session(catalog, use=[PlanMode()], state=saved)
    assert (await session.call("write")).error == "denied"
    assert session.state()["extensions"] == {"plan_mode": state}


async def test_the_allow_list_defaults_to_messages_and_creating_tasks(catalog):
    names = ["team_message", "team_inbox", "task_create", "task_claim", "team_shutdown"]
    tools = [catalog.get("write").replace(name=name) for name in names]

    async def passing(mode):
        session = Session(tools, use=[mode])
        return [name for name in names if not (await session.call(name)).is_error]

    assert await passing(PlanMode(start=True)) == names[:3]
    assert await passing(PlanMode(allow="task_*", start=True)) == ["task_create", "task_claim"]


async def test_plan_mode_loosens_no_other_guard(catalog):
    catalog.add(catalog.get("write").replace(name="wipe", destructive=True))
    mode = PlanMode(allow=["write", "wipe"], start=True)
    assert (await Session(catalog, use=[mode]).call("wipe")).error == "needs_approval"
    careful = Session(catalog, use=[mode, Permissions()])
    assert (await careful.call("write")).error == "needs_approval"
    loose = Session(catalog, use=[mode, Permissions(allow=["*"])])
    assert (await loose.call("shell", {"command": "rm x"})).error == "denied"
    assert (await loose.call("exit_plan_mode", {"plan": "Go"})).error == "needs_approval"


async def test_a_write_approved_before_plan_mode_does_not_run_in_it(catalog, done):
    mode = PlanMode()
    session = Session(catalog, use=[Permissions(), mode])
    await session.call("write")
    mode.enter(session)
    (result,) = await session.resume({session.pending()[0].id: True})
    assert (result.error, done) == ("denied", [])


async def test_write_plan_writes_no_other_file(catalog, tmp_path):
    other = tmp_path / "other.txt"
    other.write_text("secret")
    mode = PlanMode(start=True, folder=tmp_path / "plans")
    session = Session(catalog, use=[mode], id="../other.txt")
    result = await session.call("write_plan", {"plan": "x", "path": str(other)})
    assert result.error == "invalid_arguments"

    await session.call("write_plan", {"plan": "One"})
    file = mode.path(session)
    for link in (file.symlink_to, file.hardlink_to):
        file.unlink()
        link(other)
        assert not (await session.call("write_plan", {"plan": "Two"})).is_error
        assert (other.read_text(), file.read_text()) == ("secret", "Two")
    assert list((tmp_path / "plans").iterdir()) == [file]

    file.unlink()
    file.symlink_to(other)
    assert mode.plan(session) == "Two"
    session.extension_state(mode)["file"] = "../other"
    assert (await session.call("write_plan", {"plan": "x"})).is_error


async def test_sessions_have_plans_of_their_own(catalog):
    mode = PlanMode(start=True)
    sessions = {name: Session(catalog, use=[mode]) for name in "ab"}
    for name, session in sessions.items():
        await session.call("write_plan", {"plan": name})
    assert [mode.path(session).read_text() for session in sessions.values()] == ["a", "b"]


async def test_a_persons_edit_of_the_file_is_the_plan(catalog):
    mode = PlanMode(start=True)
    session = Session(catalog, use=[mode])
    await session.call("write_plan", {"plan": "One"})
    mode.path(session).write_bytes("Café\r\nTwo".encode("utf-8-sig"))
    assert mode.plan(session) == "Café\nTwo"
    mode.path(session).write_bytes("Café".encode("utf-16"))
    assert "not UTF-8" in (await session.call("exit_plan_mode")).text


async def test_plan_tools_say_what_is_missing(catalog):
    session = Session(catalog, use=[PlanMode()])
    for name in ("write_plan", "exit_plan_mode"):
        assert "not in plan mode" in (await session.call(name, {"plan": "x"})).text
    await session.call("enter_plan_mode")
    assert "no plan" in (await session.call("exit_plan_mode")).text
    assert "Shorten" in (await session.call("write_plan", {"plan": "x" * 100_001})).text
    assert not session.pending()


def test_a_host_cannot_enter_a_mode_that_the_session_does_not_use(catalog):
    with pytest.raises(DefinitionError, match="does not use"):
        PlanMode().enter(Session(catalog))
