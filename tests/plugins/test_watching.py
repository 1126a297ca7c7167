import json

import pytest

from agentkit.config import load_config, trust_project
from agentkit.plugins import PluginHost

pytestmark = pytest.mark.anyio


def save(path, config):
    """As editors do: by rename."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".tmp")
    draft.write_text(config if isinstance(config, str) else json.dumps(config))
    draft.replace(path)


def says(kit, name, word):
    return lambda: name in kit.catalog and kit.catalog[name].description == word


def echo(kit):
    def register(api):
        api.register_tool(kit.tool("a").replace(description=api.config["say"]))

    return kit.plugin("a", register)


@pytest.mark.parametrize("broken", ["plugins: [", "plugins: [a]"])
async def test_edits_reload_and_a_broken_one_keeps_the_last_good_config(kit, tmp_path, broken):
    file = tmp_path / "host.yaml"
    save(file, kit.settings("a", say="one"))
    host = PluginHost(kit.catalog, load_config(file=file), plugins=[echo(kit)], interval=0.01)
    async with host:
        save(file, kit.settings("a", say="two"))
        await kit.until(says(kit, "a", "two"))
        save(file, broken)
        await kit.until(lambda: host.diagnostics)
        assert "last good config" in host.diagnostics[0].message
        assert says(kit, "a", "two")()
        save(file, kit.settings("a", say="two"))
        await kit.until(lambda: not host.diagnostics)


async def test_after_an_update_the_new_configs_files_are_watched(kit, tmp_path):
    old, new = tmp_path / "old.yaml", tmp_path / "new.yaml"
    save(old, kit.settings("a", say="old"))
    save(new, kit.settings("a", say="new"))
    host = PluginHost(kit.catalog, load_config(file=old), plugins=[echo(kit)], interval=0.01)
    async with host:
        await host.update(load_config(file=new))
        save(old, "plugins: [")
        save(new, kit.settings("a", say="newer"))
        await kit.until(says(kit, "a", "newer"))
        assert host.diagnostics == []


async def test_a_projects_plugin_loads_once_the_project_is_trusted(kit, folder, tmp_path, home):
    code = "def register(api): (api.data_dir / 'ran').touch()"
    folder("a", code, under=".myapp/plugins")
    config = "plugins:\n  paths: [plugins]\n  entries:\n    a: {enabled: true}\n"
    save(tmp_path / ".myapp" / "config.yaml", config)
    async with PluginHost(
        kit.catalog, load_config("myapp", project=tmp_path, paths={"policy": None}), interval=0.01
    ) as host:
        assert "a" not in host.plugins
        trust_project("myapp", project=tmp_path, paths={"policy": None})
        await kit.until(lambda: "a" in host.plugins and host.plugins["a"].state == "running")
    (mark,) = home.rglob("ran")
    assert mark.parts[-4:] == ("myapp", "plugins", "a", "ran")


async def test_a_user_cannot_turn_off_a_plugin_that_the_policy_requires(kit, tmp_path):
    paths = {name: tmp_path / f"{name}.yaml" for name in ("user", "policy")}
    save(paths["policy"], kit.entries(a={"required": True}))
    save(paths["user"], kit.entries(a={"enabled": False, "required": False}))
    PluginHost(kit.catalog, load_config("myapp", paths=paths), plugins=[kit.plugin("a")]).load()
    assert await kit.say("ping") == "denied"
