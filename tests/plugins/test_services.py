import asyncio

import anyio
import pytest

from agentkit import Permissions, build_tool
from agentkit.plugins import PluginError, PluginHost

pytestmark = pytest.mark.anyio


async def fail():
    raise OSError("port in use")


async def test_services_start_in_order_and_stop_in_reverse(kit):
    first = kit.serving("a", kit.worker("a1"), kit.worker("a2"))
    host = PluginHost(kit.catalog, plugins=[first, kit.serving("b")])
    host.load()
    assert (kit.log, host.plugins["a"].state) == ([], "loaded")
    for _ in range(2):
        kit.log.clear()
        async with host:
            assert host.plugins["a"].state == "running"
        assert kit.log == ["start a1", "start a2", "start b", "stop b", "stop a2", "stop a1"]
    assert host.diagnostics == []


async def test_a_plugin_that_is_enabled_later_stops_first(kit):
    plugins = [kit.serving("a"), kit.serving("b")]
    async with PluginHost(kit.catalog, kit.entries(a={"enabled": False}), plugins=plugins) as host:
        await host.update({})
    assert kit.log == ["start b", "start a", "stop a", "stop b"]


@pytest.mark.parametrize(
    ("starting", "cause"),
    [(fail, "failed to start: OSError: port in use"), (anyio.sleep_forever, "within 2 s")],
)
async def test_a_start_that_fails_or_hangs_leaves_nothing_of_its_plugin(kit, starting, cause):
    bad = kit.serving("bad", kit.worker("fine"), kit.worker("bad", starting=starting))
    async with PluginHost(kit.catalog, plugins=[bad, kit.serving("b")], start_timeout=2) as host:
        assert kit.log == ["start fine", "stop bad", "stop fine", "start b"]
        assert (await kit.say("bad"), await kit.say("b")) == ("unknown_tool", "ok")
    (problem,) = host.diagnostics
    assert cause in problem.message
    assert host.plugins["bad"].state == "failed"


async def test_the_start_timeout_does_not_limit_a_services_life(kit):
    worker = kit.worker("a")
    async with PluginHost(kit.catalog, plugins=[kit.serving("a", worker)], start_timeout=2):
        await anyio.sleep(2.1)
        assert worker.up


@pytest.mark.parametrize(
    ("stopping", "cause"),
    [(fail, "failed to stop: OSError: port in use"), (anyio.sleep_forever, "did not stop within")],
)
async def test_a_stop_that_fails_or_hangs_holds_up_no_other(kit, stopping, cause):
    plugins = [kit.serving("a"), kit.serving("bad", kit.worker("bad", stopping=stopping))]
    async with PluginHost(kit.catalog, plugins=plugins, stop_timeout=2) as host:
        pass
    assert kit.log[-1] == "stop a"
    (problem,) = host.diagnostics
    assert cause in problem.message


async def test_a_service_that_dies_is_reported_and_its_guards_stay(kit):
    worker = kit.worker("a")

    def register(api):
        api.register_tool(kit.tool("a"))
        api.register_extension(Permissions(deny=["ping"], default="allow"))
        api.register_service(worker)

    async with PluginHost(
        kit.catalog, plugins=[kit.plugin("a", register), kit.serving("b")]
    ) as host:
        worker.crash()
        await kit.until(lambda: host.diagnostics)
        assert "died: ConnectionError: the line dropped" in host.diagnostics[0].message
        assert isinstance(host.diagnostics[0].exception, ConnectionError)
        assert host.plugins["a"].state == "failed"
        assert [await kit.say(name) for name in ("a", "ping", "b")] == ["denied", "denied", "ok"]
        assert await host.aload() == []
        assert await kit.say("a") == "ok"
    assert kit.log == ["start a", "start b", "stop a", "start a", "stop b", "stop a"]


async def test_a_service_that_dies_while_the_next_starts_fails_the_start(kit):
    first = kit.worker("first")

    async def crash():
        first.crash()
        await kit.until(lambda: not first.up)

    plugin = kit.serving("a", first, kit.worker("second", starting=crash))
    async with PluginHost(kit.catalog, plugins=[plugin]) as host:
        assert "the line dropped" in host.diagnostics[0].message
        assert await kit.say("a") == "unknown_tool"


