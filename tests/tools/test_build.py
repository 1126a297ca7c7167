import functools
import inspect
import subprocess
import sys

import pytest

from agentkit.errors import DefinitionError
from agentkit.tools import ToolContext, build_tool

CONTEXT = object()


def add(a: int, b: int = 1) -> int:
    """Add two numbers.

    Args:
        a: The first.
    """
    return a + b


def names(tool):
    return list(tool.input_schema["properties"])


def test_the_three_forms_give_one_compact_schema():
    for tool in (build_tool(add), build_tool()(add), build_tool(read_only=True)(add)):
        assert (tool.name, tool.description) == ("add", "Add two numbers.")
        assert tool.input_schema == {
            "type": "object",
            "properties": {
                "a": {"type": "integer", "description": "The first."},
                "b": {"type": "integer", "default": 1},
            },
            "required": ["a"],
            "additionalProperties": False,
        }


def test_what_is_not_declared_is_unsafe():
    tool = build_tool(add)
    assert not any([tool.read_only, tool.concurrency_safe, tool.destructive, tool.defer])
    assert (tool.interrupt, tool.max_result_chars, tool.timeout) == ("block", 30_000, None)


def test_a_tool_still_looks_and_works_like_its_function():
    tool = build_tool(add, name="plus")
    assert tool(2, b=3) == 5
    assert inspect.signature(tool) == inspect.signature(add)
    assert (tool.__name__, tool.__doc__) == ("add", add.__doc__)


def test_a_tool_can_be_built_again_with_other_options():
    tool = build_tool(build_tool(add, read_only=True), defer=True)
    assert (tool.read_only, tool.defer, tool.function) == (True, True, add)


@pytest.mark.parametrize(
    "doc",
    [
        "Find it.\n\n    Args:\n        x (str): What to\n            find.\n    ",
        "Find it.\n\n    Parameters\n    ----------\n    x : str\n        What to find.\n    ",
        "Find it.\n\n    :param x: What to find.\n    :returns: It.\n    ",
        "Args:\n        x: What to find.\n    ",
        "\n    Args:\n        x: What to find.\n    ",
        "Args:\n        x: What to find.\n\n    Returns:\n        It.\n    ",
        ":param x: What to find.",
    ],
)
def test_each_docstring_style_describes_the_parameters(doc):
    def find(x: str): ...

    find.__doc__ = doc
    tool = build_tool(find)
    assert tool.description == ("Find it." if doc.startswith("Find") else "")
    assert tool.input_schema["properties"]["x"]["description"] == "What to find."


def test_a_docstring_that_does_not_parse_is_kept_whole():
    def find(x: str):
        """Find it.

        Args:
            whatever you like
        """

    assert "whatever you like" in build_tool(find).description


def test_a_method_works_through_each_instance(call):
    class Counter:
        def __init__(self, start):
            self.start = start

        @build_tool(read_only=True)
        def plus(self, n: int):
            return self.start + n

        @build_tool
        @classmethod
        def kind(cls, suffix: str):
            return cls.__name__ + suffix

        @build_tool
        @staticmethod
        def double(n):
            return 2 * n

        def minus(self, n: int):
            return self.start - n

    one, ten = Counter(1), Counter(10)
    assert Counter.plus._binding.unbound
    assert build_tool(Counter.minus)._binding.unbound
    assert not one.plus._binding.unbound
    assert names(one.plus) == list(inspect.signature(one.plus).parameters) == ["n"]
    assert (call(one.plus, {"n": 1}), call(ten.plus, {"n": 1}), ten.plus(2)) == (2, 11, 12)
    assert call(build_tool(ten.minus), {"n": 1}) == 9
    assert call(Counter.kind, {"suffix": "!"}) == "Counter!"
    assert call(one.double, {"n": 2}) == 4


def test_a_plain_tool_kept_on_a_class_stays_as_it_is():
    class Holder:
        tool = build_tool(add)

    assert Holder().tool is Holder.tool


def test_a_model_cannot_change_what_a_partial_fixed(call, refused):
    tool = build_tool(functools.partial(add, b=10))
    assert (tool.name, tool.description, names(tool)) == ("add", "Add two numbers.", ["a"])
    assert call(tool, {"a": 1}) == 11
    assert "b: unknown" in refused(tool, {"a": 1, "b": 2})
    pinned = build_tool(functools.partial(lambda **k: k, root="/"), name="x", input_schema={})
    assert "root cannot be set" in refused(pinned, {"root": "/etc"})


