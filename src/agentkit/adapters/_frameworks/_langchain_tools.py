"""Offers tools to a LangChain model.

The middleware is listed first, so later middleware can still add tools or swap a call's tool. It
does that with `request.override`. So the requests that go to it govern whatever they are given.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, get_args, get_type_hints

from agentkit._util.errors import needs_extra
from agentkit.adapters import kit
from agentkit.adapters._frameworks import _langchain as graph

with needs_extra("langchain"):
    from langchain.agents.middleware.types import ModelRequest, ToolCallRequest
    from langchain_core.tools import BaseTool, InjectedToolArg
    from langchain_core.tools.base import get_all_basemodel_annotations
    from langchain_core.utils.function_calling import convert_to_openai_tool

R = TypeVar("R", ModelRequest[Any], ToolCallRequest)

_MODES = ("any", "auto", "none", "required")


class NativeSchemas:
    """Reads each tool's schema once, because LangChain derives it anew every time."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[BaseTool, kit.NativeTool, set[str]]] = {}

    def read(self, tool: BaseTool) -> tuple[kit.NativeTool, set[str]]:
        """The tool as the model sees it, and the names of the arguments that are injected."""
        known = self._known.get(tool.name)
        if known is None or known[0] is not tool:
            schema = convert_to_openai_tool(tool)["function"].get("parameters", {"type": "object"})
            function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
            hints = get_type_hints(function, include_extras=True) if function else {}
            hints |= get_all_basemodel_annotations(tool.get_input_schema())
            names = {name for name, hint in hints.items() if _is_injected(hint)}
            native = kit.NativeTool(tool.name, tool.description, schema)
            known = self._known[tool.name] = tool, native, names
        return known[1:]


class GraphTools:
    """The tools of one model step or one call. Without `schemas`, nothing native is governed."""

    def __init__(
        self, run: kit.AgentRun, graph_run: graph.GraphRun, schemas: NativeSchemas | None
    ) -> None:
        self.run = run
        self.graph_run = graph_run
        self.schemas = schemas
        self._permitted: dict[str, bool] = {}
        self._left_out: dict[str, Any] = {}
        self._added: dict[str, dict[str, Any]] = {}

    async def judge_hosted(self, tools: Sequence[Any]) -> None:
        for name in self._unjudged(tools):
            self._permitted[name] = await self.run.permits(kit.NativeTool(name))

    def offer(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        tools = self._listed(request.tools, request.tool_choice)
        text = self.run.instructions()
        system = graph.with_instructions(request.system_message, text)
        request = request.override(tools=tools, system_message=system)
        return request if self.schemas is None else watched(request, self._relisted)

    def _unjudged(self, tools: Sequence[Any]) -> set[str]:
        ours = self._added.values()
        names = {_name(each) for each in tools if isinstance(each, dict) and each not in ours}
        return names - self._permitted.keys() if self.schemas else set()

    def note(self, tools: Sequence[Any]) -> None:
        """Tell the run of the agent's own tools among these."""
        new = [tool for tool in tools if id(tool) not in self.graph_run.noted]
        own = [tool for tool in new if isinstance(tool, BaseTool)]
        if self.schemas is None:
            self.run.other_tools.update(tool.name for tool in own)
        elif own:
            self.graph_run.declare(self.run, [(each, self.schemas.read(each)[0]) for each in own])

    def _relisted(self, request: ModelRequest[Any], changes: dict[str, Any]) -> None:
        if "tools" in changes or "tool_choice" in changes:
            choice = changes.get("tool_choice", request.tool_choice)
            tools = changes.get("tools", request.tools)
            # A deferred tool is no longer among `tools`, but the new choice may force it.
            forced = [self._left_out[name] for name in _forced(choice) if name in self._left_out]
            absent = [each for each in forced if each not in tools]
            changes["tools"] = self._listed([*tools, *absent], choice)

    def _listed(self, tools: list[Any], choice: Any) -> list[Any]:
        """Leave out what the model may not see, and add the session's tools not yet added."""
        self.note(tools)
        if self.schemas is None:
            self.run.warn_ungoverned(map(_name, tools))
        else:
            if self._unjudged(tools):
                graph.blocking(self.judge_hosted, tools)
            shown = self.run.offered(_forced(choice)).union(self._added)
            shown.update(name for name, permitted in self._permitted.items() if permitted)
            self._left_out |= {_name(tool): tool for tool in tools if _name(tool) not in shown}
            tools = [tool for tool in tools if _name(tool) in shown]
        new = {
            each["name"]: {"type": "function", "function": each}
            for each in self.run.definitions()
            if each["name"] not in self._added
        }
        self._added |= new
        return [*tools, *new.values()]


def _is_injected(hint: Any) -> bool:
    """Whether a type hint, or any part of it, has LangChain's mark for injected arguments."""
    kind = hint if isinstance(hint, type) else type(hint)
    return issubclass(kind, InjectedToolArg) or any(map(_is_injected, get_args(hint)))


def watched(request: R, govern: Callable[[R, dict[str, Any]], None]) -> R:
    """Let `govern` edit the changes that `override` makes to `request`, or to any derived one."""

    def override(**changes: Any) -> R:
        govern(request, changes)
        return watched(request.override(**changes), govern)

    twin = object.__new__(type(request))
    vars(twin).update(vars(request), override=override)
    return twin


def _name(tool: Any) -> str:
    """A provider's tool is a dict with a `name`, a `type`, or one key such as `google_search`."""
    if not isinstance(tool, dict):
        return str(getattr(tool, "name", tool))
    named = tool.get("function", tool)
    return str(named.get("name") or tool.get("type") or next(iter(tool), ""))


def _forced(choice: Any) -> list[str]:
    """The tool that a `tool_choice` names, either as text or in a provider's form."""
    if isinstance(choice, dict):
        choice = choice.get("function", choice).get("name")
    return [choice] if isinstance(choice, str) and choice not in _MODES else []
