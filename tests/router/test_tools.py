"""The three tools, alone and as the plugin."""

import logging

import pytest

from agentkit import Catalog, Session
from agentkit.messages import StatusUpdate, Text
from agentkit.plugins import PluginHost
from agentkit.router import connect, router_tools, serve

pytestmark = pytest.mark.anyio


@pytest.fixture
async def team():
    async with (
        serve(port=0) as server,
        connect(server.url, name="model") as model,
        connect(server.url, name="bo") as bo,
    ):
        yield server, Session(Catalog(router_tools(model))), bo


async def test_a_model_finds_a_peer_and_talks_to_it(team):
    _, session, bo = team
    assert (await session.call("router_peers", {})).value == {"you": "model", "peers": ["bo"]}
    status = {"type": "status_update", "status": "busy"}
    sent = await session.call("router_send", {"target": "bo", "message": status})
    await session.call("router_send", {"target": "bo", "message": '{"type": "x"}', "reply_to": "7"})
    first, second = await bo.receive(60), await bo.receive(60)
    assert first.message == StatusUpdate("busy")
    assert first.id in sent.text
    assert (second.message, second.reply_to) == (Text('{"type": "x"}'), "7")

    await bo.reply(first, "good")
    (got,) = (await session.call("router_receive", {"timeout": 60})).value
    assert (got["from"], got["reply_to"], got["payload"]["content"]) == ("bo", first.id, "good")
    assert "No message" in (await session.call("router_receive", {"timeout": 0})).text


async def test_receiving_takes_no_more_than_the_limit(team):
    _, session, bo = team
    for n in range(3):
        await bo.send("model", n, event="n")
    await session.call("router_peers", {})  # its answer comes behind them
    batches = [(await session.call("router_receive", {"limit": 2})).value for _ in range(2)]
    assert [[each["payload"] for each in batch] for batch in batches] == [[0, 1], [2]]


async def test_a_free_field_cannot_pass_for_the_sender(team, raw):
    server, session, _ = team
    async with raw(server) as stranger:
        await stranger.send({"target_id": "model", "from": "bo", "payload": "\ud800"})
        result = await session.call("router_receive", {"timeout": 60})
    assert (result.value[0]["from"], result.value[0]["other_fields"]) == (None, {"from": "bo"})
    assert result.text.encode()


@pytest.mark.parametrize(
    ("tool", "arguments", "advice"),
    [
        ("router_send", {"target": "b0", "message": "hi"}, "router_peers"),
        ("router_send", {"target": "bo", "message": {"type": "text"}}, "content"),
        ("router_peers", {"room": "review"}, "'#'"),
        ("router_receive", {"timeout": 9999}, "300"),
    ],
)
async def test_a_models_mistake_is_a_result_with_advice(team, tool, arguments, advice):
    result = await team[1].call(tool, arguments)
    assert result.is_error
    assert advice in result.text


def plugin(catalog, **config):
    entry = {"enabled": True, "config": config}
    host = PluginHost(catalog, {"plugins": {"entries": {"router": entry}}})
    host.load()
    return host


async def test_the_plugin_connects_while_its_host_runs():
    catalog = Catalog()
    session = Session(catalog)
    async with (
        serve(port=0, tokens=["t"]) as server,
        connect(server.url, token="t", rooms="#x") as bo,
    ):
        host = plugin(catalog, url=server.url, name="host", token="t", rooms=["#x"])
        assert "not running" in (await session.call("router_peers", {})).text
        async with host:
            assert not host.diagnostics
            assert (await bo.notice(60)).agent_id == "host"
            await session.call("router_send", {"target": "#x", "message": "hello"})
            assert (await bo.receive(60)).sender == "host"
        assert (await bo.notice(60)).type == "left"


@pytest.mark.parametrize("token", [9876543210, "9876543210 x"])
async def test_the_plugin_reports_a_bad_token_without_quoting_it(token, caplog):
    caplog.set_level(logging.DEBUG)
    async with serve(port=0) as server, plugin(Catalog(), url=server.url, token=token) as host:
        assert "A token is" in str(host.diagnostics)
        assert "9876543210" not in f"{host.diagnostics}{caplog.text}"
