"""Strands Agents, and version 2.3 of the SDK that it needs. `nox -s strands` runs this file."""

import json

import pytest
from strands import Agent
from strands.models import Model
from strands.tools.mcp import MCPClient

from agentkit import Permissions, build_tool
from agentkit.mcp import McpError, McpServers, asgi_app

TOKEN = "a-token-for-these-tests"
NEEDS = "needs version 2.4"
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


class ScriptedModel(Model):
    """Makes one of its calls in each message, and then ends."""

    update_config = structured_output = None

    def __init__(self, *calls):
        self.calls = list(calls)

    def get_config(self):
        return {}

    async def stream(self, messages, *arguments, **options):
        yield {"messageStart": {"role": "assistant"}}
        if self.calls:
            name, given = self.calls.pop(0)
            use = {"name": name, "toolUseId": str(len(messages))}
            yield {"contentBlockStart": {"start": {"toolUse": use}}}
            delta, reason = {"toolUse": {"input": json.dumps(given)}}, "tool_use"
        else:
            delta, reason = {"text": "Done."}, "end_turn"
        yield {"contentBlockDelta": {"delta": delta}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": reason}}


def test_a_strands_agent_searches_and_calls_through_the_gateway(catalog, web):
    wiped = []

    @build_tool(read_only=True)
    def minutes(hours: int) -> int:
        """Turn hours into minutes."""
        return 60 * hours

    catalog.add(minutes, build_tool(lambda: wiped.append(1), name="wipe", description="Wipe."))
    url = web.serve(lambda _: asgi_app(catalog, token=TOKEN, use=[Permissions()]))
    model = ScriptedModel(
        ("tool_search", {"query": "hours into minutes"}),
        ("tool_call", {"name": "minutes", "arguments": {"hours": 2}}),
        ("tool_call", {"name": "wipe", "arguments": {}}),
    )
    with MCPClient(url=url, headers={"Authorization": f"Bearer {TOKEN}"}) as client:
        agent = Agent(model=model, tools=client.list_tools_sync(), callback_handler=None)
        agent("How many minutes are two hours?")
    blocks = [block for message in agent.messages for block in message["content"]]
    found, answer, refusal = (block["toolResult"] for block in blocks if "toolResult" in block)
    assert "minutes" in found["content"][0]["text"]
    assert answer["content"] == [{"text": "120"}]
    assert (refusal["status"], wiped) == ("error", [])
    assert "approval" in refusal["content"][0]["text"]


@pytest.mark.anyio
@on_asyncio
@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_a_server_that_wants_a_sign_in_names_the_version(catalog, session, web, transport):
    entry = {"type": transport, "url": web.protected(web.authority(), transport=transport)}
    async with McpServers(catalog, {"s": entry}) as servers:
        assert NEEDS in (await session.call("s_call")).text
        for use in (servers.start_sign_in, servers.wait_for_sign_in, servers.sign_out):
            with pytest.raises(McpError, match=NEEDS):
                await use("s")


@pytest.mark.anyio
@on_asyncio
async def test_client_credentials_are_refused_rather_than_left_out(catalog, session, web):
    oauth = {"client_credentials": True, "client_id": "host", "client_secret": "a-secret"}
    entry = {"url": web.protected(web.authority()), "oauth": oauth}
    async with McpServers(catalog, {"s": entry}):
        text = (await session.call("s_call")).text
    assert NEEDS in text
    assert "HTTP 401" not in text
