import json
from pathlib import Path

import pytest


@pytest.fixture
def config(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOKEN", "s3cret")
    monkeypatch.setattr("agentkit.config._places.policy_file", lambda _: tmp_path / "policy.yaml")
    return lambda *arguments: cli("config", *arguments, "--app", "app")


@pytest.mark.parametrize(
    ("typed", "value"),
    [("-5", -5), ("1.10", "1.10"), ("no", "no"), ("a: #b", "a: #b"), ("[a, 1]", ["a", 1])],
)
def test_a_value_reads_back_as_it_was_meant(config, typed, value):
    assert config("set", "a.b", typed).exit_code == 0
    assert json.loads(config("get", "a.b", "--json").stdout) == value


def test_variables_are_shown_unexpanded(config):
    config("set", "key", "${TOKEN}")
    for command in (["show"], ["get", "key"], ["explain", "key"], ["explain", "key", "--json"]):
        assert "${TOKEN}" in config(*command).stdout


def test_set_says_when_the_policy_wins(config):
    Path("policy.yaml").write_text("a: 1")
    assert "that of policy" in config("set", "a", "2").stderr


def test_set_trusts_its_own_key_and_no_other(config):
    config("set", "plugins.paths", "[mine]", "--layer", "local")
    assert Path(".app/.gitignore").read_text() == "/config.local.yaml\n"
    assert config("check").exit_code == 0
    Path(".app/config.yaml").write_text("mcpServers: {x: {command: sh}}")
    config("set", "permissions.default", "ask", "--layer", "project")
    assert "agentkit config trust --app app" in config("check").stdout
    assert "command: sh" in config("trust").stdout
    assert config("get", "mcpServers.x.command").stdout == "sh\n"
    config("trust", "--revoke")
    assert config("get", "mcpServers.x.command").exit_code == 1
