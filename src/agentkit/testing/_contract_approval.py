"""The tests of `AdapterContract` for calls that need approval."""

from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from agentkit.session import Decision, Session, SessionStore
from agentkit.store import open_store
from agentkit.testing._contract_office import Events, Office
from agentkit.tools import Check, Extension, Permissions, Verdict, build_tool

_DELETE_ASKS = {"delete": {"destructive": True}}


async def test_the_sessions_own_tools_run_and_can_pause(office: Office) -> None:
    wipe = build_tool(office.agent.tools.pop(1), name="disk.wipe", destructive=True)
    office.govern(catalog=[wipe], govern=False)

    def call_by_its_legal_name() -> list[Any]:
        (name,) = [name for name in office.agent.offered[0] if name.startswith("disk_wipe")]
        return [office.call(name, name="a")]

    assert await office.say(call_by_its_legal_name) == ["c1"]
    assert await office.decide() == []
    assert office.done == ["-a"]


async def test_a_pause_holds_later_calls_and_nothing_runs_twice(office: Office) -> None:
    session = office.govern(govern=_DELETE_ASKS)
    call = office.call
    paused = await office.say(
        [call("write", text="a"), call("delete", name="b"), call("write", text="c")]
    )
    assert (paused[:1], office.done) == (["c2"], ["a"])
    office.govern(govern=_DELETE_ASKS, state=session.state())
    assert await office.decide() == []
    assert office.done == ["a", "-b", "c"]
    assert "Deleted b." in office.agent.results["c2"]


async def test_a_rejection_reaches_the_model_and_the_session(office: Office) -> None:
    session = office.govern(govern=_DELETE_ASKS)
    await office.say([office.call("delete", name="a")])
    assert await office.decide(c1=Decision(False, "Keep it.")) == []
    assert (office.done, session.pending()) == ([], [])
    assert "Keep it." in office.agent.results["c1"]


async def test_a_decision_can_edit_the_call_and_say_who_made_it(office: Office) -> None:
    remembered: list[Decision] = []

    class Asks(Extension):
        def guard(self, check: Check) -> Verdict:
            return Verdict.ask("Sure?", rules=["delete"], remember=remembered.append)

    office.govern(Asks(), events := Events())
    await office.say([office.call("delete", name="a")])
    await office.decide(c1=Decision(True, arguments={"name": "z"}, by="bo", remember="session"))
    assert office.done == ["-z"]
    assert [(each.by, each.remember) for each in remembered] == [("bo", "session")]
    assert events.seen[-1].arguments == {"name": "z"}


async def test_a_session_store_saves_a_pause_and_its_call_runs_once(office: Office) -> None:
    with TemporaryDirectory() as folder, open_store(Path(folder) / "store.db") as database:
        store = SessionStore(database)
        office.agent.session = lambda context: Session(id="chat")
        office.agent.options = {"govern": _DELETE_ASKS, "save": store}
        assert await office.say([office.call("delete", name="a")]) == ["c1"]
        memory, state = deepcopy(office.agent.memory), store.load("chat")
        assert await office.decide() == []
        assert (office.done, Session(id="chat", store=store).pending()) == (["-a"], [])
        # Another process loaded the same pause before this one decided it.
        office.agent.memory, office.agent.session = memory, Session(state=state)
        with suppress(Exception):
            await office.decide()
        assert office.done == ["-a"]


async def test_the_frameworks_own_need_for_approval_stays(office: Office) -> None:
    office.agent.needs_approval = ("delete",)
    office.govern(Permissions(default="allow"))
    assert (await office.say([office.call("delete", name="a")]), office.done) == (["c1"], [])
    assert (await office.decide(), office.done) == ([], ["-a"])


async def test_a_person_is_asked_once_if_both_want_approval(office: Office) -> None:
    office.agent.needs_approval = ("delete",)
    office.govern(Permissions(ask=["delete"]))
    assert await office.say([office.call("delete", name="a")]) == ["c1"]
    assert (await office.decide(), office.done) == ([], ["-a"])


async def test_an_approver_in_the_session_needs_no_pause(office: Office) -> None:
    office.govern(govern=_DELETE_ASKS, approve=lambda asked: asked.call.arguments["name"] == "b")
    assert await office.say([office.call("delete", name=name) for name in "ab"]) == []
    assert office.done == ["-b"]
