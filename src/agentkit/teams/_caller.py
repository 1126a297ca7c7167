"""From a tool's caller to its place in a team."""

from collections.abc import Iterator
from contextlib import contextmanager

from agentkit.errors import ToolError
from agentkit.messages import MessageError
from agentkit.store import Store
from agentkit.teams import _roster
from agentkit.teams._member import Member, TeamError
from agentkit.teams._team import Team
from agentkit.tools import ToolContext

LONGEST_WAIT = 600


def whose(source: Team | Store, context: ToolContext) -> tuple[Team, Member]:
    """The caller's team, and who the caller is in it."""
    id = context.caller.id
    if isinstance(source, Store):
        names = source._read(lambda tx: _roster.names_of(tx, id))
        if not names:
            raise TeamError("You are in no team. To lead one, call team_create.")
        if len(names) > 1:
            raise TeamError(f"You are in {len(names)} teams, and the host has not chosen one.")
        source = Team(source, names[0])
    return source, source._acting(id)


@contextmanager
def for_the_model() -> Iterator[None]:
    """Inside a tool, a broken rule is the model's mistake."""
    try:
        yield
    except (TeamError, MessageError) as error:
        raise ToolError(str(error)) from error