def test_async_is_seen_through_objects_partials_and_decorators():
    async def fetch(url: str): ...

    class Fetcher:
        """Fetch a page."""

        async def __call__(self, url: str): ...

    @functools.wraps(add)
    async def async_wrapper(*args, **kwargs): ...

    @functools.wraps(fetch)
    def sync_wrapper(*args, **kwargs): ...

    for function in (fetch, Fetcher(), functools.partial(Fetcher()), async_wrapper):
        assert build_tool(function)._binding.is_async
    for function in (add, sync_wrapper, functools.cache(add)):
        assert not build_tool(function)._binding.is_async
    tool = build_tool(Fetcher())
    assert (tool.name, tool.description, names(tool)) == ("Fetcher", "Fetch a page.", ["url"])


def test_positional_only_parameters_are_passed_in_order(call):
    @build_tool
    def f(context: ToolContext, a: int = 1, b: int = 2, /, *, c: int):
        return context, a, b, c

    assert call(f, {"b": 5, "c": 6}, CONTEXT) == (CONTEXT, 1, 5, 6)


@pytest.mark.parametrize("hint", [ToolContext, ToolContext[int], ToolContext | None])
def test_the_context_is_passed_and_hidden(hint, taking, call, refused):
    tool = taking(hint)
    assert names(tool) == []
    assert call(tool, "", CONTEXT) is CONTEXT
    assert "x: unknown" in refused(tool, {"x": 1})


def test_a_model_cannot_supply_the_context_under_an_open_schema(call, refused):
    def handler(context: ToolContext, **arguments):
        return context, arguments

    tool = build_tool(handler, input_schema={"type": "object"})
    assert call(tool, {"a-b": 1, "self": 2}, CONTEXT) == (CONTEXT, {"a-b": 1, "self": 2})
    assert "context cannot be set" in refused(tool, {"context": 1})
    with pytest.raises(DefinitionError, match="positional-only"):
        build_tool(handler, input_schema={"properties": {"context": {}}})


def test_a_positional_only_context_leaves_its_name_free(call):
    def handler(context: ToolContext, /, **arguments):
        return context, arguments

    tool = build_tool(handler, input_schema={"properties": {"context": {}}})
    assert call(tool, {"context": 1}, CONTEXT) == (CONTEXT, {"context": 1})


def test_a_name_that_the_handler_lacks_is_the_models_mistake(refused):
    assert "c: unknown" in refused(build_tool(add, input_schema={}), {"a": 1, "c": 2})


def test_replacing_the_function_or_schema_changes_what_is_enforced(call, refused):
    def shout(text: str):
        return text.upper()

    tool = build_tool(add, read_only=True)
    other = tool.replace(function=shout)
    assert (names(other), other.read_only, call(other, {"text": "a"})) == (["text"], True, "A")
    small = tool.replace(input_schema={"properties": {"a": {"maximum": 5}}})
    assert "at most 5" in refused(small, {"a": 6})
    assert "at most 5" in refused(small.replace(function=lambda a: a), {"a": 6})
    assert call(tool, {"a": 6}) == 7


def test_a_given_schema_is_copied(echo):
    schema = {"required": ["a"]}
    tool = echo(schema)
    schema["required"].clear()
    assert tool.input_schema == {"required": ["a"]}


def generator():
    yield


async def async_generator():
    yield


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (generator, {}, "generator"),
        (async_generator, {"input_schema": {}}, "generator"),
        (lambda: None, {}, "pass name"),
        (lambda *rest: None, {"name": "x"}, "'rest'.*input_schema"),
        (lambda **rest: None, {"name": "x"}, "'rest'.*input_schema"),
        ("add", {}, "needs a function"),
        (add, {"readonly": True}, "use read_only"),
        (add, {"timeout": 0}, "positive"),
        (add, {"input_schema": "{}"}, "mapping"),
    ],
)
def test_a_mistake_fails_when_the_tool_is_built(function, options, cause):
    with pytest.raises(DefinitionError, match=cause):
        build_tool(function, **options)


def test_importing_loads_no_slow_library():
    slow = "{'msgspec', 'jsonschema', 'docstring_parser', 'pydantic'}"
    code = f"import sys, agentkit, agentkit.tools; print({slow} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
