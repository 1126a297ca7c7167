import pytest

from agentkit.tools import build_tool
from agentkit.tools._arguments import InvalidArguments, parse_arguments


@pytest.fixture
def call():
    """`call(tool, arguments)` parses, checks and invokes, as a session does."""

    def run(tool, arguments, context=None):
        _, values = tool._binding.check(parse_arguments(arguments))
        return tool._binding.invoke(values, context)

    return run


@pytest.fixture
def refused(call):
    """`refused(tool, arguments)` gives the text that the model would read."""

    def run(tool, arguments):
        with pytest.raises(InvalidArguments) as caught:
            call(tool, arguments)
        assert len(str(caught.value)) <= 1000
        return str(caught.value)

    return run


@pytest.fixture
def echo():
    """`echo(schema)` is a tool with that schema, which returns its arguments."""
    return lambda schema: build_tool(lambda **given: given, name="echo", input_schema=schema)


@pytest.fixture
def taking():
    """`taking(hint)` is a tool with one parameter `x` of that type, which it returns."""

    def build(hint, *default):
        def take(x):
            return x

        take.__annotations__ = {"x": hint}
        take.__defaults__ = default
        return build_tool(take)

    return build
