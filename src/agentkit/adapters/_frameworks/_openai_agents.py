"""One run in the OpenAI Agents SDK: its session, the tools of each step, and the current turn."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from math import inf
from typing import Any, Literal

import anyio

from agentkit._util.errors import needs_extra
from agentkit.adapters import kit
from agentkit.adapters._frameworks import _openai_agents_sandbox as sandbox
from agentkit.adapters._frameworks import _openai_agents_tools as natives
from agentkit.adapters._frameworks._openai_agents_turn import SdkCall, SdkTurn
from agentkit.errors import DefinitionError
from agentkit.session import Decision
from agentkit.tools import ToolCall, ToolResult

with needs_extra("openai-agents"):
    import agents
    from agents import Agent, Handoff, RunContextWrapper, RunResult, RunResultStreaming, Tool

_MODES = ("auto", "none", "required")


class OpenAiAgentsRun:
    """Opens the session when the SDK first asks for tools, because only then is there a context.

    Attributes:
        width: How many function calls the SDK runs at a time, if the host has limited that.
        settings: The run's own model settings, which win over an agent's.
        decisions: The host's full decisions on the calls that had paused.
        unanswered: The calls of this turn whose output must not become the run's final output.
        local_calls: The ids of the local calls that the SDK has asked about. One that the session
            has decided, and that the SDK has not invoked yet, has its turn as the value.
    """

    def __init__(self, runs: kit.RunFactory[RunContextWrapper[Any]], input: Any) -> None:
        self.result: RunResult | RunResultStreaming | None = None
        self.loop: asyncio.AbstractEventLoop | None = None
        self.width: int | None = None
        self.settings: agents.ModelSettings | None = None
        self.decisions: dict[str, Decision] = {}
        self.unanswered: set[str] = set()
        self.local_calls: dict[str | None, SdkTurn | None] = {}
        self._runs = runs
        self._input = input
        self._run: kit.AgentRun | None = None
        self._listed: set[str] = set()
        self._own = natives.OwnTools(self)
        self._natives = self._own.functions
        self._ours: tuple[object, list[Tool]] = [], []
        self._turns: list[SdkTurn] = []  # The current turn, and any calls that run apart from it.
        self._replies: dict[str, str] = {}  # The texts of the calls that need no turn, by id.
        self._earlier: set[str] = set()  # The ids of the calls of earlier turns.
        self._paused: list[Any] = []
        self._asked_model = False
        self._last_agent: Agent[Any] | None = None

    @property
    def opened(self) -> kit.AgentRun:
        assert self._run is not None
        return self._run

    @asynccontextmanager
    async def ending(self) -> AsyncIterator[None]:
        try:
            yield
        except BaseException as error:
            await self.end(error)
            raise
        await self.end(None)

    async def end(self, error: BaseException | None) -> None:
        if self._run is None:
            return
        outcome = "failed" if isinstance(error, Exception) else _outcome(self.result)
        try:
            # The SDK does not wait for the calls that it cancels, and a "block" tool keeps going.
            with anyio.CancelScope(shield=True):
                for turn in self._turns:
                    if error is None and self.result is not None:
                        await turn.finish(self.result.context_wrapper)
                    await turn.stop()
                if outcome == "success":
                    await self._run.reject_waiting(id for t in self._turns for id in t.calls)
        finally:
            await self._run.end(outcome)

    def close(self) -> None:
        if self._run is not None:
            self._run.close()

    async def tools(
        self, context: RunContextWrapper[Any], agent: Agent[Any], own: list[Tool]
    ) -> list[Tool]:
        """All the tools of the agent's next step."""
        if self._run is None:
            self.loop = asyncio.get_running_loop()
            self._run = await self._runs.open(context, inherit=False)
            self._run.begin(_request_text(context.turn_input))
            if isinstance(self._input, agents.RunState):
                self._paused = self._input.get_interruptions()
                self.local_calls = dict.fromkeys(each.call_id for each in self._paused)
        run = self._run
        run.other_tools.clear()
        run.other_tools.update(
            each.tool_name if isinstance(each, Handoff) else Handoff.default_tool_name(each)
            for each in agent.handoffs
        )
        if self._runs.governs:
            self._own.update(own)
            run.declare(self._own.described)
            run.warn_ungoverned(natives.unreadable(agent, self.settings))
            run.warn_ungoverned(sandbox.ungoverned(agent, run.session))
        else:
            run.warn_ungoverned(tool.name for tool in own)
            run.other_tools.update(tool.name for tool in own)
        if paused := [each for each in self._paused if each.agent is agent]:
            self._paused = []
            self._resume([each.raw_item for each in paused if each.name not in run.other_tools])
        # A waiting call's tool may be gone or hidden by now. The session still gives its answer.
        resumed = {c.call.name for turn in self._turns for c in turn.calls.values() if c.resumed}
        resumed &= {each.call.name for each in run.waiting().values()} | self._natives.keys()
        if self._runs.governs:
            choice = self._tool_choice(agent)
            forced = [choice] if isinstance(choice, str) and choice not in _MODES else []
            listed = await self._own.governed(run.offered(forced) | resumed)
            if choice == "required" and own and not (listed or agent.handoffs or run.definitions()):
                raise DefinitionError(
                    "The agent's tool choice requires a call, but the session hides every tool."
                )
        else:
            listed = [(natives.name_of(tool), tool) for tool in own]
        definitions = run.definitions()
        self._listed = {*(each["name"] for each in definitions), *dict(listed)}
        definitions += [
            {"name": name, "description": "", "parameters": {}} for name in resumed - self._listed
        ]
        if definitions != self._ours[0]:
            self._ours = definitions, [*map(self._session_tool, definitions)]
        return [*(tool for _, tool in listed), *self._ours[1]]

    async def before_model(self, context: RunContextWrapper[Any], items: list[Any]) -> None:
        for turn in self._turns:
            await turn.finish(context)
        await self.opened.before_model(_field(item, "call_id") for item in items)
        if isinstance(self._input, agents.RunState) and not self._asked_model:
            # These are the calls that the run made before it paused.
            self._earlier.update(_call_ids(items) - _call_ids(context.turn_input))
        self._asked_model = True

    async def after_model(
        self, context: RunContextWrapper[Any], agent: Agent[Any], response: agents.ModelResponse
    ) -> None:
        run = self.opened
        items = [item for item in response.output if _field(item, "name") not in run.other_tools]
        calls = []
        for item in self._new_calls(items):
            calls.append(each := self._sdk_call(_to_call(item)))
            if each.call.name not in self._listed:
                each.can_pause = False
            elif not natives.is_object(item.arguments):
                # The SDK would ask the user about unparsable arguments. Let the session answer.
                each.can_pause = False
                context.approve_tool(agents.ToolApprovalItem(agent, item, tool_name=item.name))
        names = {
            each: name if (name := each.call.name) in self._listed else self._meant(name)
            for each in calls
        }
        if not self._natives.keys().isdisjoint(names.values()):
            # The SDK cannot run a tool that it did not list. It also wants these answers before it
            # invokes any tool, so they cannot wait for a turn that has native calls.
            for each in [each for each in calls if each.call.name not in self._listed]:
                calls.remove(each)
                if run.load(name := names[each]):
                    text = f"The call has not run. You now have {name}: call it again by that name."
                    self._replies[each.call.id] = f"Error: {text}"
                else:
                    self.add_turn([each])
        self.add_turn(calls)

    def add_turn(self, calls: list[SdkCall]) -> SdkTurn:
        self._turns.append(SdkTurn(self.opened, calls, self.width, self.decisions))
        return self._turns[-1]

    def knows(self, call_id: str) -> bool:
        return call_id in self._replies or self._find(call_id) is not None

    async def answer_unlisted(self, context: RunContextWrapper[Any], call_id: str) -> str:
        """The result of a call that the SDK has no tool for. It can only be text."""
        if (found := self._find(call_id)) is None:
            return self._replies[call_id]
        result = await found[0].result(context, found[1])
        note = "\n[Call the tool again to see its images.]" if result.images else ""
        return f"{natives.to_output(result.replace(images=()))}{note}"

    async def needs_approval(self, context: RunContextWrapper[Any], _: Any, call_id: str) -> bool:
        found = self._find(call_id)
        return found is not None and await found[0].needs_approval(context, found[1])

    def stopped(self, call_id: str) -> None:
        """Note that one of the SDK's guardrails has stopped the call."""
        if found := self._find(call_id):
            found[1].arrive(None)

    async def invoked(self, context: Any, invoke: Any) -> tuple[kit.RequestedCall, ToolResult]:
        """The session's result for the call that the SDK is invoking."""
        if not self._find(context.tool_call_id):  # An agent as a tool goes on after its own pause.
            sent = ToolCall(
                context.qualified_tool_name, context.tool_arguments, context.tool_call_id
            )
            self.add_turn([self._sdk_call(sent)])
        found = self._find(context.tool_call_id)
        assert found is not None
        turn, call = found
        call.arrive(invoke)
        return call.requested, await turn.result(context, call)

    async def _invoke(self, context: Any, _: str) -> Any:
        _requested, result = await self.invoked(context, None)
        if result.is_error or context.tool_name in ("tool_search", "read_result"):
            self.unanswered.add(context.tool_call_id)
        return natives.to_output(result)

    def _session_tool(self, definition: dict[str, Any]) -> Tool:
        return agents.FunctionTool(
            definition["name"],
            definition["description"],
            definition["parameters"],
            self._invoke,
            strict_json_schema=False,
            needs_approval=self.needs_approval,
        )

    def _tool_choice(self, agent: Agent[Any]) -> object:
        """The `tool_choice` of the agent's step. The SDK usually applies it only to the first."""
        resumes = self._last_agent is None and isinstance(self._input, agents.RunState)
        is_first, self._last_agent = agent is not self._last_agent and not resumes, agent
        choice = (self.settings and self.settings.tool_choice) or agent.model_settings.tool_choice
        return choice if is_first or not agent.reset_tool_choice else None

    def _meant(self, name: str) -> str:
        return self.opened.repair(ToolCall(name)).name

    def _find(self, id: str) -> tuple[SdkTurn, SdkCall] | None:
        return next(((turn, turn.calls[id]) for turn in self._turns if id in turn.calls), None)

    def _sdk_call(self, call: ToolCall, resumed: bool = False) -> SdkCall:
        if (tool := self._natives.get(call.name)) is None:
            return SdkCall(call, None, resumed)
        return SdkCall(self.opened.repair(call), partial(natives.declares_approval, tool), resumed)

    def _resume(self, items: list[Any]) -> None:
        calls = {call.id: call for call in map(_to_call, self._new_calls(items))}
        waiting = self.opened.waiting(*calls)
        self.add_turn([self._sdk_call(calls[id], True) for id in waiting if id in calls])

    def _new_calls(self, items: list[Any]) -> list[Any]:
        """Leave the last turn, and pick the function calls that the session must answer."""
        self._earlier.update(self._replies, *(turn.calls for turn in self._turns))
        self._turns, self._replies, self.unanswered = [], {}, set()
        return [
            item
            for item in items
            if _field(item, "type") == "function_call"
            and _field(item, "call_id")
            and (not _field(item, "namespace") or _to_call(item).name in self._natives)
            and _field(item, "call_id") not in self._earlier  # The SDK skips a repeated call.
        ]


def _field(item: object, name: str) -> Any:
    """A field of an SDK object or of its plain dict, or `None`."""
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)


def _to_call(item: Any) -> ToolCall:
    name, namespace = _field(item, "name"), _field(item, "namespace")
    return ToolCall(
        f"{namespace}.{name}" if namespace and namespace != name else name,
        _field(item, "arguments"),
        _field(item, "call_id"),
        cut_off=_field(item, "status") == "incomplete",
    )


def _outcome(
    result: RunResult | RunResultStreaming | None,
) -> Literal["success", "failed", "unknown"]:
    if result is not None and result.final_output is not None:
        return "success"
    # A stream raises MaxTurnsExceeded only to its reader, so compare the counts.
    if isinstance(result, RunResultStreaming) and result.current_turn > (result.max_turns or inf):
        return "failed"
    return "unknown"


def _call_ids(items: list[Any]) -> Counter[str]:
    return Counter(_field(item, "call_id") for item in items)


def _request_text(items: list[Any]) -> str:
    prompts = [_field(item, "content") for item in items if _field(item, "role") == "user"]
    prompt = prompts[-1] if prompts else ""
    if isinstance(prompt, str):
        return prompt
    return "\n".join(text for part in prompt if (text := _field(part, "text")))
