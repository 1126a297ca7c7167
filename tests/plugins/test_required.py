import anyio
import pytest

from agentkit.plugins import PluginHost

pytestmark = pytest.mark.anyio


def broken(api):
    raise ValueError("no rules")


@pytest.mark.parametrize("marked", ["config", "manifest"])
async def test_calls_are_denied_unless_a_required_plugin_runs(kit, marked):
    worker = kit.worker("guard")
    plugin = kit.serving("guard", worker, required=marked == "manifest")
    config = kit.entries(guard={"required": marked == "config"})
    host = PluginHost(kit.catalog, config, plugins=[plugin])
    assert "'guard' is not running" in (await kit.session.call("ping")).text
    host.load()
    assert await kit.say("ping") == "denied"
    async with host:
        assert await kit.say("ping") == "pong"
        worker.crash()
        await kit.until(lambda: not worker.up)
        assert await kit.say("ping") == "denied"
        await host.aload()
        assert await kit.say("ping") == "pong"
    assert await kit.say("ping") == "denied"


async def test_a_required_plugin_without_services_runs_once_it_is_loaded(kit):
    PluginHost(kit.catalog, plugins=[kit.plugin("guard", required=True)]).load()
    assert await kit.say("ping") == "pong"


@pytest.mark.parametrize(
    ("entry", "manifest"),
    [
        ({"required": True}, None),
        ({"required": True, "enabled": True}, None),
        ({"required": True, "enabled": False}, {}),
        ({"required": "yes"}, {}),
        ({"requried": True}, {}),
        ({"enabled": False}, {"required": True}),
        ({"required": False}, {"required": True, "register": broken}),
        ({}, {"required": True, "apiVersion": 99}),
        ({}, {"required": True, "configSchema": {"required": ["rules"]}}),
    ],
)
async def test_a_required_plugin_is_never_missing_in_silence(kit, entry, manifest):
    plugins = [] if manifest is None else [kit.plugin("guard", **manifest)]
    async with PluginHost(kit.catalog, kit.entries(guard=entry), plugins=plugins) as host:
        assert await kit.say("ping") == "denied"
        assert [problem.plugin for problem in host.diagnostics] == ["guard"]
        assert host.plugins["guard"].required


async def test_a_manifests_demand_counts_from_enabling_until_it_is_waived(kit, folder):
    paths = {"paths": [str(folder("guard", required=True))]}
    async with PluginHost(kit.catalog, {"plugins": paths}) as host:
        assert await kit.say("ping") == "pong"
        await host.update({"plugins": paths | {"entries": {"guard": {"enabled": True}}}})
        assert await kit.say("ping") == "pong"
        (problem,) = await host.update({})
        assert "required but not enabled" in problem.message
        assert await kit.say("ping") == "denied"
        assert await host.update(kit.entries(guard={"enabled": False, "required": False})) == []
        assert await kit.say("ping") == "pong"


async def test_calls_are_denied_in_the_gap_of_a_reload(kit):
    answers = []

    async def probe():
        answers.append((await kit.say("ping"), await kit.say("guard")))

    plugin = kit.serving(
        "guard", kit.worker("guard", starting=probe, stopping=probe), required=True
    )
    async with PluginHost(kit.catalog, plugins=[plugin]) as host:
        with anyio.fail_after(60):
            assert await host.update(kit.settings("guard", level=2)) == []
        assert answers == [("denied", "denied")] * 3
        assert await kit.say("ping") == "pong"


async def test_the_host_adds_nothing_to_a_saved_session(kit):
    async with PluginHost(kit.catalog, plugins=[kit.serving("guard", required=True)]):
        await kit.say("guard")
    assert kit.session.state()["extensions"] == {}
