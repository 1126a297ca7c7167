"""A lead and members who share a task list and a mailbox, in any number of processes."""

from agentkit.teams._member import Member, MemberStatus, ShutdownReport, TeamError
from agentkit.teams._team import Team
from agentkit.teams._tools import team_tools

__all__ = ["Member", "MemberStatus", "ShutdownReport", "Team", "TeamError", "team_tools"]
