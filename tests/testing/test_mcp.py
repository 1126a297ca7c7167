import anyio
import pytest

from agentkit import Catalog, Image, Session, ToolError
from agentkit.mcp import McpServers
from agentkit.testing import ScriptedMcpServer

pytestmark = pytest.mark.anyio


def tools(*names):
    return [{"name": name, "description": name} for name in names]


def connect(server):
    catalog = Catalog()
    return McpServers(catalog, {"s": server.entry}), Session(catalog, approve=lambda _: True)


async def test_the_official_client_lists_every_page_and_gets_each_kind_of_answer():
    from mcp import Client, StdioServerParameters

    async def add(a, b):
        return {"sum": a + b}

    answers = {"add": add, "fail": ToolError("No."), "draw": ["A dot.", Image(b"png")]}
    with ScriptedMcpServer(tools(*answers), answers, page_size=2) as server:
        async with Client(StdioServerParameters(**server.entry)) as client:
            first = await client.list_tools()
            second = await client.list_tools(cursor=first.next_cursor)
            added = await client.call_tool("add", {"a": 1, "b": 2})
            failed, drawn = await client.call_tool("fail"), await client.call_tool("draw")
    assert [tool.name for tool in first.tools + second.tools] == ["add", "fail", "draw"]
    assert second.next_cursor is None
    assert added.structured_content == {"sum": 3}
    assert (failed.is_error, failed.content[0].text) == (True, "No.")
    assert [part.type for part in drawn.content] == ["text", "image"]
    assert (server.calls[0].name, server.calls[0].arguments) == ("add", {"a": 1, "b": 2})


async def test_a_crash_cuts_one_call_and_the_next_reconnects():
    script = iter([lambda: server.crash(), "saved"])
    with ScriptedMcpServer(tools("save"), {"save": script}) as server:
        servers, session = connect(server)
        async with servers:
            assert server.connections == 0
            await servers.discover("s")
            assert (await session.call("s__save")).error == "failed"
            assert (await session.call("s__save")).text == "saved"
    assert (server.connections, len(server.calls)) == (2, 2)


async def test_new_tools_reach_a_connected_host():
    with ScriptedMcpServer(tools("old")) as server:
        servers, session = connect(server)
        async with servers:
            await servers.discover("s")
            server.set_tools(tools("new"), {"new": "fresh"})
            with anyio.fail_after(60):
                while "s__new" not in session.catalog:
                    await anyio.sleep(0.01)
            assert (await session.call("s__new")).text == "fresh"


def test_it_serves_a_synchronous_host():
    with ScriptedMcpServer(tools("ping")) as server:
        catalog = Catalog()
        servers = McpServers(catalog, {"s": server.entry | {"tools": tools("ping")}})
        with Session(catalog, approve=lambda _: True).blocking(servers) as session:
            assert session.call("s__ping").text == "ping was called."
