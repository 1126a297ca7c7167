"""Why a task list refuses. The messages suit a model as well as a programmer."""

from collections.abc import Sequence

from agentkit.errors import AgentKitError

_MOST_NAMED = 20


class TaskError(AgentKitError):
    """A request breaks a rule of the task list. Nothing was changed."""


class UnknownTaskError(TaskError, LookupError):
    """The list has no task with that id."""


class ConflictError(TaskError):
    """Somebody else has the task, or changed it first: the token or the version is stale."""


class CycleError(TaskError):
    """Tasks would wait for each other.

    Attributes:
        path: The ids on the cycle. Each blocks the next, and the last is the first again.
    """

    def __init__(self, path: Sequence[str]) -> None:
        super().__init__(path)
        self.path = tuple(path)

    def __str__(self) -> str:
        steps = [f"#{id}" for id in self.path]
        if len(steps) > _MOST_NAMED:
            steps[_MOST_NAMED - 5 : -5] = [f"({len(steps) - _MOST_NAMED} more)"]
        return (
            f"That would make a cycle, in which each task blocks the next: {' → '.join(steps)}. "
            "Leave out one of these dependencies."
        )


def named(ids: Sequence[str]) -> str:
    """`ids` for a message, of bounded length."""
    text = ", ".join(f"#{id}" for id in ids[:_MOST_NAMED])
    return text if len(ids) <= _MOST_NAMED else f"{text} and {len(ids) - _MOST_NAMED} more"
