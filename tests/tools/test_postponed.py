from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NotRequired, TypedDict

import pytest

from agentkit.errors import DefinitionError
from agentkit.tools import ToolContext, build_tool

if TYPE_CHECKING:
    from decimal import Decimal


@dataclass
class Add:
    inner: Add | Negate | int
    op: Literal["add"]


@dataclass
class Negate:
    inner: Add | Negate | int
    op: Literal["negate"]


def test_the_context_is_found_even_if_its_deps_are_only_for_type_checks(call):
    @build_tool
    def f(a: int, one: ToolContext, two: ToolContext[Decimal]) -> Decimal:
        return a, one, two

    assert list(f.input_schema["properties"]) == ["a"]
    assert call(f, {"a": 1}, "context") == (1, "context", "context")


def test_local_and_recursive_types_resolve(call, refused):
    class Style(TypedDict):
        bold: NotRequired[bool]

    @dataclass
    class Node:
        style: Style
        children: list[Node] = field(default_factory=list)

    class Tools:
        @build_tool
        def walk(self, tree: Node):
            return tree

    tool = Tools().walk
    assert list(tool.input_schema["$defs"]) == ["Node"]
    assert call(tool, {"tree": {"style": {}, "children": [{"style": {}}]}}) == Node({}, [Node({})])
    assert "tree.children[0].style: required" in refused(
        tool, {"tree": {"style": {}, "children": [{}]}}
    )


def test_a_method_does_not_hide_the_type_of_its_name(call):
    class Tools:
        @build_tool
        def list(self): ...

        @build_tool
        def remove(self, ids: list[int]):
            return ids

    assert call(Tools().remove, {"ids": [1]}) == [1]


def test_a_name_that_is_out_of_reach_is_named_with_a_remedy():
    def f(amount: Decimal): ...

    with pytest.raises(DefinitionError, match=r"parameter 'amount'.*'Decimal'.*top level"):
        build_tool(f)


def test_a_deep_recursive_union_is_judged_without_trying_every_way_through(call, refused):
    @build_tool
    def evaluate(expression: Add | Negate):
        return expression

    def chain(leaf):
        for _ in range(48):
            leaf = {"inner": leaf, "op": "negate"}
        return {"expression": leaf}

    assert isinstance(call(evaluate, chain(1)).inner.inner, Negate)
    assert 'or an integer, got "one"' in refused(evaluate, chain("one"))
