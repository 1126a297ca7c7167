import anyio
import pytest

from agentkit.errors import AgentKitError
from agentkit.messages import (
    Mailbox,
    PlanApprovalRequest,
    PlanApprovalResponse,
    ShutdownRequest,
    ShutdownResponse,
    StatusUpdate,
    Text,
    Unknown,
)
from agentkit.store import open_store
from agentkit.teams import Member, ShutdownReport, Team, TeamError


def inbox(team, name):
    return [envelope.message for envelope in team.mailbox.read(name)]


def test_a_team_is_reopened_by_name(team, store_url):
    team.tasks.create("Write")
    with open_store(store_url) as store:
        again = Team(store, "docs")
        assert (again.description, again.lead) == ("The manual", Member("lead"))
        assert again.members() == team.members()
        assert again.member("bo") == Member("bo", agent_id="agent-2", model="m")
        assert len(again.tasks.list()) == 1
        with pytest.raises(TeamError, match="teams are: docs"):
            Team(store, "dcos")
        with pytest.raises(TeamError, match="already a team"):
            Team.create(store, "docs", lead="other")


def test_an_address_is_a_name_everyone_or_a_topic(team):
    def reached(sender, to):
        return [envelope.recipient for envelope in team.send(sender, to, "hi")]

    assert reached("lead", "bo") == ["bo"]
    assert reached("ana", "*") == ["lead", "bo"]
    assert reached("bo", "#tests") == ["ana"]
    assert reached("ana", "#tests") == []
    with pytest.raises(TeamError, match="topics are: #tests"):
        reached("ana", "#test")


def test_a_misspelt_member_is_an_error_and_gets_no_inbox(team):
    with pytest.raises(TeamError, match=r"Did you mean ana\? The members are: lead, ana, bo"):
        team.send("lead", "anna", "hi")
    team.join("anna")
    assert inbox(team, "anna") == []


def test_a_name_or_an_agent_joins_once(team):
    for clash in (Member("bo"), Member("cy", agent_id="agent-2")):
        with pytest.raises(TeamError, match="already in the team as bo"):
            team.join(clash)
    assert team.join("bo").agent_id == "agent-2"
    team.join(Member("ana", subscriptions="#docs"))
    assert team.member("ana").subscriptions == ("docs",)
    for name in ("*", "#a", "", "a b", "a\n"):
        with pytest.raises(TeamError, match="cannot name a member"):
            team.join(name)


def test_a_leavers_tasks_go_back_and_its_mail_stays(team):
    held, kept = team.tasks.create("Held"), team.tasks.create("Kept", owner="bo")
    team.tasks.claim("bo", lease=None)
    team.send("bo", "lead", StatusUpdate("busy", 0.5))
    bo = team.status()[2]
    assert ([task.id for task in bo.tasks], bo.update) == ([held.id], StatusUpdate("busy", 0.5))

    team.leave("bo")
    assert "bo" not in team
    assert [team.tasks.claim("ana").task.id for _ in range(2)] == [held.id, kept.id]
    assert inbox(team, "lead") == [StatusUpdate("busy", 0.5)]
    with pytest.raises(TeamError, match="no member 'bo'"):
        team.send("bo", "lead", "hi")


def test_only_the_lead_approves_shuts_down_or_disbands(team):
    (plan,) = team.send("ana", "lead", PlanApprovalRequest("1."))
    for attempt in (
        lambda: team.answer("bo", plan.id, True),
        lambda: team.send("bo", "ana", PlanApprovalResponse(True), reply_to=plan.id),
        lambda: team.send("bo", "ana", Unknown("shutdown_request", extra={"reason": ""})),
        lambda: anyio.run(team.shutdown, "bo"),
        lambda: team.disband("bo", force=True),
    ):
        with pytest.raises(TeamError, match="Only the lead"):
            attempt()
    assert inbox(team, "ana") == []
    team.answer("lead", plan.id, False, "No.")
    with pytest.raises(TeamError, match="answered or withdrawn"):
        team.answer("lead", plan.id, True)
    assert inbox(team, "ana") == [PlanApprovalResponse(False, "No.")]


@pytest.mark.anyio
async def test_shutdown_reports_each_answer_and_delivers_a_last_result(team):
    async def member(name):
        (request,) = await team.mailbox.receive(name)
        if name == "cy":
            team.leave(name)
        else:
            team.send(name, "lead", f"result of {name}")
            team.send(name, "lead", ShutdownResponse(name == "ana"), reply_to=request.id)

    team.join("cy")
    async with anyio.create_task_group() as group:
        for name in ("ana", "bo", "cy"):
            group.start_soon(member, name)
        assert await team.shutdown("lead") == ShutdownReport(("ana", "cy"), ("bo",))
    assert [member.name for member in team.members()] == ["lead", "bo"]
    assert set(inbox(team, "lead")) == {Text("result of ana"), Text("result of bo")}


