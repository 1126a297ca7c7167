"""A session inside LangChain: `create_agent(model, middleware=[SessionMiddleware(session)])`.

LangGraph runs a node again when it resumes it. So the node that pauses does nothing else: it
writes the decisions into the graph's state, and sends the waiting calls to the tools node again.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Annotated, Any, NotRequired

from anyio.from_thread import start_blocking_portal

from agentkit._util.errors import needs_extra
from agentkit.adapters import kit
from agentkit.adapters._frameworks import _langchain as graph
from agentkit.adapters._frameworks._langchain_approvals import ask
from agentkit.adapters._frameworks._langchain_call import GraphCall
from agentkit.adapters._frameworks._langchain_reply import recording, repaired
from agentkit.adapters._frameworks._langchain_tools import GraphTools, NativeSchemas
from agentkit.adapters.kit import AgentRun
from agentkit.errors import ApprovalError

with needs_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, hook_config
    from langchain.agents.middleware.types import PrivateStateAttr, ToolCallRequest
    from langchain_core.messages import RemoveMessage
    from langgraph.runtime import Runtime
    from langgraph.typing import ContextT

__all__ = ["SessionMiddleware"]

Update = dict[str, Any] | None


class _GraphState(AgentState[Any]):
    agentkit_run: Annotated[graph.GraphRun, graph.PerInvocation, PrivateStateAttr]
    agentkit_decisions: NotRequired[Annotated[dict[str, Any] | None, PrivateStateAttr]]


class SessionMiddleware(AgentMiddleware[_GraphState, ContextT, Any]):
    """Gives a LangChain agent a session's tools, instructions and rules.

    A call that needs approval interrupts the graph, which must then have a checkpointer. The
    interrupt and its answer have the form of LangChain's `HumanInTheLoopMiddleware`. An action
    request also has any `rules` that could be remembered, and a decision may have `by` and
    `remember`.

    Args:
        session: A session, or a sync or async function from the `Runtime` to one. The function is
            called once for each run.
        save: A `SessionStore`, or a sync or async function of the `Runtime` and `session.state()`,
            called when the state has changed. If it raises before an approved call, that call does
            not run.
        govern: `True` puts the agent's own tools through the session too. So does a mapping from
            name globs to tool options, such as `{"get_*": {"read_only": True}}`.
    """

    state_schema = _GraphState

    def __init__(
        self,
        session: kit.Sessions[Runtime[ContextT]],
        *,
        save: kit.Save[Runtime[ContextT]] | None = None,
        govern: kit.Govern = None,
    ) -> None:
        self._runs = kit.RunFactory(session, save=save, govern=govern)
        self._schemas = NativeSchemas() if self._runs.governs else None

    def _tools(self, run: AgentRun, state: Any) -> GraphTools:
        return GraphTools(run, state["agentkit_run"], self._schemas)

    def _running(self, state: Any) -> AbstractAsyncContextManager[AgentRun]:
        graph_run: graph.GraphRun = state["agentkit_run"]
        return graph_run.use(self._runs, state["messages"])

    @contextmanager
    def _running_sync(self, state: Any) -> Iterator[AgentRun]:
        running = self._running(state)
        with start_blocking_portal() as portal, portal.wrap_async_context_manager(running) as run:
            yield run

    @hook_config(can_jump_to=["tools"])
    async def abefore_model(self, state: _GraphState, runtime: Runtime[ContextT]) -> Update:
        async with self._running(state) as run:
            if update := _pause(run, state):
                return update
            state["agentkit_run"].refused_last_tool = False
            await run.before_model(graph.answered(state["messages"]))
            return {"agentkit_decisions": None} if state.get("agentkit_decisions") else None

    @hook_config(can_jump_to=["tools", "model"])
    async def aafter_agent(self, state: _GraphState, runtime: Runtime[ContextT]) -> Update:
        async with self._running(state) as run:
            # Another call of the turn may have ended the run, with this one still waiting.
            if update := _pause(run, state):
                return update
            await run.reject_waiting(graph.answered(state["messages"]))
            if state["agentkit_run"].refused_last_tool:
                state["agentkit_run"].refused_last_tool = False
                return {"jump_to": "model"}
            state["agentkit_run"].finish()
            return None

    async def awrap_model_call(
        self, request: ModelRequest[ContextT], handler: Callable[[Any], Awaitable[Any]]
    ) -> Any:
        async with self._running(request.state) as run:
            tools = self._tools(run, request.state)
            await tools.judge_hosted(request.tools or tools.bound(request) or ())
            with recording() as streamed:
                return repaired(run, request, await handler(tools.offer(request)), streamed)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[Any], Awaitable[Any]]
    ) -> Any:
        async with self._running(request.state) as run:
            call = GraphCall(self._tools(run, request.state), request)
            with call.route() as routed:
                return call.finish(await handler(routed))

    @hook_config(can_jump_to=["tools"])
    def before_model(self, state: _GraphState, runtime: Runtime[ContextT]) -> Update:
        return graph.blocking(self.abefore_model, state, runtime)

    @hook_config(can_jump_to=["tools", "model"])
    def after_agent(self, state: _GraphState, runtime: Runtime[ContextT]) -> Update:
        return graph.blocking(self.aafter_agent, state, runtime)

    def wrap_model_call(
        self, request: ModelRequest[ContextT], handler: Callable[[Any], Any]
    ) -> Any:
        with self._running_sync(request.state) as run, recording() as streamed:
            tools = self._tools(run, request.state)
            return repaired(run, request, handler(tools.offer(request)), streamed)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[Any], Any]) -> Any:
        with self._running_sync(request.state) as run:
            call = GraphCall(self._tools(run, request.state), request)
            with call.route() as routed:
                return call.finish(handler(routed))


def _pause(run: AgentRun, state: _GraphState) -> Update:
    """Interrupt the graph if calls are waiting. On resuming, send them to the tools node."""
    placeholders = graph.placeholders(state["messages"])
    if not placeholders:
        return None
    if len({message.tool_call_id for message in placeholders}) < len(placeholders):
        raise ApprovalError("Two waiting calls have one id, so no decision could tell them apart.")
    waiting = run.waiting(*(message.tool_call_id for message in placeholders))
    decisions = ask([waiting[message.tool_call_id] for message in placeholders])
    return {
        "messages": [RemoveMessage(id=message.id or "") for message in placeholders],
        "agentkit_decisions": {"version": 1, "calls": decisions},
        "jump_to": "tools",
    }
