"""Governs Pydantic AI's output functions, which the model calls to make its final answer."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any

from agentkit._util.errors import needs_extra
from agentkit.adapters import kit
from agentkit.adapters._frameworks import _pydantic_ai as toolsets
from agentkit.tools import ErrorKind, ToolCall, ToolResult

with needs_extra("pydantic-ai"):
    from pydantic_ai import ModelRetry, RunContext

_logger = logging.getLogger("agentkit.adapters")


async def run_output_function(
    ours: toolsets.SessionToolset,
    ctx: RunContext[Any],
    described: Any,
    output: Any,
    handler: Callable[[Any], Awaitable[Any]],
) -> Any:
    """Run the function as a turn of its own, which cannot pause. Its result has no budget.

    Args:
        ours: The run's toolset.
        ctx: Pydantic AI's context.
        described: Its `OutputContext`.
        output: The validated value that the function would get.
        handler: Runs the function.
    """
    run, sent = ours.run, described.tool_call
    schema = described.object_def.json_schema if described.object_def else {}
    names = [*(schema.get("properties") or ["text"])]
    arguments = toolsets.jsonable(output)
    if not isinstance(arguments, dict) or (len(names) == 1 and [*arguments] not in (names, [])):
        arguments = {names[0]: arguments}  # Pydantic AI has unwrapped the only argument.
    tool = kit.NativeTool(
        described.function_name or "output_function",
        schema={"type": "object", "properties": {name: {} for name in names}},
        options={"defer": False},
    )
    if ctx.partial_output:  # A stream runs the function on each part. Only the last is a call.
        if (verdict := await run.judge(tool, arguments)).action != "allow":
            raise ModelRetry(verdict.reason)
        return await handler(output)

    async def invoke(final: dict[str, Any], approved: bool) -> ToolResult:
        if final != arguments:
            raise ValueError(f"The arguments of {tool.name} cannot be edited.")
        try:
            return ToolResult("", value=await handler(output))
        except ModelRetry as retry:
            return ToolResult(retry.message, error=ErrorKind.FAILED, exception=retry)

    call = ToolCall(tool.name, arguments, sent.tool_call_id if sent else "output")
    requested = kit.RequestedCall(call, invoke=kit.run_here(invoke))
    run.declare([*map(toolsets.as_native, ours.natives.values()), tool])
    (result,) = await run.turn().run([requested])
    if call.id in run.waiting():
        result = await run.withdraw(call.id)
    if (own := requested.own_result) is None:
        _logger.warning("The output function %s was refused. %s", tool.name, result.text)
        raise ModelRetry(result.text)
    if own.exception is not None:
        raise own.exception
    return own.value
