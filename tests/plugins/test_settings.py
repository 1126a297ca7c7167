import copy

import pytest

from agentkit.config import Diagnostic, load_config
from agentkit.plugins import PluginHost

SCHEMA = {
    "type": "object",
    "additionalProperties": False,
    "properties": {
        "token": {"type": "string", "maxLength": 5},
        "tags": {"type": "array", "default": ["new"]},
        "retry": {"$ref": "#/$defs/retry"},
        "proxy": {"required": ["host"], "properties": {"port": {"default": 80}}},
        "routes": {"items": {"$ref": "#/$defs/retry"}},
        "servers": {"additionalProperties": {"allOf": [{"$ref": "#/$defs/retry"}]}},
        "tree": {"$ref": "#/$defs/tree"},
    },
    "$defs": {
        "retry": {"properties": {"times": {"type": "integer", "default": 3}}},
        "tree": {"properties": {"child": {"$ref": "#/$defs/tree"}}},
    },
}


@pytest.fixture
def load(kit):
    def run(schema=SCHEMA, /, **settings):
        seen = []
        plugin = kit.plugin("a", lambda api: seen.append(api.config), configSchema=schema)
        problems = PluginHost(kit.catalog, kit.settings("a", **settings), plugins=[plugin]).load()
        return problems[0].message if problems else seen[0]

    return run


def test_defaults_are_filled_in_at_every_depth(load):
    assert load() == {"tags": ["new"], "retry": {"times": 3}}
    assert load(
        tags=[], retry={"times": 0}, proxy={"host": "h"}, routes=[{}], servers={"x": {}}
    ) == {
        "tags": [],
        "retry": {"times": 0},
        "proxy": {"host": "h", "port": 80},
        "routes": [{"times": 3}],
        "servers": {"x": {"times": 3}},
    }


def test_a_plugin_cannot_change_the_schema_or_the_config_through_its_settings(load):
    before, retry = copy.deepcopy(SCHEMA), {}
    load(retry=retry)["tags"].append("more")
    assert (before, retry) == (SCHEMA, {})


def test_wrong_settings_name_the_key_and_never_the_value(load):
    message = load(token="hunter2-secret", retry={"times": "x"}, tokne=1)
    assert "plugins.entries.a.config.token" in message
    assert "plugins.entries.a.config.retry.times" in message
    assert "'tokne'" in message
    assert "hunter2" not in message


def test_a_missing_setting_is_named(load):
    assert "'key' is a required property" in load({"required": ["key"]})


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "text"},
        {"$ref": "other.json"},
        {"$ref": "#/$defs/none"},
        {"$ref": "#"},
        {"properties": []},
    ],
)
def test_a_faulty_schema_is_blamed_on_the_manifest(load, schema):
    assert "The manifest's configSchema" in load(schema)


def test_a_wrong_setting_is_placed_as_a_configs_diagnostic_is(kit, tmp_path, monkeypatch):
    monkeypatch.setenv("PORT", "8123")
    file = tmp_path / "host.yaml"
    file.write_text("plugins:\n  entries:\n    a:\n      config:\n        port: ${PORT}\n")
    plugin = kit.plugin("a", configSchema={"properties": {"port": {"type": "integer"}}})
    (problem,) = PluginHost(kit.catalog, load_config(file=file), plugins=[plugin]).load()
    assert isinstance(problem, Diagnostic)
    assert (problem.kind, problem.key) == ("config", "plugins.entries.a.config.port")
    assert str(problem).startswith(f"{file}, line 5: Plugin 'a': ")
    assert str(problem).endswith("A variable is always text.")
    assert "8123" not in str(problem)
