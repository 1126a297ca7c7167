"""A slip with one reading is repaired, and a slip with two is refused."""

import json
from typing import Annotated

import annotated_types
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from agentkit import Extension, Session, build_tool
from agentkit.tools._arguments import MAX_DEPTH, InvalidArguments, parse_arguments
from agentkit.tools._validation._validator import SchemaValidator

INT, NUMBER, TEXT = {"type": "integer"}, {"type": "number"}, {"type": "string"}
BOOL, NULL = {"type": "boolean"}, {"type": "null"}


def array(items):
    return {"type": "array", "items": items}


def either(*branches):
    return {"anyOf": list(branches)}


def closed(required=(), /, **properties):
    rules = {"required": list(required), "additionalProperties": False}
    return {"type": "object", "properties": properties, **rules}


@pytest.mark.parametrize(
    ("schema", "sent", "received"),
    [
        (INT, "42", 42),
        (INT, " -7 ", -7),
        (NUMBER, "1.5e3", 1500.0),
        (NUMBER, "-.5", -0.5),
        (NUMBER, "3.14159265358979323846", 3.141592653589793),
        (INT, "5.0", 5),
        (INT, "1e23", 10**23),
        ({"type": ["integer", "null"]}, "9007199254740993.0", 9007199254740993),
        ({"enum": ["true", "false", "auto"]}, False, "false"),
        (BOOL, "false", False),
        (BOOL, "True", True),
        (either(INT, NULL), "None", None),
        ({"type": ["integer", "boolean"]}, "1", 1),
        (TEXT, 9502127, "9502127"),
        ({"enum": [1, 2]}, "2", 2),
        ({"enum": ["NA", "EU"]}, "na", "NA"),
        (TEXT | {"enum": ["in_progress", "done"]}, "In Progress", "in_progress"),
        (array(TEXT), "app/views", ["app/views"]),
        (either(array(TEXT), NULL), "New York", ["New York"]),
        (array(INT), "5", [5]),
        (array(INT), ["1", 2], [1, 2]),
        (array(TEXT), "['a', 'b']", ["a", "b"]),
        (array(closed("a", a=INT)), {"a": "1"}, [{"a": 1}]),
        (array(closed("a", a=INT)), '{"a": 1}', [{"a": 1}]),
        (INT, [5], 5),
        (either(INT, array(INT)), "42", 42),
        (either(array(INT), array(TEXT)), "[4]", [4]),
        (closed(a_b=TEXT, size=INT), {"aB": 1, "Size": "1"}, {"a_b": "1", "size": 1}),
        ({"properties": {"user_id": INT}, "required": ["user_id"]}, {"userId": 1}, {"user_id": 1}),
        (closed(size=INT, page=INT), {"size": "null", "page": "None"}, {}),
        ({"prefixItems": [INT, BOOL]}, ["1", "true"], [1, True]),
        (array(INT), ["1"] * 3000, [1] * 3000),
    ],
)
def test_a_value_with_one_reading_is_repaired(schema, sent, received, echo, call):
    assert repr(call(echo(closed(x=schema)), {"x": sent})) == repr({"x": received})


@pytest.mark.parametrize(
    ("schema", "sent"),
    [
        *((INT, text) for text in ("1,000", "1.000", "010", "0x10", "1.5", "", "٤٢", "4 2")),
        (INT, "1.0000000000000000001"),
        *((NUMBER, text) for text in (".", "-", "e5", ".e5", "00.5")),
        (TEXT | {"contentEncoding": "base64"}, 1234),
        (either(array(TEXT), NULL), "none"),
        *((array(TEXT), f"a{separator}b") for separator in "\t\r；،"),
        (INT, True),
        (closed("a", a=array(TEXT)), {"a": "null"}),
        (INT | {"maximum": 9}, "10"),
        (NUMBER, "NaN"),
        (TEXT, 1.10),
        (TEXT, True),
        (TEXT, ["a"]),
        (TEXT, {"a": 1}),
        *((array(TEXT), text) for text in ("a,b", "a\nb", "", "none", '["a", "b', "[a]")),
        (either(array(TEXT), INT), "42"),
        (array(array(INT)), [1, 2]),
        (array({}), {"items": [1]}),
        (array({}), {"0": "a"}),
        (array({}), {}),
        ({"enum": ["Mb", "MB"]}, "mb"),
        ({"enum": ["1h", "1M"]}, "1m"),
        ({"enum": ["en_US"]}, "en"),
        ({"enum": ["UTC-1", "UTC+1"]}, "UTC 1"),
        (either(INT | {"minimum": 1}, TEXT), 0),
        (either(closed(a=INT, b=TEXT), closed(a=TEXT, b=INT)), {"a": "1", "b": "2"}),
        (closed(user_id=INT, userid=INT), {"userId": 1}),
        (closed(user_id=INT), {"userId": 1, "user_id": 2}),
        (closed(user_id=INT), {"userId": 1, "UserID": 2}),
        (closed(file_path=TEXT), {"path": "a"}),
        ({"allOf": [INT, TEXT]}, "1"),
    ],
)
def test_a_value_with_two_readings_or_none_is_refused(schema, sent, echo, refused):
    assert refused(echo(closed(x=schema)), {"x": sent}).startswith("Invalid arguments:\n- x")


