"""Governs Pydantic AI's output functions, which the model calls to make its final answer."""

import logging
import re
from collections.abc import Awaitable, Callable
from typing import Any

from agentkit._util.errors import needs_extra
from agentkit.adapters import kit
from agentkit.adapters._frameworks import _pydantic_ai as toolsets
from agentkit.tools import ErrorKind, ToolCall, ToolResult

with needs_extra("pydantic-ai"):
    from pydantic_ai import ModelRetry, RunContext, capture_run_messages
    from pydantic_ai.output import OutputContext
    from pydantic_core import from_json

_logger = logging.getLogger("agentkit.adapters")

_UNNAMED = "output_function"
_FENCED = re.compile(r"```\w*\s*(\{.*?)(?:```[ \t\r]*$|\Z)", re.DOTALL | re.MULTILINE)


class OutputFunctions:
    """Runs each as a turn of its own, which cannot pause. Its result has no budget."""

    def __init__(self, ours: toolsets.SessionToolset) -> None:
        self._ours = ours
        self._tools: dict[str, kit.NativeTool] = {}
        self._sent: dict[str, Any] = {}  # What the model sent, by call id.

    def note(self, output: OutputContext, sent: Any) -> Any:
        """Keep the model's arguments, since Pydantic AI passes on only what it made of them.

        Returns them without any code fence, so that Pydantic AI reads the JSON that is judged.
        """
        is_prose = output.object_def and isinstance(sent, str) and not sent.startswith("{")
        if is_prose and (fenced := _FENCED.search(sent)):
            sent = fenced[1]
        self._sent[_call_id(output)] = sent
        return sent

    async def call(
        self, ctx: RunContext[Any], output: OutputContext, function: Callable[[], Awaitable[Any]]
    ) -> Any:
        run, tool, id = self._ours.run, self._tool(output), _call_id(output)
        arguments = _arguments(output, self._sent.pop(id, None))
        if ctx.partial_output:  # A stream runs the function on each part. Only the last is a call.
            if (verdict := await run.judge(tool, arguments)).action != "allow":
                raise ModelRetry(verdict.reason)
            return await function()

        async def invoke(final: dict[str, Any], approved: bool) -> ToolResult:
            if final != arguments:
                raise ValueError(f"The arguments of {tool.name} cannot be edited.")
            try:
                with capture_run_messages() as inner:
                    value = await function()
            except ModelRetry as retry:
                return ToolResult(retry.message, error=ErrorKind.FAILED, exception=retry)
            if inner and not requested.governed_inside:
                run.warn_ungoverned([f"the tools inside {tool.name}"])
            return ToolResult("", value=value)

        call = ToolCall(tool.name, arguments, id, cut_off=toolsets.is_cut_off(ctx, id))
        requested = kit.RequestedCall(call, invoke=kit.run_here(invoke))
        run.declare([*map(toolsets.as_native, self._ours.natives.values()), *self._tools.values()])
        (result,) = await run.turn().run([requested])
        if id in run.waiting():
            result = await run.withdraw(id)
        if (own := requested.own_result) is None:
            _logger.warning("The output function %s was refused. %s", tool.name, result.text)
            raise ModelRetry(result.text)
        if own.exception is not None:
            raise own.exception
        return own.value

    def _tool(self, output: OutputContext) -> kit.NativeTool:
        name = output.function_name or _UNNAMED
        if output.function_name is None:
            self._ours.run.warn_ungoverned([f"each function of a union, but to all as {_UNNAMED}"])
        schema = output.object_def.json_schema if output.object_def else {"properties": ["text"]}
        properties: dict[str, Any] = {key: {} for key in schema.get("properties", ())}
        schema = {"type": "object", "properties": properties}
        self._tools[name] = kit.NativeTool(name, schema=schema, options={"defer": False})
        return self._tools[name]


def _call_id(output: OutputContext) -> str:
    return output.tool_call.tool_call_id if output.tool_call else "output"


def _arguments(output: OutputContext, sent: Any) -> dict[str, Any]:
    if output.object_def is None:
        return {"text": sent}
    if isinstance(sent, str):
        sent = from_json(sent or "{}", allow_partial="trailing-strings")
    return dict(sent or {})
