"""The toolsets through which Pydantic AI's calls reach a session."""

import dataclasses
from collections.abc import Mapping
from inspect import isawaitable
from typing import Any

from agentkit._util.errors import needs_extra
from agentkit.adapters import kit
from agentkit.adapters._frameworks._pydantic_ai_results import text_of, to_output, with_text
from agentkit.errors import DefinitionError
from agentkit.session import Decision
from agentkit.tools import ErrorKind, ToolCall, ToolResult

with needs_extra("pydantic-ai"):
    import pydantic_ai
    from pydantic_ai import ModelResponse, ModelRetry, RunContext, ToolDefinition, ToolFailed
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset
    from pydantic_core import to_jsonable_python

# This metadata key marks the session's tools, because another capability may rename them.
_MARK = "agentkit"


class SessionToolset(AbstractToolset[Any]):
    """Offers the session's tools, and hands every call to the current turn.

    Attributes:
        natives: The agent's own tools at this step, if they are governed.
        unlisted: Names to offer for a moment, because the model has called them.
    """

    def __init__(self, run: kit.AgentRun) -> None:
        self.run = run
        self.turn = run.turn()
        self.natives: dict[str, ToolDefinition] = {}
        self.unlisted: list[str] = []
        self._names: set[str] = set()

    @property
    def id(self) -> None:
        return None

    @property
    def label(self) -> str:
        return "The agentkit session"

    async def get_instructions(self, ctx: RunContext[Any]) -> str | None:
        return self.run.instructions() or None

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        definitions = [
            ToolDefinition(
                name=each["name"],
                description=each["description"],
                parameters_json_schema=each["parameters"],
                # Without this, some models make the schema strict by themselves.
                strict=False,
                metadata={_MARK: True},
            )
            for each in self.run.definitions()
        ]
        unlisted = [name for name in self.unlisted if name not in self.natives]
        definitions += [ToolDefinition(name=name, metadata={_MARK: True}) for name in unlisted]
        self._names = {each.name for each in definitions}
        return {
            each.name: ToolsetTool(
                toolset=self, tool_def=each, max_retries=1, args_validator=_PassThroughValidator()
            )
            for each in definitions
        }

    def takes(self, definition: ToolDefinition) -> bool:
        """Whether the calls of this tool go through a turn."""
        native = definition.name in self.natives and definition.kind != "external"
        return native or is_ours(definition)

    async def route_unlisted(self, ctx: RunContext[Any], response: ModelResponse) -> None:
        """Send the session this step's calls of unlisted tools: deferred, hidden or mistyped."""
        manager = ctx.tool_manager
        if manager is None or manager.tools is None:
            return
        self.run.other_tools.clear()
        self.run.other_tools.update(manager.tools.keys() - self._names - self.natives.keys())
        calls = response.tool_calls
        for call in calls:
            if call.tool_name not in manager.tools:
                call.tool_name = self.run.repair(ToolCall(call.tool_name)).name
        unlisted = {call.tool_name for call in calls} - manager.tools.keys()
        if unlisted:
            listed = self._names | {each["name"] for each in self.run.definitions()}
            self.unlisted = list(unlisted - listed)
            try:
                # Ask the agent's whole toolset, so that its wrappers apply to these tools too.
                tools = await manager.toolset.get_tools(ctx)
            finally:
                self.unlisted = []
            self._names |= listed
            admitted = unlisted & tools.keys()
            manager.tools |= {name: tools[name] for name in admitted}
            # After 2.82, Pydantic AI records an answered but unlisted name as withdrawn, and counts
            # later calls of it as retries. It has no public way to exempt a name for one step.
            if withdrawn := getattr(manager, "_withdrawn", None):
                manager._withdrawn_tool_names = withdrawn() - admitted  # noqa: SLF001
        called = [manager.tools.get(call.tool_name) for call in calls]
        self.start_turn(ctx, sum(self.takes(tool.tool_def) for tool in called if tool))

    def start_turn(self, ctx: RunContext[Any], size: int = 0) -> None:
        mode = ctx.tool_manager and ctx.tool_manager.get_parallel_execution_mode()
        self.turn = self.run.turn(size=size, parallel=mode != "sequential")

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        call = ToolCall(name, kit.as_sent(tool_args), ctx.tool_call_id or "")
        return to_output(await self.result(ctx, kit.RequestedCall(call)))

    async def result(self, ctx: RunContext[Any], requested: kit.RequestedCall) -> ToolResult:
        """Run the call in its turn, or pause the run for it."""
        id = requested.call.id
        if is_cut_off(ctx, id):
            requested.call = requested.call.replace(cut_off=True)
        # An approval that the session did not ask for may be another capability's.
        if ctx.tool_call_approved and id in self.run.waiting():
            given = ctx.tool_call_metadata if isinstance(ctx.tool_call_metadata, Mapping) else {}
            requested.decision = Decision(True, by=given.get("by"), remember=given.get("remember"))
        result = await self.turn.result(requested)
        if result.error is ErrorKind.NEEDS_APPROVAL and (waiting := self.run.waiting().get(id)):
            details = waiting.details()
            if ctx.tool_call_approved and requested.decision is None:
                details["reason"] += (
                    " The approval was not for this session's request: the call was decided "
                    "already, the session's state was not restored, or another capability asked."
                )
            raise pydantic_ai.ApprovalRequired(details)
        return result