def test_a_refusal_names_only_what_could_not_be_repaired(echo, refused):
    text = refused(echo(closed(size=INT, page=INT)), {"size": "5", "page": "last"})
    assert "page:" in text
    assert "size" not in text


@pytest.mark.parametrize("inner", [{"q": "a"}, '{"q": "a"}'])
def test_arguments_inside_a_wrapper_are_taken_out(inner, echo, call, refused):
    assert call(echo(closed("q", q=TEXT)), {"arguments": inner}) == {"q": "a"}
    assert "q: required" in refused(echo(closed("q", q=TEXT, arguments={})), {"arguments": inner})


def test_deeply_nested_alternatives_are_not_repaired_in_every_combination(echo, call):
    tool = echo(either(*(closed(n=INT, next={"$ref": "#"}, tag={"const": t}) for t in "abc")))
    sent, meant = {"tag": "c", "n": "1"}, {"tag": "c", "n": 1}
    for _ in range(MAX_DEPTH - 2):
        sent, meant = {"next": sent, "tag": "c"}, {"next": meant, "tag": "c"}
    assert call(tool, sent) == meant


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ('{"a": "one\ntwo\r\n\tthree"}', "one\ntwo\r\n\tthree"),
        ('{"a": "\x1b[0m"}', "\x1b[0m"),
        ('{"a": [1, 2,],\n}', [1, 2]),
        ('{"a": "it\'s [1,] True: \\"x\\"",}', 'it\'s [1,] True: "x"'),
        ("{'a': ['it\\'s \"x\"', True, None]}", ['it\'s "x"', True, None]),
        ("{a: 1e3}", 1000),
        ('```json\n{"a": "```"}\n```', "```"),
        ('\ufeff{"a": 1}', 1),
        (json.dumps(json.dumps({"a": 1})), 1),
        (r'{"a": "^\d+\.\w$"}', r"^\d+\.\w$"),
        (r'{"a": "C:\Users\me"}', r"C:\Users\me"),
    ],
)
def test_text_with_one_reading_is_read(text, meant):
    assert parse_arguments(text) == {"a": meant}


@pytest.mark.parametrize(
    "text",
    [
        r'{"a": "C:\new\dir"}',
        r'{"from": "C:\temp\new.txt", "to": "C:\Users\me"}',
        r'{"a": "\x1b[0m"}',
        r'{"a": "\U0001F600"}',
        r'{"a": "my\_file"}',
        '{"a": "it\\\'s"}',
        '{"a": "one\\\ntwo"}',
        '{"a": "say "hi""}',
        "{'a': 'it's'}",
        '{"a": word}',
        '{"a": [,]}',
        '{"a": [1,,]}',
        '{"a": [1, ...]}',
        '{"a": 1} {"a": 2}',
        pytest.param('{"a": ' + '\\"' * 1_000_000, id="quotes"),
    ],
)
def test_text_with_two_readings_or_none_is_refused(text):
    with pytest.raises(InvalidArguments, match="not valid JSON"):
        parse_arguments(text)


@pytest.mark.parametrize(
    "whole", ['{"a": "x}\n", "b": [{"c": 12}, true],}', "{'a': '}', b: {'c': None}}"]
)
def test_cut_off_text_is_never_completed(whole):
    assert parse_arguments(whole)
    for length in range(1, len(whole)):
        with pytest.raises(InvalidArguments):
            parse_arguments(whole[:length])


