import pytest

from agentkit import Caller, Session
from agentkit.teams import Member, Team, team_tools


@pytest.fixture
def team(store):
    members = [Member("ana", subscriptions=["tests"]), Member("bo", agent_id="agent-2", model="m")]
    return Team.create(store, "docs", lead="lead", description="The manual", members=members)


@pytest.fixture
def session(team):
    """`session("ana")` is a session of that agent id, with the team's tools."""
    tools = team_tools(team, tasks=True)
    return lambda id, **options: Session(tools, caller=Caller(id), **options)
