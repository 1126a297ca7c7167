"""Turns an adapter's arguments into one `AgentRun` for each run of the agent."""

from collections.abc import Awaitable, Callable
from functools import partial
from inspect import isawaitable
from typing import Any, Generic, TypeAlias, TypeVar

from agentkit._util.threads import in_thread
from agentkit.adapters.kit._native import Govern, StandIns, current_requested
from agentkit.adapters.kit._run import AdapterState, AgentRun, enclosing_run
from agentkit.errors import DefinitionError
from agentkit.session import BlockingSession, Session, SessionStore
from agentkit.session import _internal as internal

Context = TypeVar("Context")
AnySession: TypeAlias = Session | BlockingSession
Sessions: TypeAlias = AnySession | Callable[[Context], AnySession | Awaitable[AnySession]]
Save: TypeAlias = SessionStore | Callable[[Context, dict[str, Any]], object]


class RunFactory(Generic[Context]):
    """Holds the three arguments that every adapter takes.

    Args:
        session: A session, or a sync or async function from the framework's context to one.
        save: A `SessionStore`, or a sync or async function of the context and `session.state()`.
        govern: Whether the framework's own tools go through the session, or their options by name
            glob. `None` is like `False`, with a warning.

    Attributes:
        governs: Whether the adapter must hand over the framework's own tools.
    """

    def __init__(
        self,
        session: Sessions[Context],
        *,
        save: Save[Context] | None = None,
        govern: Govern = None,
    ) -> None:
        if not isinstance(session, AnySession) and not callable(session):
            raise DefinitionError(
                f"An adapter takes a Session or a function that gives one, not {session!r}."
            )
        if not (save is None or callable(save) or isinstance(save, SessionStore)):
            raise DefinitionError(f"save is {save!r}; use a SessionStore or a function.")
        self.governs = govern is not None and govern is not False
        self._sessions = session
        self._save = save
        self._state = AdapterState(self.governs, StandIns(govern))

    async def open(self, context: Context, *, inherit: bool = True) -> AgentRun:
        """Start a run. The framework's `context` goes to the session factory and to `save`.

        A run that starts during one of this adapter's governed calls gets a child of that call's
        session, and cannot pause. With `inherit=False`, that happens only if the factory gives the
        same session again, since a tool may start a run for another user.
        """
        outer = enclosing_run.get(None)
        outer = outer if self.governs and outer and outer.is_calling else None
        if outer is not None and (requested := current_requested()):
            requested.governed_inside = True
        parent = outer.session if outer and outer.adapter is self._state else None
        if inherit and parent is not None:
            return AgentRun(parent.child(), None, self._state, nested=True)
        sessions, save = self._sessions, self._save
        given: object = sessions if isinstance(sessions, AnySession) else sessions(context)
        if isawaitable(given):
            given = await given
        if not isinstance(given, AnySession):
            raise DefinitionError(f"The adapter's factory gave {given!r}; return a Session.")
        session = internal.async_session(given)
        ancestor = parent
        while ancestor is not None and ancestor is not session:
            ancestor = ancestor.parent_session
        if parent is not None and ancestor is session:
            return AgentRun(parent.child(), None, self._state, nested=True)
        nested = outer is not None and session.parent_session is not None
        if isinstance(save, SessionStore):
            await in_thread(partial(internal.attach_store, session, save))
            return AgentRun(given, None, self._state, nested)
        return AgentRun(given, save and partial(save, context), self._state, nested)
