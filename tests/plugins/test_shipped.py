"""The plugins that other modules ship, whose services hold real task groups and connections."""

import anyio
import pytest

from agentkit.router import connect
from agentkit.testing import FakeHost, ScriptedMcpServer

pytestmark = pytest.mark.anyio


async def test_the_mcp_adapter_follows_a_new_config():
    tools = [{"name": "ping", "description": "Ping."}]
    with ScriptedMcpServer(tools, {"ping": "pong"}) as server:
        entry = server.entry | {"tools": tools}
        config = {"mcpServers": {"a": entry}}
        async with FakeHost("mcp-adapter", config=config, approve=lambda _: True) as host:
            assert (await host.call("a__ping")).text == "pong"
            await host.configure(config={"mcpServers": {"b": entry}})
            assert (await host.call("b__ping")).text == "pong"
            assert (await host.call("a__ping")).error == "unknown_tool"


async def test_the_router_plugin_comes_back_under_a_new_name(agentkit_router):
    settings = {"url": agentkit_router.url, "name": "ana"}
    async with FakeHost("router", settings) as host, connect(agentkit_router.url) as other:
        await host.configure(settings | {"name": "bo"})
        with anyio.fail_after(60):
            while "bo" not in await other.peers():
                await anyio.sleep(0.01)
        assert host.status.state == "running"
