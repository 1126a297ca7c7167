"""`agentkit tools`."""

import click

from agentkit.cli._definitions import read_definitions
from agentkit.cli._output import echo, echo_json, json_option, one_line
from agentkit.search import Index, LocalEmbedder


@click.group("tools")
def command() -> None:
    """Work with tool definitions."""


@command.command()
@click.argument("file")
@click.argument("query")
@click.option(
    "--limit", type=click.IntRange(min=1), default=5, show_default=True, help="The most matches."
)
@click.option("--semantic", is_flag=True, help="Also rank by meaning. Needs the semantic extra.")
@json_option
def search(file: str, query: str, limit: int, semantic: bool, as_json: bool) -> None:
    """Rank the MCP tool definitions in FILE for QUERY, best first.

    FILE holds JSON Lines, a JSON list or a tools/list reply. Give - for standard input.
    """
    with click.open_file(file, "rb") as stream:
        tools = read_definitions(stream, "standard input" if file == "-" else file)
    found = Index(tools, embedder=LocalEmbedder() if semantic else None).search(query, limit)
    if as_json:
        echo_json([{"name": tool.name, "description": tool.description} for tool in found])
    elif found:
        width = max(len(one_line(tool.name)) for tool in found)
        for tool in found:
            summary = one_line(tool.description)
            summary = summary if len(summary) <= 80 else f"{summary[:79]}…"
            echo(f"{one_line(tool.name):<{width}}  {summary}".rstrip())
    else:
        echo(f"None of the {len(tools)} tools matches. Try other words.", err=True)
