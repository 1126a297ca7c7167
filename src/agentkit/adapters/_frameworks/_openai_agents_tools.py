"""Copies of the OpenAI Agents SDK's own tools that go through a session.

| tool | what the session gets |
|---|---|
| `FunctionTool` | each call, in its turn |
| a local shell, patch or custom tool | each call, as a turn of its own |
| any other | only the choice of whether the model is offered the tool |
"""

import copy
import json
import logging
from collections.abc import Container, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import attrs

from agentkit._util.errors import needs_extra
from agentkit.adapters import kit
from agentkit.adapters._frameworks import _openai_agents_local as local
from agentkit.adapters._frameworks import _openai_agents_sandbox as sandbox
from agentkit.tools import ErrorKind, ToolCall, ToolResult

with needs_extra("openai-agents"):
    import agents
    from agents import FunctionTool, RunContextWrapper, Tool
    from agents.tool import (
        has_responses_tool_search_surface,
        invoke_function_tool,
        resolve_function_tool_failure_error_function,
        set_function_tool_failure_error_function,
    )

if TYPE_CHECKING:
    from agentkit.adapters._frameworks._openai_agents import OpenAiAgentsRun

_logger = logging.getLogger("agentkit.adapters")

# By default, the SDK tells the model of a tool's exception in a text that starts like this.
_FAILED = "An error occurred while "
_DECODER = json.JSONDecoder(parse_constant=int)  # `int` refuses NaN.
_TOOL_KEYS = {"tools", "prompt", "web_search_options"}  # These give a request tools.
_MEDIA = (agents.ToolOutputImage, agents.ToolOutputFileContent)


def name_of(tool: Tool) -> str:
    return tool.qualified_name if isinstance(tool, FunctionTool) else tool.name


def is_object(arguments: str) -> bool:
    """Whether the SDK can read a call's arguments as they stand."""
    return isinstance(_read(arguments), dict)


def _read(arguments: str) -> object:
    try:
        return _DECODER.decode(arguments)
    except (ValueError, RecursionError):
        return None


def to_output(result: ToolResult) -> Any:
    """OpenAI has no error flag, so an error's text is prefixed."""
    text, images = kit.model_content(result)
    text = f"Error: {text}" if result.is_error else text
    urls = [f"data:{media_type};base64,{data}" for media_type, data in images]
    pictures = [agents.ToolOutputImage(image_url=url) for url in urls]
    return [agents.ToolOutputText(text=text), *pictures] if pictures else text


def unreadable(agent: agents.Agent[Any], settings: agents.ModelSettings | None) -> Iterator[str]:
    """Names the places from which tools may reach the provider without being judged."""
    if agent.prompt is not None:
        yield f"any tools in the stored prompt of {agent.name}"
    for each in (agent.model_settings, settings):
        for field in ("extra_body", "extra_args"):
            extra = getattr(each, field, None)
            if isinstance(extra, Mapping) and extra.keys() & _TOOL_KEYS:
                yield f"any tools in the model settings' {field}"


def _describe(run: kit.AgentRun, tool: Tool) -> kit.NativeTool | None:
    """The tool for the session, or `None` if its calls never reach this process's hooks."""
    if isinstance(tool, FunctionTool):
        schema, options = tool.params_json_schema, sandbox.options(tool)
        if tool.strict_json_schema:
            # A strict schema also requires the arguments that have defaults. The SDK does not.
            schema = _without_required(schema)
        if getattr(tool, "_is_agent_tool", False):
            run.warn_ungoverned([f"the tools inside {tool.name}"])
            options = {"read_only": False}
        return kit.NativeTool(name_of(tool), tool.description, schema, options)
    return local.describe(tool)


@attrs.define(eq=False)
class _Entry:
    tool: Tool
    fields: dict[str, Any]  # The tool's attributes at the time it was read.
    name: str
    native: kit.NativeTool | None
    copy: Any = None