@pytest.mark.parametrize("extra", [{}, {"multipleOf": 1}], ids=["compiled", "jsonschema"])
@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^\p{L}+$", "Zoë", "p{L}"),
        (r"^(?<y>\d+)-\k<y>$", "1-1", "1-2"),
        (r"^[\w-.]+$", "a-b.c", "a/b"),
        (r"^[\p{L}\d-.\_]+$", "é-1._", "{}"),
        (r"^\u{1F600}$", "😀", "u"),
        (r"^[^]{2}$", "a\n", "a"),
        (r"\A[a-z]+\z", "abc", "Aabcz"),
        (r"^(?<n>a){x}$", "a{x}", "a"),
    ],
)
def test_an_ecma_pattern_is_enforced(pattern, good, bad, extra, echo, call, refused):
    tool = echo(closed(x={"pattern": pattern} | extra))
    assert call(tool, {"x": good}) == {"x": good}
    assert "expected a string that matches" in refused(tool, {"x": bad})
    keyed = echo({"patternProperties": {pattern: INT}, "additionalProperties": False})
    assert call(keyed, {good: "1"}) == {good: 1}
    assert "unknown name" in refused(keyed, {bad: 1})


def test_an_escape_of_another_dialect_is_not_read_as_a_letter(echo, refused):
    assert "schema is faulty" in refused(echo(closed(x={"pattern": r"^\h$"})), {"x": "h"})


def test_a_type_hint_may_have_an_ecma_pattern(taking, call, refused):
    class Pattern(annotated_types.BaseMetadata):
        pattern = r"^\p{L}+$"

    tool = taking(Annotated[str, Pattern()])
    assert call(tool, {"x": "é"}) == "é"
    assert "matches" in refused(tool, {"x": "1"})


@pytest.mark.anyio
async def test_guards_and_approvers_see_the_repaired_call():
    seen = []

    class Watch(Extension):
        def guard(self, check):
            seen.append(dict(check.arguments))

    def approve(request):
        seen.append(dict(request.call.arguments))
        return True

    @build_tool(destructive=lambda arguments: arguments["force"] is True)
    def remove(paths: list[str], force: bool):
        """Remove files."""
        return paths

    session = Session([remove], use=[Watch()], approve=approve)
    result = await session.call("functions.Remove", "{'Paths': 'app/views', 'force': 'true'}")
    assert result.value == ["app/views"]
    assert seen == [{"paths": ["app/views"], "force": True}] * 3


NAMES = st.sampled_from(["size", "Size", "user_id", "userId", "input"])
SCALARS = [None, True, 0, 1, 1.5, "", "1", "1.5", "true", "null", "Red", "red", "a,b", "[1]", "{}"]
VALUES = st.recursive(
    st.sampled_from(SCALARS),
    lambda inner: st.one_of(
        st.lists(inner, max_size=2),
        st.dictionaries(NAMES, inner, max_size=2),
        inner.map(json.dumps),
    ),
    max_leaves=4,
)
SCHEMAS = st.recursive(
    st.sampled_from([INT, NUMBER, TEXT, BOOL, NULL, {"enum": ["red", 1]}, INT | {"minimum": 1}]),
    lambda inner: st.one_of(
        inner.map(array),
        st.dictionaries(NAMES, inner, max_size=2).map(lambda fields: closed(**fields)),
        st.dictionaries(
            st.sampled_from(["anyOf", "oneOf", "allOf"]),
            st.lists(inner, min_size=1, max_size=2),
            min_size=1,
            max_size=1,
        ),
    ),
    max_leaves=4,
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(SCHEMAS, st.lists(VALUES, min_size=4, max_size=4))
def test_repairs_never_change_valid_arguments_and_give_valid_ones(part, values):
    schema = closed(x=part, y=INT, z=TEXT)
    ours, is_valid = SchemaValidator(schema), Draft202012Validator(schema).is_valid
    for value in (*values, *SCALARS):
        sent = {"x": value, "z": "1"}
        before = repr(sent)
        if is_valid(sent):
            assert ours.validate(sent) is sent
            # A valid value also stays as it is beside one that is repaired.
            assert repr(ours.validate(sent | {"y": "1"})) == repr(sent | {"y": 1})
        else:
            try:
                repaired = ours.validate(sent)
            except InvalidArguments as error:
                repaired = str(error)
            if isinstance(repaired, str):
                assert repaired.startswith("Invalid arguments:\n- x")
            else:
                assert is_valid(repaired)
                assert repaired["z"] == "1"
        assert repr(sent) == before
