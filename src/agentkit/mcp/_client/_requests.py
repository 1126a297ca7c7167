"""The protocol's requests that agentkit makes of a server, with their paging."""

from collections.abc import Awaitable, Callable
from typing import Any

from mcp import Client, MCPError, types

from agentkit._util.text import encodable
from agentkit.mcp._client._failures import is_disconnect
from agentkit.mcp._client._listing import Listing
from agentkit.mcp._client._resources import READ
from agentkit.mcp._definitions import Definition, logger, normalize, without_secrets
from agentkit.mcp._results import from_mcp
from agentkit.tools import ToolContext, ToolResult
from agentkit.tools._internal import wants_progress

MAX_PAGES = 1_000
MAX_INSTRUCTION_CHARS = 2_000


async def fetch_listing(
    client: Client, server: str, hide: Callable[[str], str]
) -> tuple[Listing, bool]:
    """Return what the server offers, and whether it says that its tools are the same for all."""
    pages = await _pages(client.list_tools, server)
    found: dict[str, Definition] = {}
    for tool in (tool for page in pages for tool in page.tools):
        found.setdefault(tool.name, normalize(tool.model_dump(by_alias=True)))
    instructions = hide(encodable(client.instructions or "")).strip()
    if (extra := len(instructions) - MAX_INSTRUCTION_CHARS) > 0:
        instructions = f"{instructions[:MAX_INSTRUCTION_CHARS]} [... {extra} characters cut]"
    has_resources = client.server_capabilities.resources is not None
    listing = Listing(without_secrets([*found.values()], hide), instructions, has_resources)
    return listing, bool(pages) and all(page.cache_scope == "public" for page in pages)


async def call_tool(
    client: Client, name: str, arguments: dict[str, Any], context: ToolContext
) -> ToolResult:
    async def report(progress: float, total: float | None, message: str | None) -> None:
        context.progress(progress, total, message or "")

    progress = report if wants_progress(context) else None
    return await from_mcp(await client.call_tool(name, arguments, progress_callback=progress))


async def call_resource_tool(
    client: Client, server: str, name: str, arguments: dict[str, Any]
) -> ToolResult:
    if name == READ:
        contents = (await client.read_resource(arguments["uri"])).contents
        blocks: list[types.ContentBlock] = [types.EmbeddedResource(resource=c) for c in contents]
        empty = types.TextContent(text="The resource is empty.")
        return await from_mcp(types.CallToolResult(content=blocks or [empty]))
    resources = await _pages(client.list_resources, server)
    templates = await _pages(client.list_resource_templates, server)
    found = {each.uri: each for page in resources for each in page.resources}
    found |= {each.uri_template: each for page in templates for each in page.resource_templates}
    lines = [_describe(uri, each) for uri, each in found.items()]
    return ToolResult("\n".join(lines) or "This server lists no resources.", value=[*found])


def _describe(uri: str, resource: types.Resource | types.ResourceTemplate) -> str:
    kind = "a template" if isinstance(resource, types.ResourceTemplate) else None
    facts = ", ".join(filter(None, (resource.title or resource.name, resource.mime_type, kind)))
    about = " ".join((resource.description or "").split())
    return f"- {uri} ({facts}){': ' if about else ''}{about}"


async def _pages(fetch: Callable[..., Awaitable[Any]], server: str) -> list[Any]:
    """Fetch every page of a list. A server that lacks the method has none."""
    pages: list[Any] = []
    seen: set[str] = set()
    cursor = None
    while True:
        try:
            pages.append(await fetch(cursor=cursor))
        except MCPError as error:
            if is_disconnect(error):
                raise
            # An empty cursor is a valid one, but some servers send it to mean the end.
            if cursor == "" or (cursor is None and error.code == types.METHOD_NOT_FOUND):
                return pages
            raise
        if (cursor := pages[-1].next_cursor) is None or (cursor == "" and cursor in seen):
            return pages
        if cursor in seen or len(seen) >= MAX_PAGES:
            text = "repeats a cursor or lists without end. Listing stopped after"
            logger.warning("MCP server %r %s %d pages.", server, text, len(pages))
            return pages
        seen.add(cursor)
