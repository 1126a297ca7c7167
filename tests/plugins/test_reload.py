import anyio
import pytest

from agentkit import Permissions, Session, ToolContext, build_tool
from agentkit.plugins import PluginError, PluginHost

pytestmark = pytest.mark.anyio


async def test_a_change_reloads_its_plugin_alone(kit):
    async with PluginHost(kit.catalog, plugins=[kit.plugin("a"), kit.plugin("b")]) as host:
        kit.log.clear()
        assert await host.update(kit.settings("a", say="new")) == []
        assert await host.update(kit.settings("a", say="new") | {"other": 1}) == []
        assert kit.log == ["register a"]
        assert await kit.say("a") == "new"


async def test_a_mapping_that_is_changed_in_place_and_handed_over_again_counts(kit):
    config = kit.settings("a", say="old")
    host = PluginHost(kit.catalog, config, plugins=[kit.plugin("a")])
    host.load()
    config["plugins"]["entries"]["a"]["config"]["say"] = "new"
    await host.update(config)
    assert await kit.say("a") == "new"


@pytest.mark.parametrize(
    ("before", "after", "reloads"),
    [
        ({}, {"x": {"url": "u"}}, True),
        ({"x": {"url": "u"}}, {}, True),
        ({"x": {"on": 1}}, {"x": {"on": True}}, True),
        ({"x": {"a": {}}}, {"x": {"b": {}}}, True),
        ({"x": {"notes": 1}}, {"x": 5}, True),
        ({}, {"x": {"notes": {"live": 1}}}, True),
        ({"y": {"z": 1}}, {"y": 5}, True),
        ({}, {"x": {"notes": "n"}}, False),
        ({}, {"xy": 1}, False),
        ({}, {"y": {"other": 1}}, False),
        ({"x": {"a": 1, "b": 2}}, {"x": {"b": 2, "a": 1}}, False),
        ({}, {"plugins": {"entries": {"a": {"config": {"memo": 1}}}}}, False),
        ({}, {"plugins": {"entries": {"a": {"enabled": True, "required": True}}}}, False),
    ],
)
async def test_the_longest_prefix_decides_on_a_reload(kit, before, after, reloads):
    seen = []

    def register(api):
        seen.append(api.host_config.data)
        api.register_reload(
            ["x", "x.notes.live", "y.z"], ["x.notes", "plugins.entries.a.config.memo"]
        )

    async with PluginHost(kit.catalog, before, plugins=[kit.plugin("a", register)]) as host:
        await host.update(after)
    assert seen == ([before, after] if reloads else [before])


async def test_disabling_takes_away_tools_guards_and_services(kit):
    def register(api):
        api.register_tool(kit.tool("a"))
        api.register_extension(Permissions(deny=["ping"], default="allow"))
        api.register_service(kit.worker("a"))

    async with PluginHost(kit.catalog, plugins=[kit.plugin("a", register)]) as host:
        await host.update(kit.entries(a={"enabled": False}))
        assert (await kit.say("a"), await kit.say("ping")) == ("unknown_tool", "pong")
        assert kit.log == ["start a", "stop a"]
        await host.update({})
        assert (await kit.say("a"), await kit.say("ping")) == ("ok", "denied")


@pytest.mark.parametrize("fault", ["settings", "entry", "register", "name", "start", "late name"])
async def test_a_failed_reload_keeps_the_old_tools_and_service(kit, fault):
    workers = []

    def register(api):
        asked = api.config.get("fault")

        async def starting():
            api.catalog.add(kit.tool("ping" if asked == "late name" else "extra"))
            assert asked != "start"

        workers.append(kit.worker("a", starting=starting))
        api.register_service(workers[-1])
        api.register_tool(kit.tool("ping" if asked == "name" else "a", asked or "old"))
        assert asked != "register"

    schema = {"properties": {"fault": {"not": {"const": "settings"}}}}
    plugin = kit.plugin("a", register, configSchema=schema, required=True)
    config = kit.entries(a={"enabled": 1}) if fault == "entry" else kit.settings("a", fault=fault)
    async with PluginHost(kit.catalog, plugins=[plugin]) as host:
        (problem,) = await host.update(config)
        assert problem.message.endswith("The plugin goes on as it was.")
        assert [await kit.say(name) for name in ("a", "extra", "ping")] == ["old", "ok", "pong"]
        assert [worker for worker in workers if worker.up] == workers[:1]
        assert ("stop a" in kit.log) == (fault in ("start", "late name"))
        assert await host.update(kit.settings("a", fault="none")) == []
        assert await kit.say("a") == "none"
    assert not any(worker.up for worker in workers)


async def test_an_old_service_that_cannot_start_again_counts_as_dead(kit):
    async def starting():
        assert not kit.log

    plugin = kit.serving("a", kit.worker("a", starting=starting))
    async with PluginHost(kit.catalog, plugins=[plugin]) as host:
        assert await host.update(kit.settings("a", level=2))
        assert (host.plugins["a"].state, await kit.say("a")) == ("failed", "denied")


async def test_a_section_of_the_wrong_shape_changes_nothing(kit):
    async with PluginHost(kit.catalog, plugins=[kit.plugin("a")]) as host:
        before = host.config
        with pytest.raises(PluginError):
            await host.update({"plugins": []})
        assert host.config is before
        assert await kit.say("a") == "ok"


