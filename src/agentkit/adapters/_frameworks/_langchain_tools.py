"""Offers tools to a LangChain model.

The middleware is listed first, so later middleware can still add tools or swap a call's tool. It
does that with `request.override`. So the requests that go to it govern whatever they are given.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, get_args, get_type_hints

from agentkit._util.errors import needs_extra
from agentkit.adapters import kit
from agentkit.adapters._frameworks import _langchain as graph
from agentkit.adapters._frameworks import _langchain_model as models
from agentkit.adapters._frameworks._langchain_reply import with_legal_names

with needs_extra("langchain"):
    from langchain.agents.middleware.types import ModelRequest, ToolCallRequest
    from langchain_core.tools import BaseTool, InjectedToolArg
    from langchain_core.tools.base import get_all_basemodel_annotations
    from langchain_core.utils.function_calling import convert_to_openai_function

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
            schema = convert_to_openai_function(tool).get("parameters", {"type": "object"})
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
        self._from_model: set[int] = set()  # The `id()` of each tool that was bound to a model.

    async def judge_hosted(self, tools: Sequence[Any]) -> None:
        for name in self._unjudged(tools):
            self._permitted[name] = await self.run.permits(kit.NativeTool(name))

    def offer(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        tools = self._listed(request.tools, request.tool_choice)
        text = self.run.instructions()
        system = graph.with_instructions(request.system_message, text)
        messages = request.messages
        if self.schemas is not None:
            messages = [with_legal_names(each, self.graph_run.natives) for each in messages]
        request = request.override(tools=tools, system_message=system, messages=messages)
        return watched(request, self._relisted, self._fitted)

    def bound(self, request: ModelRequest[Any]) -> list[Any] | None:
        """The model's own tools, or `None` if LangChain would drop them for the agent's."""
        has_own = self._left_out or any(each not in self._added.values() for each in request.tools)
        if has_own or request.response_format is not None:
            return None
        return list(models.bound_options(request).get("tools") or ())

    def _fitted(self, request: ModelRequest[Any]) -> dict[str, Any]:
        """The fields that fit the model's own options to the request's tools."""
        fields: dict[str, Any] = {}
        if self.schemas is not None:
            self.run.warn_ungoverned(models.unreadable(request))
            bound = self.bound(request)
            kept = self._shown(bound or [])
            self._from_model.update(map(id, kept if request.tools else ()))
            if bound is not None and (kept or request.tools):
                fields = models.with_bound_tools(request, kept)
            elif not request.tools and (bound or self._left_out):
                fields = models.without_tool_options(request)
        has_format = request.response_format or "response_format" in models.bound_options(request)
        if has_format and request.tools:
            fields["model"] = models.allowing_loose_tools(request.model)
        return fields

    def _unjudged(self, tools: Sequence[Any]) -> set[str]:
        ours = self._added.values()
        hosted = [each for each in tools if isinstance(each, dict) and each not in ours]
        names = {_name(each) for each in hosted if not _is_search(each)}
        return names - self._permitted.keys() if self.schemas else set()

    def note(self, tools: Sequence[Any]) -> None:
        """Tell the run of the agent's own tools among these."""
        new = [tool for tool in tools if id(tool) not in self.graph_run.noted]
        own = [tool for tool in new if isinstance(tool, BaseTool)]
        if self.schemas is None:
            self.run.other_tools.update(tool.name for tool in own)
        elif own or not self.graph_run.natives:
            self.graph_run.declare(self.run, [(each, self.schemas.read(each)[0]) for each in own])

    def _relisted(self, request: ModelRequest[Any], changes: dict[str, Any]) -> None:
        if self.schemas is not None and ("tools" in changes or "tool_choice" in changes):
            choice = changes.get("tool_choice", request.tool_choice)
            tools = changes.get("tools", request.tools)
            tools = [each for each in tools if id(each) not in self._from_model]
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
            shown = self._shown(tools, self.run.offered(_forced(choice)).union(self._added))
            kept = {*map(id, shown)}
            self._left_out |= {_name(tool): tool for tool in tools if id(tool) not in kept}
            tools = shown
        new = {
            each["name"]: {"type": "function", "function": each}
            for each in self.run.definitions()
            if each["name"] not in self._added
        }
        self._added |= new
        return [*tools, *new.values()]

    def _shown(self, tools: list[Any], offered: Iterable[str] = ()) -> list[Any]:
        """The `offered` tools, and those that the provider runs and the session permits."""
        if self._unjudged(tools):
            graph.blocking(self.judge_hosted, tools)
        names = {*offered, *(name for name, permitted in self._permitted.items() if permitted)}
        shown = [tool for tool in tools if _is_search(tool) or _name(tool) in names]
        if len(shown) < len(tools) and not any(map(_is_searchable, shown)):
            return [tool for tool in shown if not _is_search(tool)]  # OpenAI would refuse it.
        return shown


def _is_search(tool: Any) -> bool:
    """The provider's tool search only loads tools that were judged, so it is not judged itself."""
    return isinstance(tool, dict) and str(tool.get("type")).startswith("tool_search")


def _is_searchable(tool: Any) -> bool:
    fields = tool if isinstance(tool, dict) else getattr(tool, "extras", None) or {}
    return bool(fields.get("defer_loading") or fields.get("type") == "namespace")


def _is_injected(hint: Any) -> bool:
    """Whether a type hint, or any part of it, has LangChain's mark for injected arguments."""
    kind = hint if isinstance(hint, type) else type(hint)
    return issubclass(kind, InjectedToolArg) or any(map(_is_injected, get_args(hint)))


def watched(
    request: R,
    govern: Callable[[R, dict[str, Any]], None],
    fitted: Callable[[R], dict[str, Any]] = lambda _: {},
) -> R:
    """Let `govern` edit the changes that `override` makes to `request`, or to any derived one.

    The fields that `fitted` gives are not inherited. It is asked again for each derived request.
    """

    def override(**changes: Any) -> R:
        govern(request, changes)
        return watched(request.override(**changes), govern, fitted)

    twin = object.__new__(type(request))
    vars(twin).update(vars(request), override=override, **fitted(request))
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
