"""The tests of `AdapterContract` that nothing gets past the session's rules in silence."""

import anyio

from agentkit.plan import PlanMode
from agentkit.testing._contract_office import Events, Office, logged_warnings
from agentkit.tools import Check, Extension, Permissions, Verdict


async def test_without_govern_native_tools_run_and_one_warning_names_them(office: Office) -> None:
    office.govern(Permissions(deny=["write"]))
    office.agent.options = {}
    with logged_warnings() as warnings:
        await office.say([office.call("write", text="a")], [office.call("write", text="b")])
    assert office.done == ["a", "b"]
    assert ["delete, forecast, read, write" in text for text in warnings] == [True], warnings


async def test_guards_judge_a_call_after_other_hooks_have_edited_it(office: Office) -> None:
    class NoSecrets(Extension):
        def guard(self, check: Check) -> Verdict | None:
            return Verdict.deny("No.") if check.arguments["text"] == "secret" else None

    office.agent.edit = lambda arguments: arguments | {"text": arguments["text"].lower()}
    office.govern(NoSecrets())
    await office.say([office.call("write", text="SECRET"), office.call("write", text="B")])
    assert office.done == ["b"]


async def test_a_providers_tool_is_left_out_unless_it_is_allowed(office: Office) -> None:
    office.agent.web_search = True
    read_only = {"*_search": {"read_only": True}}
    for use, govern, sent in [
        (Permissions(default="allow"), True, True),
        (Permissions(deny=["*_search"]), read_only, False),
        (Permissions(ask=["*_search"]), read_only, False),
        (PlanMode(start=True), True, False),
        (PlanMode(start=True), read_only, True),
    ]:
        office.govern(use, govern=govern)
        await office.say()
        assert ("web_search" in office.agent.offered[-1]) is sent, (use, govern)


async def test_a_call_that_should_ask_but_cannot_pause_is_refused(office: Office) -> None:
    """A run inside a tool cannot pause, because the host sees only the outer run."""
    inner = office.colleague()
    session = office.govern(Permissions(ask=["delete"], default="allow"))

    async def delegate() -> str:
        """Run another agent."""
        inner.agent.session, inner.agent.options = session.child(), {"govern": True}
        with anyio.fail_after(60):
            paused = await inner.say(
                [inner.call("delete", name="a")], [inner.call("write", text="b")]
            )
        return f"Paused for {len(paused)} calls."

    office.agent.tools = [delegate]
    with logged_warnings() as warnings:
        assert await office.say([office.call("delegate")]) == []
    assert warnings == [], "The other agent is governed, so there is nothing to warn of."
    assert "Paused for 0 calls." in office.agent.results["c1"]
    assert (inner.done, inner.agent.session.pending(), session.pending()) == (["b"], [], [])
    assert "approval" in inner.agent.results["c101"]


async def _enter(office: Office, how: str) -> Office:
    """Enter a new "subagent" or "handoff", whose model calls `write`. Return its office."""
    inner = office.colleague()
    inner.agent.script = [[inner.call("write", text="a")]]
    if how == "subagent":
        office.agent.subagent = inner.agent
        await office.say([office.call("subagent", request="Write.")])
    else:
        office.agent.handoff = inner.agent
        await office.say([office.call("transfer_to_desk")])
    return inner


async def _is_governed_or_warned_of(office: Office, how: str, tool: str) -> None:
    office.govern(Permissions(deny=["write"], default="allow"))
    with logged_warnings() as warnings:
        inner = await _enter(office, how)
    assert inner.agent.offered, "The other agent has not run."
    assert inner.done == [] or any(tool in text for text in warnings), warnings


async def test_an_agent_as_a_tool_is_one_call_which_plan_mode_refuses(office: Office) -> None:
    office.govern(events := Events())
    assert (await _enter(office, "subagent")).done == ["a"]
    assert [event.call.name for event in events.seen if not event.parent_id] == ["subagent"]
    office.govern(PlanMode(start=True))
    assert (await _enter(office, "subagent")).agent.offered == []
    assert "plan mode" in office.agent.results["c2"]


async def test_the_tools_of_an_agent_as_a_tool_are_governed_or_warned_of(office: Office) -> None:
    await _is_governed_or_warned_of(office, "subagent", "subagent")


async def test_an_agent_as_a_tool_cannot_write_in_plan_mode_by_any_option(office: Office) -> None:
    office.govern(PlanMode(start=True), govern={"subagent": {"read_only": True}})
    assert (await _enter(office, "subagent")).done == []


async def test_a_handoff_is_governed_or_warned_of_and_refused_in_plan_mode(office: Office) -> None:
    await _is_governed_or_warned_of(office, "handoff", "transfer_to_desk")
    office.govern(PlanMode(start=True))
    assert (await _enter(office, "handoff")).done == []


async def test_a_handoffs_target_is_governed(office: Office) -> None:
    desk = office.colleague()
    desk.agent.script = [[desk.call("write", text="a"), desk.call("delete", name="b")]]
    office.agent.tools, office.agent.handoff = [], desk.agent
    office.govern(Permissions(deny=["write"], ask=["delete"], default="allow"))
    assert (await office.say([office.call("transfer_to_desk")]), desk.done) == (["c102"], [])
    assert (await office.decide(), desk.done) == ([], ["-b"])
