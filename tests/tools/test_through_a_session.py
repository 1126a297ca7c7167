from __future__ import annotations

import json
from datetime import date
from typing import Literal

import pytest

from agentkit import Catalog, Session, ToolContext, build_tool

pytestmark = pytest.mark.anyio


async def answer(function, arguments, **options):
    tool = build_tool(function, name="tool", **options)
    return await Session(Catalog([tool]), deps="deps").call("tool", arguments)


async def test_parameters_named_like_keywords_reach_the_function():
    def note(self: str, title: str, type: str, properties: str, required: str):
        return [self, title, type, properties, required]

    names = ["self", "title", "type", "properties", "required"]
    assert list(build_tool(note).input_schema["properties"]) == names
    assert (await answer(note, {name: name for name in names})).value == names


async def test_a_postponed_context_is_passed():
    def when(day: date, context: ToolContext[str]):
        return [day.year, context.deps]

    assert (await answer(when, '{"day": "2030-01-02"}')).value == [2030, "deps"]


async def test_empty_text_calls_a_tool_without_parameters():
    assert (await answer(lambda: "pong", "")).text == "pong"


async def test_a_list_sent_as_text_is_decoded_and_a_string_is_not():
    def post(ids: list[int], body: str):
        return [ids, body]

    sent = json.dumps({"ids": "[4,5]", "body": '{"k":1}'})
    assert (await answer(post, sent)).value == [[4, 5], '{"k":1}']


async def test_null_means_the_default_unless_null_is_allowed():
    def page(limit: int = 10, cursor: str | None = "start"):
        return [limit, cursor]

    assert (await answer(page, {"limit": None, "cursor": None})).value == [10, None]


async def test_a_predicate_sees_the_repaired_json():
    seen = []

    def plan(days: list[date], limit: int = 1): ...

    await answer(plan, {"days": '["2030-01-02"]', "limit": None}, destructive=seen.append)
    assert seen[0] == {"days": ["2030-01-02"]}


async def test_bad_arguments_never_reach_the_function():
    calls = []

    def plan(day: date):
        calls.append(day)

    for arguments in ("{", {"day": 1}, {"day": "soon"}, {"day": "2030-01-02", "x": 1}):
        assert (await answer(plan, arguments)).error == "invalid_arguments"
    assert calls == []


async def test_a_wrong_key_of_an_optional_mapping_is_named():
    def paint(amounts: dict[Literal["red", "blue"], int] | None = None): ...

    result = await answer(paint, {"amounts": {"reed": 1}})
    assert 'amounts: a key is wrong: got "reed". Did you mean "red"?' in result.text
