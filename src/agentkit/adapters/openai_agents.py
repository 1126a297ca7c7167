"""A session inside the OpenAI Agents SDK: `await SessionRunner(agent, session).run(input)`."""

import asyncio
import copy
import dataclasses
from collections.abc import Callable, Mapping
from contextvars import ContextVar, copy_context
from functools import partial
from inspect import isawaitable
from typing import Any, Generic, TypeVar
from weakref import ref

from agentkit._util.errors import needs_extra
from agentkit.adapters import kit
from agentkit.adapters._frameworks import _openai_agents_local as local
from agentkit.adapters._frameworks._openai_agents import OpenAiAgentsRun
from agentkit.errors import ApprovalError, DefinitionError
from agentkit.session import Decision

with needs_extra("openai-agents"):
    import agents
    from agents import Agent, RunConfig, RunContextWrapper, Runner, RunResult, Tool

__all__ = ["SessionRunner"]

Context = TypeVar("Context")
Input = str | list[agents.TResponseInputItem] | agents.RunState[Any]


class SessionRunner(Generic[Context]):
    """Runs an agent with a session's tools, instructions and rules, in place of `Runner`.

    A call that needs approval ends the run with `interruptions`, as do the calls behind it. Decide
    them on `result.to_state()`, and run that state. Or pass that state with `decisions`, a mapping
    from call ids to `Decision` values, which can also edit arguments and remember an approval.

    Args:
        agent: The agent. It is left as it is.
        session: A session, or a sync or async function from the `RunContextWrapper` to one. The
            function is called once for each run.
        save: A `SessionStore`, or a sync or async function of the `RunContextWrapper` and
            `session.state()`, called when the state has changed. If it raises before an approved
            call, that call does not run.
        govern: `True` puts the own tools of the agent, and of the agents that it hands off to,
            through the session too. So does a mapping from name globs to tool options, such as
            `{"get_*": {"read_only": True}}`.

    Attributes:
        agent: The copy of the agent that has the session, for `RunState.from_string` and handoffs.
    """

    def __init__(
        self,
        agent: Agent[Context],
        session: kit.Sessions[RunContextWrapper[Context]],
        *,
        save: kit.Save[RunContextWrapper[Context]] | None = None,
        govern: kit.Govern = None,
    ) -> None:
        self._runs = kit.RunFactory(session, save=save, govern=govern)
        self._current: ContextVar[OpenAiAgentsRun] = ContextVar("agentkit_agents_run")
        self._copies = _AgentCopies(self._current, self._runs.governs)
        self.agent: Agent[Context] = self._copies.of(agent)

    async def run(self, input: Input, **options: Any) -> RunResult:
        """As `Runner.run`. Pass `starting_agent` to go on with the agent that a handoff chose."""
        run = self._prepare(input, options)
        token = self._current.set(run)
        try:
            async with run.ending():
                result = run.result = await Runner.run(input=input, **options)
                return result
        finally:
            self._current.reset(token)

    def run_sync(self, input: Input, **options: Any) -> RunResult:
        """As `Runner.run_sync`."""
        run = self._prepare(input, options)
        token = self._current.set(run)
        failure = None
        try:
            result = run.result = Runner.run_sync(input=input, **options)
            return result
        except BaseException as error:
            failure = error
            raise
        finally:
            self._current.reset(token)
            # The SDK keeps one loop for the thread, and the host's `save` may be bound to it.
            if run.loop is not None:
                run.loop.run_until_complete(run.end(failure))

    def run_streamed(self, input: Input, **options: Any) -> agents.RunResultStreaming:
        """As `Runner.run_streamed`. The state is saved before the stream ends."""
        run = self._prepare(input, options)
        context = copy_context()
        context.run(self._current.set, run)
        result = context.run(lambda: Runner.run_streamed(input=input, **options))
        loop_task = result.run_loop_task
        assert loop_task is not None

        async def finish() -> None:
            async with run.ending():
                await loop_task
                run.result = result

        def clean_up(_: object) -> None:
            # A task that is cancelled before it starts never reaches its `await`.
            loop_task.cancel()
            run.close()

        result.run_loop_task = asyncio.create_task(finish())
        result.run_loop_task.add_done_callback(clean_up)
        return result

    def _prepare(self, input: Input, options: dict[str, Any]) -> OpenAiAgentsRun:
        """Make a run, and change `options` so that calls of unlisted tools reach the session."""
        run = OpenAiAgentsRun(self._runs, input)
        given = options.get("run_config") or {}
        config = given if isinstance(given, RunConfig) else RunConfig(**given)

        async def format_error(error: Any) -> str | None:
            if error.kind == "tool_not_found" and run.knows(error.call_id):
                return await run.answer_unlisted(error.run_context, error.call_id)
            text = config.tool_error_formatter and config.tool_error_formatter(error)
            return await text if isawaitable(text) else text

        if config.tool_execution is not None:
            run.width = config.tool_execution.max_function_tool_concurrency
        run.settings = config.model_settings
        run.decisions = _decide(input, options.pop("decisions", {}))
        start = options.setdefault("starting_agent", self.agent)
        if self._runs.governs:
            options["starting_agent"] = self._copies.of(start)
        options["run_config"] = dataclasses.replace(
            config,
            tool_not_found_behavior="return_error_to_model",
            tool_error_formatter=format_error,
        )
        return run


def _decide(input: Input, decisions: Mapping[str, Decision | bool]) -> dict[str, Decision]:
    """Record the decisions in the SDK's state, which keeps only whether each is an approval."""
    full = {id: Decision(d) if isinstance(d, bool) else d for id, d in decisions.items()}
    state = input if isinstance(input, agents.RunState) else None
    paused = {each.call_id: each for each in state.get_interruptions()} if state else {}
    for id, decision in full.items():
        if state is None or id not in paused or not isinstance(decision, Decision):
            raise ApprovalError(
                f"`decisions` has {id!r}: {decision!r}. Give a Decision or a bool for the call id "
                "of one of the interruptions in the RunState that you pass as input."
            )
        if decision.approved:
            state.approve(paused[id])
        else:
            state.reject(paused[id], rejection_message=decision.feedback)
    return full