@dataclasses.dataclass
class WithSessionTools(WrapperToolset[Any]):
    """Adds the session's tools. As a sibling toolset, they would cost several tasks each step."""

    ours: SessionToolset

    async def get_instructions(self, ctx: RunContext[Any]) -> Any:
        theirs, ours = await super().get_instructions(ctx), await self.ours.get_instructions(ctx)
        return [*(theirs or ()), ours] if ours else theirs  # type: ignore[misc]

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        theirs, ours = await self.wrapped.get_tools(ctx), await self.ours.get_tools(ctx)
        for name in theirs.keys() & ours.keys() - {*self.ours.unlisted}:
            raise DefinitionError(
                f"The agent and its session both have a tool named {name!r}. Rename one."
            )
        return theirs | {name: tool for name, tool in ours.items() if name not in theirs}

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        toolset = self.ours if tool.toolset is self.ours else self.wrapped
        return await toolset.call_tool(name, tool_args, ctx, tool)


@dataclasses.dataclass
class GoverningToolset(WrapperToolset[Any]):
    """Wraps all of the agent's tools, inside the wrappers of other capabilities.

    Attributes:
        validated: For each call of this step, its tool's name, its arguments as Pydantic AI
            validated them, and the JSON that they came from.
    """

    ours: SessionToolset
    validated: list[tuple[str, Any, Any]] = dataclasses.field(default_factory=list)

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        run, ours = self.ours.run, self.ours
        tools = await self.wrapped.get_tools(ctx)
        natives = {name: t.tool_def for name, t in tools.items() if not is_ours(t.tool_def)}
        changed, ours.natives = natives.keys() != ours.natives.keys(), natives
        listed = changed and run.definitions()
        run.declare(map(as_native, natives.values()))
        if changed and run.definitions() != listed:  # A native tool is the first to be deferred.
            tools = await self.wrapped.get_tools(ctx)
        if not (natives or run.definitions()):
            return {name: tools[name] for name in ours.unlisted if name in tools}
        self.validated.clear()
        # A waiting call gets its answer from the session even if its tool is hidden by now.
        shown = run.offered().union(ours.unlisted, (w.call.name for w in run.waiting().values()))
        return {
            name: self._governed(tool) if name in natives else tool
            for name, tool in tools.items()
            if name in shown or name not in natives
        }

    def _governed(self, tool: ToolsetTool[Any]) -> ToolsetTool[Any]:
        definition = tool.tool_def
        if definition.kind == "unapproved" or definition.sequential:
            # The session asks and keeps the order instead, so that nobody is asked twice.
            kind = "external" if definition.kind == "external" else "function"
            definition = dataclasses.replace(definition, kind=kind, sequential=False)  # type: ignore[arg-type]
        validator = _RecordingValidator(definition.name, tool.args_validator, self.validated)
        return dataclasses.replace(tool, tool_def=definition, args_validator=validator)

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if (definition := self.ours.natives.get(name)) is None:
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        judged = self._as_json(definition, tool_args)

        async def invoke(arguments: dict[str, Any], approved: bool) -> ToolResult:
            context = dataclasses.replace(ctx, tool_call_approved=True) if approved else ctx
            try:
                same = arguments == judged
                values = tool_args if same else await _validated(tool, arguments, context)
                with pydantic_ai.capture_run_messages() as inner:
                    value = await self.wrapped.call_tool(name, values, context, tool)
            except (ModelRetry, ToolFailed) as error:
                return ToolResult(error.message, error=ErrorKind.FAILED, exception=error)
            except (pydantic_ai.ApprovalRequired, pydantic_ai.CallDeferred) as signal:
                return ToolResult("The tool paused.", error=ErrorKind.INTERRUPTED, exception=signal)
            if inner and not requested.governed_inside:
                self.ours.run.warn_ungoverned([f"the tools inside {name}"])
            return ToolResult(text_of(value), value=value)

        requested = kit.RequestedCall(
            ToolCall(name, judged, ctx.tool_call_id or ""),
            invoke=kit.run_here(invoke),
            needs_approval=definition.kind == "unapproved",
        )
        result = await self.ours.result(ctx, requested)
        if (own := requested.own_result) is None or own.is_error != result.is_error:
            return to_output(result)
        if own.exception is None:
            return own.value if requested.is_unchanged(result) else with_text(own.value, result)
        if isinstance(own.exception, ModelRetry | ToolFailed) and result.text != own.text:
            kind = ModelRetry if isinstance(own.exception, ModelRetry) else ToolFailed
            raise kind(result.text) from own.exception
        raise own.exception

    def _as_json(self, definition: ToolDefinition, values: dict[str, Any]) -> Any:
        """The JSON that `values` were validated from or, if a hook has changed them, their own."""
        now = jsonable(values)
        for index, (name, validated, sent) in enumerate(self.validated):
            if name == definition.name and validated == now:
                del self.validated[index]
                return kit.as_mapping(sent)
        # If a function's only parameter is a model, the schema has that model's fields.
        properties = definition.parameters_json_schema.get("properties", {})
        if len(now) == 1 and properties and not now.keys() & properties.keys():
            return next(iter(now.values()))
        return now


