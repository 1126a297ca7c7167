"""The part of governing in Pydantic AI that must come after the other capabilities' changes."""

import dataclasses
import re
from typing import Any

from agentkit._util.errors import needs_extra
from agentkit.adapters import kit
from agentkit.adapters._frameworks import _pydantic_ai as toolsets
from agentkit.errors import DefinitionError

with needs_extra("pydantic-ai"):
    from pydantic_ai import RunContext, ToolDefinition, ToolFailed
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.toolsets import AbstractToolset, WrapperToolset

# These tools of Pydantic AI only load others or pass a call on to them, and those are governed.
_LOADER_KINDS = ("tool-search", "capability-load")
_GATE_NAME = re.compile(r"call_[a-z_]+_[0-9a-f]{8}_tool")


class Innermost(AbstractCapability[Any]):
    """Wraps the agent's toolsets first, and sees each request and call last."""

    def __init__(self, toolset: toolsets.SessionToolset) -> None:
        self._run = toolset.run
        self._toolset = toolset

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        # Another capability may be innermost too, so go inside its wrapper.
        # The last wrapper is Pydantic AI's, which applies `prepare_tools` to the agent's toolsets.
        if isinstance(toolset, WrapperToolset) and isinstance(toolset.wrapped, WrapperToolset):
            inner: Any = self.get_wrapper_toolset(toolset.wrapped)
            return dataclasses.replace(toolset, wrapped=inner)
        prepared: Any = toolset
        both = toolsets.WithSessionTools(prepared.wrapped, self._toolset)
        return toolsets.GoverningToolset(dataclasses.replace(prepared, wrapped=both), self._toolset)

    async def prepare_model_request(self, ctx: RunContext[Any], request_context: Any) -> Any:
        parameters = await self._permitted(request_context.model_request_parameters)
        settings = {**(request_context.model_settings or {})}
        for key in [key for key in settings if key.endswith("_native_tools")]:
            settings[key] = [each for each in settings[key] if await self._permits(each["type"])]
        if "tools" in (settings.get("extra_body") or ()):
            self._run.warn_ungoverned(["the tools in extra_body"])
        return dataclasses.replace(
            request_context,
            model_request_parameters=parameters,
            model_settings=settings or request_context.model_settings,
        )

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, tool_def: ToolDefinition, args: Any, **_: Any
    ) -> Any:
        """Judge a tool that another capability's wrapper has added around the agent's toolsets."""
        name = tool_def.name
        if name in self._toolset.natives or toolsets.is_ours(tool_def):
            return args
        tool = ((ctx.tool_manager and ctx.tool_manager.tools) or {}).get(name)
        is_loader = tool_def.tool_kind in _LOADER_KINDS or _GATE_NAME.fullmatch(name)
        if not (is_loader or (tool and toolsets.is_governed(tool))):
            await judge_outside_turn(self._run, ctx, tool_def, toolsets.jsonable(args))
            self._run.warn_ungoverned([f"the result of {name}, which a wrapper toolset adds"])
        return args

    async def _permitted(self, parameters: Any) -> Any:
        """The request's parameters without the provider's tools that the session forbids."""
        if refused := [t for t in hosted_tools(parameters) if not await self._permits(t.kind)]:
            kept = [tool for tool in parameters.native_tools if tool not in refused]
            parameters = dataclasses.replace(parameters, native_tools=kept)
            self._run.warn_ungoverned(
                f"{each.name}, the fallback of {tool.kind}, unless they match its own name"
                for tool in refused
                for each in parameters.function_tools
                if each.unless_native == tool.unique_id
            )
        # A model that may answer with an image gets the provider's tool for that.
        if parameters.allow_image_output and not await self._permits("image_generation"):
            if not (parameters.allow_text_output or parameters.output_tools):
                raise DefinitionError(
                    "The agent can only answer with an image, but the session does not allow "
                    "image_generation. Allow it, or add another output type."
                )
            return dataclasses.replace(parameters, allow_image_output=False)
        return parameters

    async def _permits(self, kind: str) -> bool:
        return await self._run.permits(kit.NativeTool(kind))


def hosted_tools(parameters: Any) -> list[Any]:
    """The provider's tools, apart from its tool search, which only finds function tools."""
    return [tool for tool in parameters.native_tools if tool.kind != "tool_search"]


async def judge_outside_turn(
    run: kit.AgentRun, ctx: RunContext[Any], definition: ToolDefinition, arguments: Any
) -> None:
    """Raise `ToolFailed` unless the session allows a call that cannot go through a turn."""
    verdict = await run.judge(toolsets.as_native(definition), arguments)
    if verdict.action == "ask":
        raise ToolFailed(f"{verdict.reason} Nobody can be asked about this tool.")
    if verdict.action == "deny":
        raise ToolFailed(verdict.reason)
    if toolsets.is_cut_off(ctx, ctx.tool_call_id):
        raise ToolFailed("The call has not run, because your reply was cut off.")
