"""Reads Google ADK's events and requests, and converts results to and from its responses."""

import json
from base64 import b64decode
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from agentkit._util.errors import needs_extra
from agentkit.adapters import kit
from agentkit.tools import ErrorKind, ToolResult

with needs_extra("google-adk"):
    from google.adk.models.llm_request import LlmRequest
    from google.adk.tools.agent_tool import AgentTool
    from google.adk.tools.base_tool import BaseTool
    from google.adk.tools.exit_loop_tool import exit_loop
    from google.adk.tools.function_tool import FunctionTool
    from google.adk.tools.tool_context import ToolContext
    from google.adk.tools.transfer_to_agent_tool import transfer_to_agent
    from google.genai import types

_CONFIRMATION = "adk_request_confirmation"
# These only steer the run between its agents, whose tools are all governed.
_STEERING_CLASSES = ("TransferToAgentTool", "SetModelResponseTool", "FinishTaskTool")
_STEERING_FUNCTIONS = (exit_loop, transfer_to_agent)
_COMPLETE = (None, types.FinishReason.STOP, types.FinishReason.FINISH_REASON_UNSPECIFIED)


def reply_with(context: ToolContext, call_id: str) -> Any:
    """The event in which the model made the call."""
    events = reversed(context.session.events)
    return next((e for e in events if any(c.id == call_id for c in e.get_function_calls())), None)


def is_cut_off(reply: Any, call_id: str) -> bool:
    if reply is None or reply.finish_reason in _COMPLETE:
        return False
    return bool(reply.get_function_calls()[-1].id == call_id)


def confirmed(event: Any, ids: set[Any] | None = None) -> list[Any]:
    """The calls whose confirmation the event asks for, under any id or one of `ids`."""
    return [
        types.FunctionCall(**call.args["originalFunctionCall"])
        for call in event.get_function_calls()
        if call.name == _CONFIRMATION and (ids is None or call.id in ids)
    ]


def declarations(request: LlmRequest) -> list[types.FunctionDeclaration]:
    tools = request.config.tools or ()
    return [each for tool in tools for each in getattr(tool, "function_declarations", None) or ()]


def hosted(tool: Any) -> list[str]:
    """The provider's tools in one entry of a request's tools, such as `google_search`."""
    fields = vars(tool).items()
    return [name for name, value in fields if value is not None and name != "function_declarations"]


def steers(tool: BaseTool) -> bool:
    """Whether it is one of ADK's tools for steering a run, and not a user's of the same name."""
    if type(tool) is FunctionTool:
        return tool.func in _STEERING_FUNCTIONS
    return type(tool).__name__ in _STEERING_CLASSES and tool.__module__.startswith("google.adk.")


def delegates(tool: object) -> bool:
    """Whether it stands for a task agent. Such a tool does nothing: ADK starts the agent itself."""
    return type(tool).__name__ == "_TaskAgentTool"


def steering(request: LlmRequest) -> set[str]:
    return {name for name, tool in request.tools_dict.items() if steers(tool)}


def natives(run: kit.AgentRun, request: LlmRequest, skip: set[str]) -> dict[str, kit.NativeTool]:
    """The functions that the request declares, by name."""
    found = {}
    for each in declarations(request):
        if (name := each.name or "") in skip:
            continue
        options = {}
        tool = request.tools_dict.get(name)
        if isinstance(tool, AgentTool) and not tool.include_plugins:
            run.warn_ungoverned([f"the tools inside {name}"])
            options = {"read_only": False}
        found[name] = kit.NativeTool(name, each.description or "", _schema_of(each), options)
    return found


