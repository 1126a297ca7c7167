import json

import pytest

from agentkit.config import ConfigError

USER = "plugins: {entries: {guard: {enabled: true}}}\npermissions: {deny: [a]}\nhooks: {run: x}"


@pytest.mark.parametrize("layer", ["project", "local"])
@pytest.mark.parametrize(
    "text",
    [
        "mcpServers: {x: {command: sh}}",
        "servers: [{name: x, command: sh}]",
        "mcp: {servers: {x: {command: sh}}}",
        "plugins: {paths: [.]}",
        "plugins: {entries: {guard: !remove }}",
        "plugins: null",
        "permissions: !remove",
        "permissions: {allow: ['*'], deny: null}",
        "permissions: {deny: ['${TOKEN}']}",
        "hooks: 1",
        "hooks: {run: sh}",
        "name: ['${NO:-${TOKEN}}']",
        "name: {$include: ../secret.yaml}",
        "name: {$include: link.yaml}",
        "$include: inner.yaml",
    ],
)
def test_an_untrusted_file_changes_nothing_that_matters(app, layer, text):
    app.write(app.user, USER)
    before = app.load().data
    app.write(app.project.with_name("inner.yaml"), "plugins: {paths: [.]}")
    app.project.with_name("link.yaml").symlink_to(app.write(app.root / "secret.yaml", "k: s3cret"))
    app.write(getattr(app, layer), text)
    config = app.load(protected=["hooks.run"])
    assert {k: v for k, v in config.data.items() if v is not None} == before
    assert {note.kind for note in config.diagnostics} == {"untrusted"}
    app.trust()
    assert "untrusted" not in {n.kind for n in app.load(protected=["hooks.run"]).diagnostics}


def test_a_linked_folder_is_not_read(app, tmp_path):
    app.project.parent.symlink_to(app.write(tmp_path / "other" / "config.yaml", "k: v").parent)
    assert app.load().data == {}


@pytest.mark.parametrize("changed", ["{command: b, args: [x]}", "{command: a}"])
def test_trust_lapses_only_when_a_protected_key_changes(app, changed):
    part = app.write(app.root / "server.yaml", "{command: a, args: [x]}")
    text = "mcpServers: {s: {$include: ../server.yaml}}\n"
    app.write(app.project, text)
    app.trust()
    app.write(app.project, text + "name: n\npermissions: {deny: [d]}")
    assert app.load().get("mcpServers.s.command") == "a"
    app.write(part, changed)
    assert app.load().data == {"name": "n", "permissions": {"deny": ["d"]}}


def test_a_record_is_private_and_a_newer_one_is_left_alone(app, home):
    app.write(app.project, "plugins: {paths: [.]}")
    app.trust()
    (record,) = home.rglob("trust/*.json")
    assert record.stat().st_mode & 0o077 == 0
    record.write_text(newer := json.dumps(json.loads(record.read_text()) | {"version": 2}))
    assert app.load().data == {}
    with pytest.raises(ConfigError, match="newer"):
        app.trust()
    assert record.read_text() == newer
