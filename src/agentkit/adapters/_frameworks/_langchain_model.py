"""Reads and changes the tool options that a LangChain model holds by itself.

LangChain sends a model's own `tools` only in a request that has no other tools and no response
format. In any other request, it also drops all that `bind` or `bind_tools` had set.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from agentkit._util.errors import needs_extra

with needs_extra("langchain"):
    from langchain.agents.middleware import ModelRequest
    from langchain_core.language_models import BaseChatModel
    from langchain_core.runnables import RunnableBinding

_TOOL_OPTIONS = {"tools", "tool_choice", "parallel_tool_calls"}


def bound_options(request: ModelRequest[Any]) -> dict[str, Any]:
    """The options that LangChain would send if the request had no tools."""
    return {**(vars(_unbound(request.model)).get("model_kwargs") or {}), **_settings(request)}


def unreadable(request: ModelRequest[Any]) -> list[str]:
    """Names the places from which tools may reach the provider without being judged."""
    model = _unbound(request.model)
    if not isinstance(model, BaseChatModel):
        return [] if request.tools else [f"any tools that are bound inside {type(model).__name__}"]
    body = bound_options(request).get("extra_body") or vars(model).get("extra_body") or {}
    return ["the tools in the model's extra_body"] if "tools" in body else []


def with_bound_tools(request: ModelRequest[Any], kept: list[Any]) -> dict[str, Any]:
    """The fields that send the model's options and `kept` of its tools, beside the request's."""
    if not request.tools:
        return _edited(request, lambda old: old | {"tools": kept} if "tools" in old else old)
    settings = _settings(request)
    settings.pop("tools", None)
    choice = settings.pop("tool_choice", request.tool_choice)
    return {"tools": [*kept, *request.tools], "tool_choice": choice, "model_settings": settings}


def without_tool_options(request: ModelRequest[Any]) -> dict[str, Any]:
    """The fields for a request with no tools, in which OpenAI refuses any option about tools."""
    if _TOOL_OPTIONS.isdisjoint(bound_options(request)):
        return {}
    return _edited(request, lambda old: {key: old[key] for key in old.keys() - _TOOL_OPTIONS})


def allowing_loose_tools(model: Any) -> Any:
    """A copy of an OpenAI model that can send tools which are not strict beside a response format.

    Chat Completions takes them, but OpenAI's client refuses to parse the reply to such a request.
    Not every schema has a strict form, so the whole list goes in `extra_body`, which is not parsed.
    """
    if isinstance(model, RunnableBinding):
        return model.model_copy(update={"bound": allowing_loose_tools(model.bound)})
    if not hasattr(type(model), "_use_responses_api"):
        return model
    copy = model.model_copy()
    vars(copy)["bind_tools"] = partial(_bind_loose_tools, copy)
    return copy


def _bind_loose_tools(model: Any, *arguments: Any, **options: Any) -> Any:
    bound = type(model).bind_tools(model, *arguments, **options)
    sent = {"extra_body": model.extra_body, **model.model_kwargs, **bound.kwargs}
    # No public API tells which of OpenAI's two APIs a request will use.
    if "response_format" not in sent or model._use_responses_api(sent):  # noqa: SLF001
        return bound
    strict = [tool for tool in sent["tools"] if tool.get("function", {}).get("strict")]
    body = {"tools": sent["tools"], **(sent["extra_body"] or {})}
    return bound.bind(tools=strict, extra_body=body)


def _edited(request: ModelRequest[Any], edit: Callable[[Any], Any]) -> dict[str, Any]:
    """The fields in which `edit` has changed each mapping that `bound_options` reads."""
    model = _unbound(request.model)
    if options := vars(model).get("model_kwargs"):
        model = model.model_copy(update={"model_kwargs": edit(options)})
    if isinstance(outer := request.model, RunnableBinding):
        model = outer.model_copy(update={"bound": model, "kwargs": edit(outer.kwargs)})
    return {"model": model, "model_settings": edit(request.model_settings)}


def _settings(request: ModelRequest[Any]) -> dict[str, Any]:
    """The options that were bound to the model, and the request's own, which win."""
    bound = request.model.kwargs if isinstance(request.model, RunnableBinding) else {}
    return {**bound, **request.model_settings}


def _unbound(model: Any) -> Any:
    return model.bound if isinstance(model, RunnableBinding) else model