@pytest.mark.anyio
async def test_the_silent_are_reported_and_may_still_answer(team):
    report = await team.shutdown("lead", "bo", reason="Enough.", timeout=0.01)
    assert report == ShutdownReport(silent=("bo",))
    (request,) = team.mailbox.read("bo")
    assert request.message == ShutdownRequest("Enough.")
    with pytest.raises(TeamError, match="No shutdown request"):
        team.answer("ana", request.id, True)
    team.answer("bo", request.id, True, "Bye.")
    assert inbox(team, "lead") == [Text("Bye."), ShutdownResponse(True)]
    assert "bo" not in team


@pytest.mark.anyio
async def test_removing_a_silent_member_ends_its_exchanges_and_forges_no_answer(team):
    team.send("bo", "lead", PlanApprovalRequest("1."))
    await team.shutdown("lead", "bo", timeout=0)
    team.leave("bo")
    team.join("bo")
    assert team.plans() == inbox(team, "lead") == inbox(team, "bo") == []


def test_a_new_team_inherits_nothing_from_a_disbanded_namesake(team, store):
    team.tasks.create("Old")
    team.send("ana", "lead", "old")
    with pytest.raises(TeamError, match="Still in the team: ana, bo"):
        team.disband("lead")
    team.disband("lead", force=True)
    new = Team.create(store, "docs", lead="lead")
    assert new.tasks.list() == inbox(new, "lead") == []
    assert inbox(team, "lead") == [Text("old")]
    with pytest.raises(TeamError, match="disbanded"):
        team.join("cy")


@pytest.mark.anyio
async def test_a_member_that_cannot_be_started_does_not_stay(team):
    with pytest.raises(ZeroDivisionError):
        await team.start("cy", lambda team, member: 1 / 0, "First")
    assert "cy" not in team

    async def spawn(team, member):
        seen.extend(inbox(team, member.name))

    seen = []
    await team.start("cy", spawn, "Second")
    assert seen == [Text("Second")]


def test_a_members_name_stands_for_its_agent_id_as_actor_too(team):
    first, second = team.tasks.create("First"), team.tasks.create("Second", owner="bo")
    team.tasks.claim("bo", lease=None)
    assert team.tasks.update(first.id, status="completed", actor="bo").owner == "agent-2"
    assert [task.id for task in team.tasks.release_all("bo")] == [second.id]


def test_an_answer_repeated_with_its_key_is_delivered_once(team):
    (plan,) = team.send("ana", "lead", PlanApprovalRequest("Write."))
    (stop,) = team.send("lead", "bo", ShutdownRequest("Done."))
    for sender, to, answer, request in [
        ("lead", "ana", PlanApprovalResponse(True), plan),
        ("bo", "lead", ShutdownResponse(True), stop),
    ]:
        first, again = (team.send(sender, to, answer, reply_to=request.id, key="k") for _ in "12")
        assert first == again
        assert inbox(team, to).count(answer) == 1


@pytest.mark.parametrize("to", ["lead", "*"])
def test_a_repeated_status_does_not_replace_a_newer_one(team, to):
    for status in ("old", "new", "old"):
        team.send("ana", to, StatusUpdate(status), key=status)
    assert team.status()[1].update == StatusUpdate("new")


def test_a_task_kept_for_a_name_goes_to_whoever_joins_under_it(team):
    team.tasks.create("Write", owner="cy")
    team.join(Member("cy", agent_id="agent-3"))
    assert team.tasks.claim("agent-3").task.subject == "Write"


def test_an_agent_id_is_an_address_and_a_bare_topic_is_explained(team):
    assert [sent.recipient for sent in team.send("ana", "agent-2", "Hi")] == ["bo"]
    with pytest.raises(TeamError, match="write #tests"):
        team.send("bo", "tests", "Hi")


def test_a_hosts_mistakes_are_named(store):
    for mistake, cause in [
        (lambda: Team("team.db", "docs"), "open store"),
        (lambda: Team.create("team.db", "docs", lead="lead"), "open store"),
        (lambda: Mailbox("team.db"), "open store"),
        (lambda: Team(store, 3), "no team 3"),
        (lambda: Team.create(store, "docs", lead="lead", description=None), "give text"),
        (lambda: Member("ana", agent_id=" "), "blank"),
        (lambda: Mailbox(store).send("ana", "bo", Text(b"bytes")), "content"),
    ]:
        with pytest.raises(AgentKitError, match=cause):
            mistake()
    assert "ana" in Team.create(store, "docs", lead="lead", members=Member("ana"))