class _PassThroughValidator:
    """Lets all arguments through. A refusal here would count towards the run's retry limit."""

    def validate_json(self, input: Any, **_: Any) -> dict[str, Any]:
        return kit.as_mapping(input)

    validate_python = validate_json


@dataclasses.dataclass
class _RecordingValidator:
    name: str
    validator: Any
    validated: list[tuple[str, Any, Any]]

    def validate_json(self, input: Any, **options: Any) -> Any:
        return self._record(input, self.validator.validate_json(input, **options))

    def validate_python(self, input: Any, **options: Any) -> Any:
        return self._record(jsonable(input), self.validator.validate_python(input, **options))

    def _record(self, sent: Any, values: Any) -> Any:
        self.validated.append((self.name, jsonable(values), sent))
        return values


async def _validated(tool: ToolsetTool[Any], arguments: Any, ctx: RunContext[Any]) -> Any:
    """Put arguments that the session has changed through both of the tool's validators."""
    values = tool.args_validator.validate_python(arguments, context=ctx.validation_context)
    if tool.args_validator_func and isawaitable(check := tool.args_validator_func(ctx, **values)):
        await check
    return values


def is_ours(definition: ToolDefinition) -> bool:
    return _MARK in (definition.metadata or {})


def is_governed(tool: ToolsetTool[Any]) -> bool:
    """Whether the tool's calls reach the session, under whatever name a wrapper has given it."""
    return is_ours(tool.tool_def) or isinstance(tool.args_validator, _RecordingValidator)


def is_cut_off(ctx: RunContext[Any], call_id: str | None) -> bool:
    """Whether the provider ended its reply at this call."""
    reply = next((m for m in reversed(ctx.messages) if isinstance(m, ModelResponse)), None)
    if reply is None or reply.finish_reason not in ("length", "content_filter", "error"):
        return False
    return getattr(reply.parts[-1], "tool_call_id", None) == call_id


def as_native(definition: ToolDefinition) -> kit.NativeTool:
    return kit.NativeTool(
        definition.name,
        definition.description or "",
        definition.parameters_json_schema,
        {"concurrency_safe": False} if definition.sequential else {},
    )


def jsonable(values: Any) -> Any:
    return to_jsonable_python(values, serialize_unknown=True, bytes_mode="base64")
