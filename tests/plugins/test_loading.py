import asyncio
import logging
import sys
import warnings

import anyio
import pytest

from agentkit import Caller, Extension, Permissions, Session, ToolContext, build_tool
from agentkit.plugins import PluginError, PluginHost

pytestmark = pytest.mark.anyio


async def test_a_plugin_that_is_passed_in_reaches_a_live_session(kit):
    host = PluginHost(kit.catalog, plugins=[kit.plugin("a", kind="tool", version="2")])
    assert host.plugins["a"].state == "enabled"
    assert host.load() == host.load() == []
    assert await kit.say("a") == "ok"
    assert kit.log == ["register a"]
    status = host.plugins["a"]
    assert (status.state, status.version, status.tools) == ("running", "2", ("a",))
    assert kit.catalog["a"].source == "plugin:a"
    assert kit.catalog.extensions == ()


async def test_the_config_can_turn_off_a_plugin_that_is_passed_in(kit):
    host = PluginHost(kit.catalog, kit.entries(a={"enabled": False}), plugins=[kit.plugin("a")])
    assert host.load() == kit.log == []
    assert host.plugins["a"].state == "disabled"


async def test_one_tool_learns_which_conversation_calls_it(kit):
    @build_tool
    def whoami(context: ToolContext) -> str:
        return context.caller.id

    PluginHost(kit.catalog, plugins=[kit.plugin("a", lambda api: api.register_tool(whoami))]).load()
    for name in ("ana", "bo"):
        assert (await Session(kit.catalog, caller=Caller(name)).call("whoami")).text == name


async def test_an_extension_applies_to_every_session(kit):
    plugin = kit.plugin("a", lambda api: api.register_extension(Permissions(deny=["ping"])))
    PluginHost(kit.catalog, plugins=[plugin]).load()
    assert await kit.say("ping") == "denied"


def test_a_plugin_has_a_logger_and_a_folder_that_is_made_on_demand(kit, tmp_path):
    apis = []
    PluginHost(kit.catalog, plugins=[kit.plugin("a", apis.append)], data_dir=tmp_path / "d").load()
    assert apis[0].logger is logging.getLogger("agentkit.plugins.a")
    assert not (tmp_path / "d").exists()
    assert apis[0].data_dir == tmp_path / "d" / "a"
    assert (tmp_path / "d" / "a").is_dir()


@pytest.mark.parametrize("error", [ValueError("no key"), SystemExit("no key")])
async def test_nothing_stays_of_a_plugin_that_registers_and_then_raises(kit, error, caplog):
    def register(api):
        api.register_service(kit.worker("bad"))
        api.register_tool(kit.tool("bad"))
        api.register_extension(Permissions(default="deny"))
        raise error

    host = PluginHost(kit.catalog, plugins=[kit.plugin("bad", register), kit.plugin("good")])
    async with host:
        assert (await kit.say("bad"), await kit.say("good")) == ("unknown_tool", "ok")
    (problem,) = host.diagnostics
    assert (problem.plugin, problem.exception) == ("bad", error)
    assert "no key" in problem.message
    assert caplog.messages == [str(problem)]
    assert host.plugins["bad"].state == "failed"
    assert kit.log == ["register good"]


@pytest.mark.parametrize("name", ["ping", "tool_search", "first"])
@pytest.mark.parametrize("through", ["tool", "extension"])
async def test_a_name_that_is_taken_refuses_the_whole_plugin(kit, name, through):
    class Brings(Extension):
        def __init__(self, tool):
            self.tools = lambda: [tool]

    def register(api):
        api.register_tool(kit.tool("spare"))
        if through == "tool":
            api.register_tool(kit.tool(name, "stolen"))
        else:
            api.register_extension(Brings(kit.tool(name, "stolen")))

    first = kit.plugin("first", lambda api: api.register_extension(Brings(kit.tool("first"))))
    (problem,) = PluginHost(kit.catalog, plugins=[first, kit.plugin("late", register)]).load()
    assert problem.plugin == "late"
    assert f"Two tools are named {name!r}" in problem.message
    assert "spare" not in kit.catalog
    assert (await Session(kit.catalog).call(name)).text != "stolen"