async def keep_only(run: kit.AgentRun, request: LlmRequest, others: set[str]) -> None:
    """Drop the native functions and the provider's tools that the session does not offer."""
    config = request.config.tool_config
    choice = config.function_calling_config if config else None
    forced = (choice.allowed_function_names if choice else None) or []
    shown = run.offered(forced) | others
    if config and choice and (hidden := ({*forced} & request.tools_dict.keys()) - shown):
        # These objects are the agent's own, so they are copied.
        allowed = [name for name in forced if name not in hidden]
        choice = choice.model_copy(update={"allowed_function_names": allowed})
        request.config.tool_config = config.model_copy(update={"function_calling_config": choice})
    kept = []
    for tool in request.config.tools or ():
        if isinstance(tool, types.Tool):
            changes: dict[str, Any] = {
                name: None for name in hosted(tool) if not await _permits(run, name)
            }
            functions = [each for each in tool.function_declarations or () if each.name in shown]
            if functions != tool.function_declarations:
                changes["function_declarations"] = functions or None
            if changes:
                tool = tool.model_copy(update=changes)
            if not functions and not hosted(tool):
                continue
        kept.append(tool)
    request.config.tools = kept


def drop_needless_choice(request: LlmRequest) -> None:
    """Gemini refuses a request that has a choice of functions, but no functions."""
    config = request.config.tool_config
    if config and not declarations(request):
        rest = config.model_copy(update={"function_calling_config": None})
        request.config.tool_config = rest if rest.model_dump(exclude_none=True) else None


async def permits_code(run: kit.AgentRun) -> bool:
    """Judge `code_executor`. A rule against Gemini's name for it, `code_execution`, counts too."""

    async def action(name: str) -> str:
        return (await run.judge(kit.NativeTool(name, options={"read_only": True}), {})).action

    if not await run.permits(kit.NativeTool("code_executor")):
        return False
    # What any other name would get too is the session's default, and no rule against this one.
    given = await action("code_execution")
    return given == "allow" or given == await action("any_other_name")


async def _permits(run: kit.AgentRun, name: str) -> bool:
    if name == "code_execution":
        return await permits_code(run)
    return await run.permits(kit.NativeTool(name))


def _schema_of(declaration: types.FunctionDeclaration) -> dict[str, Any]:
    if declaration.parameters is None:
        return declaration.parameters_json_schema or {"type": "object"}
    converted = declaration.parameters.json_schema
    schema = converted.model_dump(mode="json", by_alias=True, exclude_none=True)
    _type_enums(schema)
    return schema


def _type_enums(schema: dict[str, Any]) -> None:
    """Gemini's schemas write every value of an enum as text, and leave null out of it."""
    if "enum" in schema:
        kind = schema.get("type")
        kinds = kind if isinstance(kind, list) else [kind]
        if {"integer", "number", "boolean"}.intersection(kinds):
            with suppress(ValueError):
                schema["enum"] = [json.loads(each) for each in schema["enum"]]
        if "null" in kinds:
            schema["enum"].append(None)
    inner = (*schema.get("properties", {}).values(), *schema.get("anyOf", ()), schema.get("items"))
    for each in filter(None, inner):
        _type_enums(each)


def to_result(value: Any) -> ToolResult:
    """A native tool's return value. ADK's tools and MCP's report a failure in a dict."""
    failed = isinstance(value, dict) and (
        value.get("error") or value.get("isError") or str(value.get("status")).lower() == "error"
    )
    return ToolResult(split(value)[0], value=value, error=ErrorKind.FAILED if failed else None)


def split(value: Any) -> tuple[str, list[types.Part]]:
    """The text of a native tool's return value, and the media that ADK would send beside it."""
    media = []

    def plain(item: Any) -> Any:
        if isinstance(item, types.Part) and (item.inline_data or item.file_data):
            media.append(item)
            return None
        return item.model_dump(exclude_none=True) if hasattr(item, "model_dump") else str(item)

    if isinstance(value, str):
        return value, []
    try:
        return json.dumps(value, ensure_ascii=False, default=plain), media
    except (TypeError, ValueError):  # A key has no JSON form.
        return str(value), []


def to_response(result: ToolResult, media: Iterable[types.Part] = ()) -> dict[str, Any]:
    text, images = kit.model_content(result)
    parts = [types.Part.from_bytes(data=b64decode(data), mime_type=kind) for kind, data in images]
    parts += media
    return {"error" if result.is_error else "result": text, **({"media": parts} if parts else {})}
