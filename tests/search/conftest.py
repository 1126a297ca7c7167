import pytest

from agentkit.tools import build_tool


@pytest.fixture(scope="session")
def tool():
    """`tool("name", "description", ...)` makes a tool that is only searched."""

    def make(name, description="", schema=None, **options):
        return build_tool(
            lambda **arguments: None,
            name=name,
            description=description,
            input_schema=schema or {"type": "object"},
            **options,
        )

    return make


@pytest.fixture(scope="session")
def names():
    """`names(index, query, ...)` gives the names that a search finds."""
    return lambda index, *args, **options: [tool.name for tool in index.search(*args, **options)]