class _FinalOutput(partial[Any]):
    """A copy's `tool_use_behavior`. Its one argument is that of the original."""


class _AgentCopies:
    """Makes the copies that have the session. Governing also copies each handoff's target."""

    def __init__(self, current: ContextVar[OpenAiAgentsRun], governs: bool) -> None:
        self._current = current
        self._governs = governs
        # The copy of each agent or handoff, by its `id()`. It is `None` for one that is a copy.
        self._known: dict[int, tuple[ref[Any], Any]] = {}

    def _remember(self, original: object, twin: object) -> None:
        known = self._known
        for each, its_copy in ((original, twin), (twin, None)):
            known[id(each)] = ref(each, partial(known.pop, id(each))), its_copy

    def of(self, agent: Agent[Any]) -> Agent[Any]:
        if id(agent) not in self._known:
            twin = _with_session(agent, self._current, self._update_handoffs)
            self._remember(agent, twin)
            if self._governs:  # The SDK resumes a local tool's call only with the same object.
                twin.tools = [local.governed(self._current.get, tool) for tool in twin.tools]
            if self._governs and twin.tool_use_behavior != "run_llm_again":
                twin.tool_use_behavior = _FinalOutput(self._final_output, twin.tool_use_behavior)
            self._update_handoffs(twin)
        found: Agent[Any] = self._known[id(agent)][1] or agent
        return found

    def _update_handoffs(self, agent: Agent[Any]) -> None:
        if self._governs:
            agent.handoffs = [
                self.of(each) if isinstance(each, Agent) else self._handoff(each)
                for each in agent.handoffs
            ]

    def _handoff(self, handoff: agents.Handoff[Any, Any]) -> Any:
        async def invoke(context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
            return self.of(await handoff.on_invoke_handoff(context, arguments))

        if id(handoff) not in self._known:
            twin = copy.copy(handoff)
            twin.on_invoke_handoff = invoke
            self._remember(handoff, twin)
            # A stored `RunState` finds its agents through this reference.
            if (target := vars(handoff).get("_agent_ref")) and target():
                vars(twin)["_agent_ref"] = ref(self.of(target()))
        return self._known[id(handoff)][1] or handoff

    async def _final_output(
        self, behavior: Any, context: RunContextWrapper[Any], results: list[Any]
    ) -> agents.ToolsToFinalOutputResult:
        """Apply the agent's `tool_use_behavior`, but never end the run on a refusal or a search."""
        skipped = self._current.get().unanswered
        results = [r for r in results if not r.run_item or r.run_item.call_id not in skipped]
        if results and callable(behavior):
            answer = behavior(context, results)
            return await answer if isawaitable(answer) else answer  # type: ignore[no-any-return]
        for each in results:
            names = {each.tool.name, each.tool.qualified_name}
            if behavior == "stop_on_first_tool" or names & {*behavior["stop_at_tool_names"]}:
                return agents.ToolsToFinalOutputResult(True, each.output)
        return agents.ToolsToFinalOutputResult(False)


def _with_session(
    agent: Agent[Context],
    current: ContextVar[OpenAiAgentsRun],
    update_handoffs: Callable[[Any], None],
) -> Agent[Context]:
    """A copy of `agent` that asks the current run for its tools and instructions.

    `agent` may be such a copy itself, as `result.last_agent` is. Its old session is then left out.
    """
    base = getattr(agent, "agentkit_base", type(agent))

    class WithSession(base):  # type: ignore[misc, valid-type]
        agentkit_base = base

        async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
            update_handoffs(self)
            own: list[Tool] = await super().get_all_tools(run_context)
            run = current.get(None)  # `RunState.from_string` asks outside any run
            return own if run is None else await run.tools(run_context, self, own)

        async def get_system_prompt(self, run_context: RunContextWrapper[Any]) -> str | None:
            if (run := current.get(None)) is None:
                raise DefinitionError(
                    f"The agent {self.name!r} has a session only under its SessionRunner. "
                    "Use that runner's run(), not Runner.run()."
                )
            parts = [await super().get_system_prompt(run_context), run.opened.instructions()]
            return "\n\n".join(filter(None, parts)) or None

    own: Any = getattr(agent.hooks, "agentkit_own", agent.hooks) or agents.AgentHooks()
    hooks: Any = agents.AgentHooks()
    hooks.agentkit_own = own
    vars(hooks).update({name: getattr(own, name) for name in dir(own) if name.startswith("on_")})

    async def on_llm_start(context: Any, agent: Any, prompt: Any, items: list[Any]) -> None:
        await current.get().before_model(context, items)
        await own.on_llm_start(context, agent, prompt, items)

    async def on_llm_end(context: Any, agent: Any, response: agents.ModelResponse) -> None:
        await current.get().after_model(context, agent, response)
        await own.on_llm_end(context, agent, response)

    hooks.on_llm_start, hooks.on_llm_end = on_llm_start, on_llm_end
    # Copy a clone's fields, because `__init__` would take default model settings for chosen ones.
    twin: Agent[Context] = object.__new__(WithSession)
    twin.__dict__.update(vars(agent.clone(hooks=hooks)))
    if base is not type(agent):
        twin.tools = [local.original(tool) for tool in twin.tools]
    if isinstance(twin.tool_use_behavior, _FinalOutput):
        (twin.tool_use_behavior,) = twin.tool_use_behavior.args
    return twin
