"""Defining a tool, beside FastMCP and Pydantic AI.

Each library makes a tool of 50 new functions a round, and is asked for each one's JSON Schema.
A function has four typed parameters and a Google docstring. The libraries take turns, and the
figure is the median round. Imports are paid in a warm-up round that is not counted.

agentkit compiles a schema at its tool's first call, so a second figure includes checking one call.
"""

from typing import Literal

import fastmcp.tools
import pydantic_ai

from agentkit import build_tool
from benchmarks._measure import race, report

TOOLS = 50


def new_function():
    async def search(
        query: str,
        limit: int = 10,
        order: Literal["new", "old"] = "new",
        tags: list[str] | None = None,
    ) -> str:
        """Search the notes.

        Args:
            query: The words to look for.
            limit: The most notes to return.
            order: Which notes come first.
            tags: Only notes with one of these tags.
        """
        return query

    return search


def define_and_check(function):
    tool = build_tool(function)
    tool._binding.check({"query": "tea"})
    return tool.input_schema


SCHEMA_OF = {
    "agentkit": lambda function: build_tool(function).input_schema,
    "agentkit, with a first check": define_and_check,
    "FastMCP": lambda function: fastmcp.tools.Tool.from_function(function).parameters,
    "Pydantic AI": lambda function: pydantic_ai.Tool(function).tool_def.parameters_json_schema,
}


def main():
    for schema_of in SCHEMA_OF.values():
        assert list(schema_of(new_function())["properties"]) == ["query", "limit", "order", "tags"]
    seconds = race(
        {
            name: lambda schema_of=schema_of: [schema_of(new_function()) for _ in range(TOOLS)]
            for name, schema_of in SCHEMA_OF.items()
        }
    )
    for name, total in seconds.items():
        report(f"defining a tool, ms: {name}", total / TOOLS * 1000)
    peer = min(seconds["FastMCP"], seconds["Pydantic AI"])
    report("defining a tool: agentkit / the faster peer", seconds["agentkit"] / peer, at_most=0.4)


if __name__ == "__main__":
    main()
