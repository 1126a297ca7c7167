import collections
import dataclasses
import datetime
import enum
import json
import types
import uuid
from pathlib import PurePosixPath

import attrs
import pydantic
import pytest

from agentkit import Image, ToolResult
from agentkit.results._render import to_result

PICTURE = Image(b"png")


@dataclasses.dataclass
class Data:
    path: PurePosixPath


@attrs.frozen
class Attrs:
    n: int


class Model(pydantic.BaseModel):
    day: datetime.date


class Colour(enum.StrEnum):
    RED = "red"


class Markup(str):
    pass


class Metres(float):
    pass


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("as it is\n", "as it is\n"),
        (Markup("<b>"), "<b>"),
        (None, ""),
        (False, "false"),
        ([], "[]"),
        ({"名": ["é", 1.5, None]}, '{"名":["é",1.5,null]}'),
        ({None: 1, True: 2, 3: 4}, '{"null":1,"true":2,"3":4}'),
        (["bad\udcff"], '["bad\udcff"]'),
        ([Data(PurePosixPath("/a")), Attrs(1)], '[{"path":"/a"},{"n":1}]'),
        (Model(day=datetime.date(2020, 1, 2)), '{"day":"2020-01-02"}'),
        ([Colour.RED, {1}, Markup("x"), Metres(2)], '["red",[1],"x",2.0]'),
        (uuid.UUID(int=0), json.dumps(str(uuid.UUID(int=0)))),
        (types.MappingProxyType({"a": collections.deque([1])}), '{"a":[1]}'),
        ({"a": 1}.keys(), '["a"]'),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_becomes_text_and_is_kept_for_the_host(value, text):
    result = to_result(value, "c")
    assert (result.text, result.error, result.call_id) == (text, None, "c")
    assert result.value is value


def test_images_are_set_apart_from_the_text():
    assert to_result(PICTURE, "c") == ToolResult("", value=PICTURE, images=(PICTURE,), call_id="c")
    result = to_result(("A chart", PICTURE, {"n": 1}, PICTURE), "c")
    assert (result.text, result.images) == ('A chart\n{"n":1}', (PICTURE, PICTURE))


def test_a_returned_result_is_passed_on_but_does_not_wait_for_approval():
    assert to_result(ToolResult("t", value=1), "c") == ToolResult("t", value=1, call_id="c")
    assert to_result(ToolResult("t", error="needs_approval"), "c").error == "denied"


def cycle():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize("make", [object, cycle, lambda: iter("ab"), lambda: ToolResult(5)])
def test_what_cannot_be_shown_fails_and_says_that_the_tool_ran(make):
    value = make()
    result = to_result(value, "c")
    assert result.error == "failed"
    assert "did run" in result.text
    assert result.value is value
    assert isinstance(result.exception, Exception)
