"""A session inside Pydantic AI: `Agent(model, capabilities=[SessionCapability(session)])`."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Literal, TypeVar

from agentkit._util.errors import needs_extra
from agentkit.adapters import kit
from agentkit.adapters._frameworks import _pydantic_ai as toolsets
from agentkit.adapters._frameworks._pydantic_ai_innermost import (
    Innermost,
    hosted_tools,
    judge_outside_turn,
)
from agentkit.adapters._frameworks._pydantic_ai_output import OutputFunctions
from agentkit.tools import ToolCall

with needs_extra("pydantic-ai"):
    import pydantic_ai
    from pydantic_ai import ModelMessage, ModelResponse, RunContext, ToolCallPart
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, CombinedCapability
    from pydantic_ai.toolsets import AbstractToolset

__all__ = ["SessionCapability"]

Deps = TypeVar("Deps")


class SessionCapability(AbstractCapability[Deps]):
    """Gives a Pydantic AI agent a session's tools, instructions and rules.

    A call that needs approval ends the run with `DeferredToolRequests`, which must then be among
    the agent's output types. For each call, its `metadata` has the `reason`, the `arguments` that
    would run, any `rules` that could be remembered, and `needs_approval`, which is false for a call
    that only waits behind another. The answer's `metadata` may have `by` and `remember`.

    Args:
        session: A session, or a sync or async function from the `RunContext` to one. The function
            is called once for each run.
        save: A `SessionStore`, or a sync or async function of the `RunContext` and
            `session.state()`, called when the state has changed. If it raises before an approved
            call, that call does not run.
        govern: `True` puts the agent's own tools through the session too. So does a mapping from
            name globs to tool options, such as `{"get_*": {"read_only": True}}`.
    """

    def __init__(
        self,
        session: kit.Sessions[RunContext[Deps]],
        *,
        save: kit.Save[RunContext[Deps]] | None = None,
        govern: kit.Govern = None,
    ) -> None:
        self._runs = kit.RunFactory(session, save=save, govern=govern)

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        # As the outermost capability, it sees the calls that other capabilities answer or stop.
        return CapabilityOrdering(position="outermost")

    async def for_run(self, ctx: RunContext[Deps]) -> AbstractCapability[Deps]:
        toolset = toolsets.SessionToolset(await self._runs.open(ctx, inherit=False))
        outer = _RunCapability(self._runs, toolset)
        return CombinedCapability([outer, Innermost(toolset)]) if self._runs.governs else outer


class _RunCapability(SessionCapability[Any]):
    """The capability for the length of one run."""

    def __init__(
        self, runs: kit.RunFactory[RunContext[Any]], toolset: toolsets.SessionToolset
    ) -> None:
        self._runs = runs
        self._run = toolset.run
        self._toolset = toolset
        self._outputs = OutputFunctions(self._toolset)

    def get_toolset(self) -> AbstractToolset[Any] | None:
        return None if self._runs.governs else self._toolset

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: Any
    ) -> pydantic_ai.AgentRunResult[Any]:
        self._run.begin(_request_text(ctx))
        outcome: Literal["success", "failed", "unknown"] = "unknown"
        try:
            result: pydantic_ai.AgentRunResult[Any] = await handler()
            if not isinstance(result.output, pydantic_ai.DeferredToolRequests):
                outcome = "success"
                await self._run.reject_waiting(_call_ids(result.all_messages()))
            return result
        except Exception:
            outcome = "failed"
            raise
        finally:
            await self._run.end(outcome)

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if isinstance(node, pydantic_ai.CallToolsNode):
            await self._toolset.route_unlisted(ctx, node.model_response)
        elif isinstance(node, pydantic_ai.ModelRequestNode):
            self._toolset.start_turn(ctx)  # `run_stream` may end on a turn with no `CallToolsNode`.
            await self._run.before_model(_call_ids(ctx.messages))
        return node

    async def before_model_request(self, ctx: RunContext[Any], request_context: Any) -> Any:
        if not self._runs.governs:
            parameters = request_context.model_request_parameters
            own = [each.name for each in parameters.function_tools if not toolsets.is_ours(each)]
            self._run.warn_ungoverned([*own, *(tool.kind for tool in hosted_tools(parameters))])
        return request_context

    async def wrap_output_validate(
        self, ctx: RunContext[Any], *, output_context: Any, output: Any, handler: Any
    ) -> Any:
        if self._runs.governs and output_context.has_function:
            output = self._outputs.note(output_context, output)
        return await handler(output)

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: Any, output: Any, handler: Any
    ) -> Any:
        if not (self._runs.governs and output_context.has_function):
            return await handler(output)
        if output_context.object_def is None:  # Plain text is not validated.
            self._outputs.note(output_context, output)
        return await self._outputs.call(ctx, output_context, partial(handler, output))

    async def wrap_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        toolset = self._toolset
        if tool_def.name in toolset.natives:
            if toolset.takes(tool_def) and self._run.session.find_tool(tool_def.name) is None:
                # The session refuses a hidden tool. A validation error would give its schema away.
                toolset.turn.expect(call.tool_call_id)
                return kit.as_mapping(args)
            args = self._run.repair(ToolCall(tool_def.name, args, "")).arguments
        validated = await handler(args)
        if toolset.takes(tool_def):
            # Pydantic AI validates a batch of calls in the model's order, before it starts any.
            if ctx.tool_call_approved and toolset.turn.is_empty:
                toolset.start_turn(ctx)  # Resumed calls are a turn of their own.
            toolset.turn.expect(call.tool_call_id)
        elif tool_def.name in toolset.natives:  # The host runs an external tool after the run.
            await judge_outside_turn(self._run, ctx, tool_def, validated)
        return validated

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, args: Any, handler: Any, **_: Any
    ) -> Any:
        with self._toolset.turn.in_hooks(call.tool_call_id):
            return await handler(args)


def _call_ids(history: Sequence[ModelMessage]) -> Iterator[str]:
    replies = (message for message in history if isinstance(message, ModelResponse))
    return (call.tool_call_id for reply in replies for call in reply.tool_calls)


def _request_text(ctx: RunContext[Any]) -> str:
    """The run's prompt, or the last one in the history if the run resumes."""
    parts = [part for message in ctx.messages for part in message.parts]
    prompts = [part.content for part in parts if isinstance(part, pydantic_ai.UserPromptPart)]
    prompt = ctx.prompt or (prompts[-1] if prompts else "")
    return prompt if isinstance(prompt, str) else "\n".join(p for p in prompt if isinstance(p, str))
