"""A model is never offered a parameter that the host fixed or that a framework injects."""

import dataclasses
import functools
from typing import Annotated

import agents
import google.adk.tools as adk
import pydantic
import pydantic_ai
import pytest
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import InjectedToolArg, InjectedToolCallId, StructuredTool
from langgraph.prebuilt import InjectedState, ToolRuntime

from agentkit import Catalog, build_tool
from agentkit.errors import DefinitionError


def orders(user: str, query: str):
    """List a user's orders."""
    return user, query


def passing_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@functools.wraps(orders)
def own_orders(query):
    return orders("ana", query)


@functools.wraps(orders)
def own_orders_and_more(query, *more):
    return orders("ana", query, *more)


class AsAna:
    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self, query):
        return self.__wrapped__("ana", query)


class Shop:
    def orders(self, user: str, query: str):
        return user, query

    __call__ = own = functools.partialmethod(orders, user="ana")


BY_KEYWORD = functools.partial(orders, user="ana")


@pytest.mark.parametrize(
    "function",
    [
        functools.update_wrapper(functools.partial(orders, user="ana"), orders),
        functools.update_wrapper(functools.partial(orders, "ana"), orders),
        passing_on(functools.update_wrapper(functools.partial(orders, "ana"), orders)),
        passing_on(BY_KEYWORD),
        functools.cache(BY_KEYWORD),
        functools.partial(passing_on(orders), user="ana"),
        functools.partial(build_tool(orders), user="ana"),
        functools.update_wrapper(functools.partial(Shop().orders, "ana"), Shop().orders),
        own_orders,
        own_orders_and_more,
        AsAna(orders),
        Shop().own,
        Shop(),
    ],
)
def test_a_fixed_parameter_is_not_offered_however_it_is_wrapped(function, call, refused):
    derived = build_tool(function, name="orders")
    assert list(derived.input_schema["properties"]) == ["query"]
    for tool in (derived, derived.replace(input_schema={"type": "object"})):
        assert call(tool, {"query": "tea"}) == ("ana", "tea")
        assert "user" in refused(tool, {"query": "tea", "user": "bob"})


@dataclasses.dataclass
class Filter:
    user: Annotated[str, InjectedToolArg]


class Query(pydantic.BaseModel):
    alternatives: list["Query"]
    user: Annotated[str, InjectedToolArg]


@pytest.mark.parametrize(
    "hint",
    [
        Annotated[str, InjectedToolArg],
        Annotated[str, "The user.", InjectedToolArg()] | None,
        Annotated[str, InjectedToolCallId],
        Annotated[dict, InjectedState],
        Annotated[str, InjectedState("user")],
        ToolRuntime,
        RunnableConfig,
        pydantic_ai.RunContext[str],
        agents.RunContextWrapper[str],
        agents.tool_context.ToolContext,
        adk.ToolContext,
        "RunContext[ImportedOnlyForTypeChecks]",
        Filter,
        list[Query],
    ],
)
def test_an_injected_parameter_is_an_error_that_points_to_govern(hint, taking):
    with pytest.raises(DefinitionError, match=r"'x'.*govern=True"):
        taking(hint)


def test_a_parameter_that_is_injected_by_name_is_an_error_too():
    with pytest.raises(DefinitionError, match=r"'tool_context'.*govern=True"):
        build_tool(lambda query, tool_context: None, name="t")


def test_an_injected_parameter_may_be_fixed_or_left_out_of_an_explicit_schema(call, refused):
    def whose(user: Annotated[str, InjectedToolArg] = "guest", **others):
        return user

    fixed = build_tool(functools.partial(whose, user="ana"), input_schema={})
    left_out = build_tool(whose, input_schema={})
    assert (call(fixed, {}), call(left_out, {})) == ("ana", "guest")
    assert "user cannot be set" in refused(left_out, {"user": "bob"})
    with pytest.raises(DefinitionError, match="govern=True"):
        build_tool(whose, input_schema={"properties": {"user": {}}})


@pytest.mark.parametrize(
    "make",
    [
        StructuredTool.from_function,
        pydantic_ai.Tool,
        lambda function: pydantic_ai.FunctionToolset([function]),
        agents.function_tool,
        adk.FunctionTool,
    ],
)
def test_a_frameworks_tool_is_an_error_that_points_to_govern(make):
    for use in (build_tool, lambda tool: Catalog([tool])):
        with pytest.raises(DefinitionError, match="govern=True"):
            use(make(orders))