async def test_a_new_service_can_take_the_port_of_the_old(kit):
    class Listener:
        port = 0

        async def start(self):
            self.socket = await anyio.create_tcp_listener(
                local_host="127.0.0.1", local_port=self.port
            )
            Listener.port = self.socket.extra(anyio.abc.SocketAttribute.local_port)

        async def stop(self):
            await self.socket.aclose()

    plugin = kit.plugin("a", lambda api: api.register_service(Listener()))
    async with PluginHost(kit.catalog, plugins=[plugin]) as host:
        assert await host.update(kit.settings("a", level=2)) == []


class Slow:
    """A plugin whose tool `slow` waits to be let go, and tells whether its service is up."""

    def __init__(self, kit, **hooks):
        self.entered, self.release, self.answers = anyio.Event(), anyio.Event(), []
        self.kit, self.hooks = kit, hooks
        self.plugin = kit.plugin("a", self.register)

    def register(self, api):
        say = api.config.get("say", "old")
        worker = self.kit.worker(say, **self.hooks)
        self.kit.log.append(f"register {say}")

        async def quick():
            await anyio.sleep(0.02)
            return f"{say} {worker.up}"

        async def slow(context: ToolContext):
            self.entered.set()
            await self.release.wait()
            return (await context.session.call("quick")).text

        api.register_service(worker)
        api.register_tool(build_tool(quick))
        api.register_tool(build_tool(slow))

    async def call(self, name):
        self.answers.append((await Session(self.kit.catalog).call(name)).text)


@pytest.mark.parametrize("entry", [{"config": {"say": "new"}}, {"enabled": False}])
async def test_an_old_service_outlives_the_calls_in_flight(kit, entry):
    slow = Slow(kit)
    async with PluginHost(kit.catalog, plugins=[slow.plugin, kit.plugin("b")]) as host:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(slow.call, "slow")
            await slow.entered.wait()
            tasks.start_soon(host.update, kit.entries(a=entry, b={"config": {"say": "new"}}))
            await kit.until(lambda: kit.log.count("register b") == 2)
            meanwhile = await kit.say("b"), await kit.say("quick")
            slow.release.set()
        assert meanwhile == ("new", "old True" if "config" in entry else "denied")
        assert slow.answers == ["old True"]
        assert "stop old" in kit.log
        assert await kit.say("quick") == ("new True" if "config" in entry else "unknown_tool")


async def test_a_call_in_the_gap_waits_for_the_new_service(kit):
    async def stopping():
        if not slow.answers:
            tasks.start_soon(slow.call, "quick")
            await anyio.sleep(0.1)

    slow = Slow(kit, stopping=stopping)
    async with PluginHost(kit.catalog, plugins=[slow.plugin]) as host:
        async with anyio.create_task_group() as tasks:
            await host.update(kit.settings("a", say="new"))
        assert slow.answers == ["new True"]


async def test_under_steady_calls_every_reload_ends_and_no_call_meets_a_stopped_service(kit):
    slow, done = Slow(kit), anyio.Event()

    async def keep_calling():
        while not done.is_set():
            await slow.call("quick")

    host = PluginHost(kit.catalog, plugins=[slow.plugin])
    async with host, anyio.create_task_group() as tasks:
        for _ in range(8):
            tasks.start_soon(keep_calling)
            await anyio.sleep(0.003)
        for number in range(5):
            assert await host.update(kit.settings("a", say=f"v{number}")) == []
            await kit.until(lambda: f"v{number} True" in slow.answers)  # noqa: B023
        done.set()
    assert all(answer.endswith(" True") for answer in slow.answers)


async def test_of_updates_at_once_the_last_wins(kit):
    slow = Slow(kit)
    async with PluginHost(kit.catalog, plugins=[slow.plugin]) as host:
        async with anyio.create_task_group() as tasks:
            for number in range(5):
                tasks.start_soon(host.update, kit.settings("a", say=f"v{number}"))
        say = host.config.data["plugins"]["entries"]["a"]["config"]["say"]
        assert await kit.say("quick") == f"{say} True"
    assert sum(line.startswith("start") for line in kit.log) == sum(
        "stop" in line for line in kit.log
    )


async def test_a_caller_who_gives_up_leaves_no_reload_half_done(kit):
    async def stopping():
        scope.cancel()
        await anyio.sleep(0.05)

    slow = Slow(kit, stopping=stopping)
    async with PluginHost(kit.catalog, plugins=[slow.plugin]) as host:
        with anyio.CancelScope() as scope:
            await host.update(kit.settings("a", say="new"))
        assert await kit.say("quick") == "new True"


async def test_a_reload_that_the_hosts_end_cut_short_is_made_up_for(kit):
    hang = [True]

    async def starting():
        if "stop old" in kit.log and hang:
            hang.clear()
            await anyio.sleep_forever()

    host = PluginHost(kit.catalog, plugins=[Slow(kit, starting=starting).plugin])
    async with anyio.create_task_group() as tasks, host:
        tasks.start_soon(host.update, kit.settings("a", say="new"))
        await kit.until(lambda: not hang)
    assert kit.log[-1] == "stop new"
    async with host:
        assert (host.diagnostics, await kit.say("quick")) == ([], "new True")