class OwnTools:
    """The agent's own tools at the current step. A tool is read and copied only when it changes.

    Attributes:
        functions: The function tools, by name.
        described: The tools that go through the session.
    """

    def __init__(self, run: "OpenAiAgentsRun") -> None:
        self.functions: dict[str, FunctionTool] = {}
        self.described: list[kit.NativeTool] = []
        self._run = run
        self._entries: dict[int, _Entry] = {}

    def update(self, tools: list[Tool]) -> None:
        known, self._entries = self._entries, {}
        for tool in tools:
            entry = known.get(id(tool))
            if entry is None or entry.fields != vars(tool):
                native = _describe(self._run.opened, tool)
                entry = _Entry(tool, {**vars(tool)}, name_of(tool), native)
            self._entries[id(tool)] = entry
        if [*known.values()] != (entries := [*self._entries.values()]):
            self.described = [each.native for each in entries if each.native]
            self.functions.clear()
            self.functions.update(
                (each.name, each.tool) for each in entries if isinstance(each.tool, FunctionTool)
            )

    async def governed(self, shown: Container[str]) -> list[tuple[str, Tool]]:
        """The tools that the model may see, each going through the session, with their names."""
        kept = []
        for each in self._entries.values():
            if each.native is None:
                is_search = isinstance(each.tool, agents.ToolSearchTool)
                if is_search or await self._run.opened.permits(kit.NativeTool(each.name)):
                    kept.append((each.name, each.tool))
            elif each.name in shown:
                each.copy = each.copy or self._copy(each.tool)
                kept.append((each.name, each.copy))
        if len(kept) == len(self._entries):
            return kept
        usable = {*map(id, _usable([tool for _, tool in kept]))}
        return [(name, tool) for name, tool in kept if id(tool) in usable]

    def _copy(self, tool: Tool) -> Any:
        if isinstance(tool, FunctionTool):
            return _function_tool(self._run, tool)
        return local.governed(lambda: self._run, tool)


def _usable(tools: list[Tool]) -> list[Tool]:
    """Drop each tool that only works with one that was left out. The SDK refuses to send those."""

    def callers(tool: Tool) -> list[str]:
        fields = getattr(tool, "tool_config", None) or vars(tool)
        return fields.get("allowed_callers") or ["direct"]

    if not any(isinstance(tool, agents.ProgrammaticToolCallingTool) for tool in tools):
        tools = [tool for tool in tools if "direct" in callers(tool)]
    if not has_responses_tool_search_surface(tools):
        tools = [tool for tool in tools if not isinstance(tool, agents.ToolSearchTool)]
    if not any("programmatic" in callers(tool) for tool in tools):
        tools = [tool for tool in tools if not isinstance(tool, agents.ProgrammaticToolCallingTool)]
    return tools


async def declares_approval(
    tool: FunctionTool, context: RunContextWrapper[Any], call: ToolCall
) -> bool:
    if not callable(tool.needs_approval):
        return bool(tool.needs_approval)
    arguments = kit.as_mapping(call.arguments)
    # As in the SDK, a rule is not trusted with arguments that the tool's defaults will add to.
    if tool.strict_json_schema and tool.params_json_schema.get("properties", {}).keys() - arguments:
        return True
    try:
        return bool(await local.resolved(tool.needs_approval(context, arguments, call.id)))
    except Exception:  # The session has not validated the arguments yet, and may refuse them.
        _logger.warning(
            "needs_approval of %s failed, so it counts as true.", tool.name, exc_info=True
        )
        return True