def test_registering_after_register_returned_is_an_error(kit):
    apis = []
    PluginHost(kit.catalog, plugins=[kit.plugin("a", apis.append)]).load()
    (api,) = apis
    for late in (
        lambda: api.register_tool(kit.tool("late")),
        lambda: api.register_service(kit.worker("late")),
        lambda: api.register_extension(Extension()),
        lambda: api.register_reload(["late"]),
    ):
        with pytest.raises(PluginError, match=r"'a' called api.register_\w+\(\) after register"):
            late()
    with pytest.raises(PluginError, match="none of its services runs"):
        api.catalog.add(kit.tool("late"))
    assert "late" not in kit.catalog


class Synchronous:
    def start(self): ...
    def stop(self): ...


def generator(api):
    yield


@pytest.mark.parametrize(
    ("register", "cause"),
    [
        (lambda api: api.register_tool(len), "build_tool"),
        (lambda api: api.register_extension(Extension), "instance"),
        (lambda api: api.register_service(Synchronous), "instance"),
        (lambda api: api.register_service(Synchronous()), "async def start"),
        (lambda api: api.register_reload([""]), "dotted key"),
        (generator, "yield"),
        ("register", "no register function"),
    ],
)
def test_a_mistake_in_register_is_named(kit, register, cause):
    (problem,) = PluginHost(kit.catalog, plugins=[kit.plugin("a", register)]).load()
    assert cause in problem.message


@pytest.mark.parametrize("wrapped", [False, True])
async def test_load_reports_an_async_register_and_aload_awaits_it(kit, wrapped):
    async def register(api):
        await anyio.sleep(0)
        api.register_tool(kit.tool("a"))

    plugin = kit.plugin("a", (lambda api: register(api)) if wrapped else register)
    host = PluginHost(kit.catalog, plugins=[plugin])
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        (problem,) = host.load()
    assert "await host.aload()" in problem.message
    assert warned == []
    assert await host.aload() == []
    assert await kit.say("a") == "ok"


async def test_an_async_register_that_hangs_is_given_up(kit):
    async def register(api):
        api.register_tool(kit.tool("slow"))
        await anyio.sleep_forever()

    plugins = [kit.plugin("slow", register), kit.plugin("a")]
    (problem,) = await PluginHost(kit.catalog, plugins=plugins, start_timeout=0.05).aload()
    assert "did not finish within 0.05 s" in problem.message
    assert (await kit.say("slow"), await kit.say("a")) == ("unknown_tool", "ok")


def test_a_register_that_lets_out_a_cancellation_of_its_own_has_failed(kit):
    async def register(api):
        raise asyncio.CancelledError

    (problem,) = asyncio.run(PluginHost(kit.catalog, plugins=[kit.plugin("a", register)]).aload())
    assert "CancelledError" in problem.message


def test_what_is_no_plugin_is_the_programmers_mistake(kit):
    with pytest.raises(PluginError, match="takes a list"):
        PluginHost(kit.catalog, plugins="folder")
    with pytest.raises(PluginError, match="start_timeout is 0"):
        PluginHost(kit.catalog, start_timeout=0)
    with pytest.raises(PluginError, match="MANIFEST"):
        PluginHost(kit.catalog, plugins=[sys])
    with pytest.raises(PluginError, match="Two plugins"):
        PluginHost(kit.catalog, plugins=[kit.plugin("a"), kit.plugin("a")])


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        (["a"], "plugins must be a mapping"),
        ({"entries": ["a"]}, "plugins.entries must be a mapping"),
        ({"a": {"enabled": True}}, "unknown key 'a'"),
        ({"paths": [1]}, "list of folders"),
    ],
)
def test_a_section_of_the_wrong_shape_is_refused(kit, section, cause):
    with pytest.raises(PluginError, match=cause):
        PluginHost(kit.catalog, {"plugins": section})


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"enabled": "no"}, "enabled must be true or false"),
        ({"say": "hi"}, "unknown key 'say'"),
        ({"config": [1]}, "config must be a mapping"),
        (True, "must be a mapping"),
    ],
)
def test_an_entry_of_the_wrong_shape_fails_its_plugin_alone(kit, entry, cause):
    plugins = [kit.plugin("a"), kit.plugin("b")]
    (problem,) = PluginHost(kit.catalog, kit.entries(a=entry), plugins=plugins).load()
    assert cause in problem.message
    assert kit.log == ["register b"]


@pytest.mark.parametrize("entry", [{"enabled": True}, {"config": {"say": "hi"}}])
def test_a_misspelt_id_gets_the_nearest(kit, entry):
    host = PluginHost(kit.catalog, kit.entries(wether=entry), plugins=[kit.plugin("weather")])
    (problem,) = host.load()
    assert "Did you mean 'weather'?" in problem.message