@pytest.mark.parametrize("crashes", [False, True])
async def test_a_service_that_leaves_its_task_group_open_does_not_end_the_host(kit, crashes):
    ended = anyio.Event()

    async def linger():
        try:
            await anyio.sleep_forever()
        finally:
            ended.set()

    class Careless:
        async def start(self):
            self.tasks = await anyio.create_task_group().__aenter__()
            self.tasks.start_soon(linger)

        async def stop(self):
            await anyio.sleep(0)

    service = Careless()
    plugins = [kit.serving("a"), kit.serving("careless", service)]
    async with PluginHost(kit.catalog, plugins=plugins) as host:
        if crashes:
            service.tasks.start_soon(fail)
            await kit.until(lambda: host.diagnostics)
        assert await kit.say("a") == "ok"
    await kit.until(ended.is_set)
    assert [problem.plugin for problem in host.diagnostics] == ["careless"]
    assert kit.log == ["start a", "stop a"]


async def test_the_bodys_exception_comes_out_as_it_is(kit):
    with pytest.raises(KeyError):
        async with PluginHost(kit.catalog, plugins=[kit.serving("a")]):
            raise KeyError
    assert kit.log == ["start a", "stop a"]


@pytest.mark.parametrize("when", ["starting", "running"])
async def test_a_cancelled_host_stops_its_services_in_full(kit, when):
    async def stopping():
        await anyio.sleep(0.01)
        kit.log.append("flushed")

    async def cancel():
        scope.cancel()
        await anyio.sleep_forever()

    last = kit.worker("b", starting=cancel if when == "starting" else None)
    plugins = [kit.serving("a", kit.worker("a", stopping=stopping)), kit.serving("b", last)]
    with anyio.CancelScope() as scope:
        async with PluginHost(kit.catalog, plugins=plugins) as host:
            await cancel()
    assert kit.log[-3:] == ["stop b", "stop a", "flushed"]
    assert when == "starting" or host.diagnostics == []


def test_a_host_in_a_cancelled_asyncio_task_stops_its_services(kit):
    async def serve():
        async with PluginHost(kit.catalog, plugins=[kit.serving("a"), kit.serving("b")]):
            asyncio.current_task().cancel()
            await asyncio.sleep(60)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(serve())
    assert kit.log == ["start a", "start b", "stop b", "stop a"]


async def test_leaving_the_host_waits_for_a_call_in_flight(kit):
    worker, entered = kit.worker("a"), anyio.Event()

    @build_tool
    async def slow():
        entered.set()
        await anyio.sleep(0.1)
        kit.log.append("answered")

    def register(api):
        api.register_service(worker)
        api.register_tool(slow)

    host = PluginHost(kit.catalog, plugins=[kit.plugin("a", register)], stop_timeout=60)
    async with anyio.create_task_group() as calls, host:
        calls.start_soon(kit.say, "slow")
        await entered.wait()
    assert kit.log == ["start a", "answered", "stop a"]


async def test_a_running_service_adds_and_removes_its_own_tools(kit):
    apis = []

    async def starting():
        apis[0].catalog.add(kit.tool("early"))

    def register(api):
        apis.append(api)
        api.register_service(kit.worker("a", starting=starting))

    host = PluginHost(kit.catalog, plugins=[kit.plugin("a", register)])
    async with host:
        own = apis[0].catalog
        await anyio.to_thread.run_sync(own.add, kit.tool("late"))
        assert (await kit.say("early"), await kit.say("late")) == ("ok", "ok")
        own.remove("late")
        assert await kit.say("late") == "unknown_tool"
        with pytest.raises(ValueError, match="Cannot remove 'ping'"):
            own.remove("ping")
        with pytest.raises(ValueError, match="Two tools are named 'ping'"):
            own.add(kit.tool("spare"), kit.tool("ping"))
        assert [tool.name for tool in own] == list(host.plugins["a"].tools) == ["early"]
    with pytest.raises(PluginError):
        own.add(kit.tool("late"))
    async with host:
        assert host.diagnostics == []


def test_a_synchronous_host_runs_and_reloads_the_services(kit):
    host = PluginHost(kit.catalog, plugins=[kit.serving("a", required=True)])
    with kit.session.blocking(host) as session:
        assert anyio.run(host.update, kit.settings("a", level=2)) == []
        assert session.call("a").text == "ok"
    assert kit.log == ["start a", "stop a"] * 2


async def test_a_running_host_is_not_entered_or_loaded_again(kit):
    async with PluginHost(kit.catalog) as host:
        with pytest.raises(PluginError, match="already running"):
            await host.__aenter__()
        with pytest.raises(PluginError, match="aload"):
            host.load()