def _function_tool(run: "OpenAiAgentsRun", tool: FunctionTool) -> FunctionTool:
    replaced: dict[str, str] = {}

    async def on_invoke(context: Any, sent: str) -> Any:
        async def invoke(arguments: dict[str, Any], approved: bool) -> ToolResult:
            text = sent if _read(sent) == arguments else json.dumps(arguments)
            value, failed = await _invoke(tool, context, text)
            error = ErrorKind.FAILED if failed else None
            return ToolResult(_split(value)[0], value=value, error=error)

        requested, result = await run.invoked(context, kit.run_here(invoke))
        own = requested.own_result
        if own is not None and own.exception is not None and result.is_error:
            raise own.exception
        if own is not None and requested.is_unchanged(result):
            if own.is_error:
                replaced[context.tool_call_id] = own.text
            return own.value
        replaced[context.tool_call_id] = str(to_output(result.replace(images=())))
        if own is None:
            run.unanswered.add(context.tool_call_id)
            return to_output(result)
        media = _split(own.value)[1]
        return [agents.ToolOutputText(text=result.text), *media] if media else result.text

    def skip_output_schema(data: Any) -> agents.ToolGuardrailFunctionOutput:
        """Only a guardrail's rejection may give a text that does not fit the output's schema."""
        if (text := replaced.pop(data.context.tool_call_id, None)) is None:
            return agents.ToolGuardrailFunctionOutput.allow()
        return agents.ToolGuardrailFunctionOutput.reject_content(text)

    def watched(guardrail: agents.ToolInputGuardrail[Any]) -> agents.ToolInputGuardrail[Any]:
        async def check(data: Any) -> agents.ToolGuardrailFunctionOutput:
            output = await guardrail.run(data)
            if output.behavior["type"] != "allow":
                run.stopped(data.context.tool_call_id)
            return output

        return agents.ToolInputGuardrail(check, guardrail.get_name())

    # `copy.copy` would make the schema strict again.
    governed = object.__new__(type(tool))
    vars(governed).update(vars(tool))
    governed.on_invoke_tool, governed.needs_approval = on_invoke, run.needs_approval
    governed.timeout_seconds = None  # The original's timeout applies, without the wait for a slot.
    governed.tool_input_guardrails = [*map(watched, tool.tool_input_guardrails or ())] or None
    if tool.output_json_schema is not None:
        last = agents.ToolOutputGuardrail[Any](skip_output_schema)
        governed.tool_output_guardrails = [*(tool.tool_output_guardrails or ()), last]
    return governed


async def _invoke(tool: FunctionTool, context: Any, arguments: str) -> tuple[Any, bool]:
    """Run the tool as the SDK does. Give its output, and whether that reports an exception."""
    errors: list[Exception] = []
    wording = resolve_function_tool_failure_error_function(tool)
    if wording is not None and wording is not agents.default_tool_error_function:

        def note(context: RunContextWrapper[Any], error: Exception) -> Any:
            errors.append(error)
            return wording(context, error)

        tool = set_function_tool_failure_error_function(copy.copy(tool), note)
    value = await invoke_function_tool(function_tool=tool, context=context, arguments=arguments)
    return value, bool(errors) or (isinstance(value, str) and value.startswith(_FAILED))


def _split(value: Any) -> tuple[str, list[Any]]:
    """The text that the SDK would send for a function's return value, and its images and files."""
    texts, media = [], []
    for item in value if isinstance(value, list | tuple) and value else [value]:
        kind = item.get("type") if isinstance(item, dict) else None
        if isinstance(item, _MEDIA) or (kind in ("image", "file") and _has_media(item)):
            media.append(item)
        elif isinstance(item, agents.ToolOutputText):
            texts.append(item.text)
        elif kind == "text" and isinstance(item.get("text"), str):
            texts.append(item["text"])
        else:
            return str(value), []
    return "\n".join(texts), media


def _has_media(item: dict[str, Any]) -> bool:
    keys = ("image_url",) if item["type"] == "image" else ("file_data", "file_url")
    return any(isinstance(item.get(key), str) for key in (*keys, "file_id"))


def _without_required(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_without_required(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: _without_required(value)
        for key, value in schema.items()
        if key != "required" or not isinstance(value, list)
    }
