"""A session inside Google ADK: `Runner(agent=agent, plugins=[SessionPlugin(session)], ...)`."""

import asyncio
from collections.abc import Callable
from typing import Any, Literal

from agentkit._util.errors import needs_extra
from agentkit.adapters import kit
from agentkit.adapters._frameworks._google_adk import AdkRun

with needs_extra("google-adk"):
    from google.adk.agents import LlmAgent
    from google.adk.agents.invocation_context import InvocationContext
    from google.adk.models.llm_response import LlmResponse
    from google.adk.plugins import BasePlugin
    from google.genai import types

__all__ = ["SessionPlugin"]


class SessionPlugin(BasePlugin):
    """Gives every agent of an ADK runner a session's tools, instructions and rules.

    A call that needs approval ends the run with ADK's `adk_request_confirmation` call, as do the
    calls behind it. The confirmation's `payload` has the `reason`, the `arguments` that would run,
    any `rules` that could be remembered, and `needs_approval`, which is false for a call that only
    waits behind another. The answer's `payload` may have `feedback`, `arguments`, `by` and
    `remember`.

    Args:
        session: A session, or a sync or async function from the `InvocationContext` to one. The
            function is called once for each run.
        save: A `SessionStore`, or a sync or async function of the `InvocationContext` and
            `session.state()`, called when the state has changed. If it raises before an approved
            call, that call does not run.
        govern: `True` puts the agents' own tools through the session too. So does a mapping from
            name globs to tool options, such as `{"get_*": {"read_only": True}}`.
    """

    def __init__(
        self,
        session: kit.Sessions[InvocationContext],
        *,
        save: kit.Save[InvocationContext] | None = None,
        govern: kit.Govern = None,
    ) -> None:
        super().__init__("agentkit")
        self._factory = kit.RunFactory(session, save=save, govern=govern)
        self._runs: dict[str, AdkRun] = {}  # The latest run of each invocation.
        # A resumed run has the invocation id of the paused one, which may not have ended yet.
        # So each open run is kept by its context's identity, with a function that forgets it.
        self._open: dict[int, tuple[InvocationContext, Callable[[], AdkRun]]] = {}

    async def before_run_callback(self, *, invocation_context: InvocationContext) -> None:
        context = invocation_context
        # An `AgentTool` makes a session service of its own. A run that a tool starts in the host's
        # service may be another user's, so the factory must be asked.
        services = [each.session_service for each, _ in [*self._open.values()]]
        inherit = not any(each is context.session_service for each in services)
        run = await self._factory.open(context, inherit=inherit)
        run.begin(_request_text(context))
        ours = self._runs[context.invocation_id] = AdkRun(run, self._factory.governs)
        task = asyncio.current_task()
        assert task is not None

        def forget() -> AdkRun:
            task.remove_done_callback(close)
            self._open.pop(id(context), None)
            if self._runs.get(context.invocation_id) is ours:
                del self._runs[context.invocation_id]
            return ours

        def close(_: object) -> None:
            """ADK has no hook for a run that is cancelled, so watch the task that it runs in."""
            forget().run.close()

        task.add_done_callback(close)
        self._open[id(context)] = context, forget

    async def after_run_callback(self, *, invocation_context: InvocationContext) -> None:
        await self._end(invocation_context, "unknown" if invocation_context.is_aborted else None)

    async def on_run_error_callback(
        self, *, invocation_context: InvocationContext, error: Exception
    ) -> None:
        await self._end(invocation_context, "failed")

    async def on_event_callback(self, *, invocation_context: InvocationContext, event: Any) -> None:
        if run := self._runs.get(invocation_context.invocation_id):
            run.explain_refused_task(event)

    async def before_agent_callback(
        self, *, agent: Any, callback_context: Any
    ) -> types.Content | None:
        run, context = self._run(callback_context), vars(callback_context)["_invocation_context"]
        if ending := await run.before_task(agent, context):
            return ending
        if isinstance(agent, LlmAgent):
            # ADK resumes a call before any other hook, with a tool from the context's agent. It has
            # no public way to change that agent's tools for one run.
            later_plugins = context.plugin_manager.plugins[-1] is not self
            context.agent = await run.for_this_run(context, later_plugins)
        elif not agent.sub_agents:
            run.run.warn_ungoverned([f"what the agent {agent.name} does"])
        return None

    async def before_model_callback(
        self, *, callback_context: Any, llm_request: Any
    ) -> LlmResponse | None:
        try:
            await self._run(callback_context).before_model(callback_context, llm_request)
        except kit.Halted as halted:
            return LlmResponse(error_code="HALTED", error_message=str(halted))
        return None

    async def after_model_callback(self, *, callback_context: Any, llm_response: Any) -> None:
        await self._run(callback_context).after_model(callback_context, llm_response)

    async def before_tool_callback(
        self, *, tool: Any, tool_args: dict[str, Any], tool_context: Any
    ) -> dict[str, Any] | None:
        return await self._run(tool_context).before_tool(tool, tool_args, tool_context)

    def _run(self, context: Any) -> AdkRun:
        return self._runs[context.invocation_id]

    async def _end(
        self, context: InvocationContext, outcome: Literal["failed", "unknown"] | None
    ) -> None:
        if id(context) in self._open:
            _, forget = self._open[id(context)]
            run = forget()
            await run.run.end(outcome or ("unknown" if run.paused else "success"))


def _request_text(context: InvocationContext) -> str:
    """The user's message, or the last one with text if the run resumes."""
    earlier = (e.content for e in reversed(context.session.events) if e.author == "user")
    for content in (context.user_content, *earlier):
        if text := "\n".join(part.text for part in (content and content.parts) or () if part.text):
            return text
    return ""
