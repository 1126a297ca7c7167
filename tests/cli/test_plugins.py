import json

import pytest

SERVICE = """
print("noise")
class Busy:
    async def start(self): raise OSError("port in use")
    async def stop(self): pass
def register(api): api.register_service(Busy())
"""


@pytest.fixture
def plugins(cli, tmp_path):
    """Runs a command on a config that enables the named plugins."""
    codes = {
        "fine": "async def register(api): pass",
        "broken": "raise ValueError('no\\x1b[2J\\nkey')",
        "busy": SERVICE,
    }
    for id, code in codes.items():
        folder = tmp_path / "plugins" / id
        folder.mkdir(parents=True)
        (folder / "plugin.json").write_text(json.dumps({"id": id, "version": "1"}))
        (folder / "plugin.py").write_text(f"open(__file__ + '.ran', 'w').close()\n{code}")

    def run(*arguments, enabled=(), **entries):
        entries |= {id: {"enabled": True} for id in enabled}
        file = tmp_path / "host.json"
        file.write_text(json.dumps({"plugins": {"paths": ["plugins"], "entries": entries}}))
        return cli("plugins", *arguments, "--config", file)

    return run


def test_list_shows_what_there_is_and_imports_nothing(plugins, tmp_path):
    rows = {
        row["id"]: row for row in json.loads(plugins("list", "--json", enabled=["fine"]).stdout)
    }
    assert (rows["fine"]["state"], rows["fine"]["version"]) == ("enabled", "1")
    assert rows["skill-evolution"]["state"] == rows["broken"]["state"] == "disabled"
    first = plugins("list", gone={"required": True}).stdout.splitlines()[0]
    assert first.split() == ["gone", "disabled,", "required", "not", "found"]
    assert not list(tmp_path.rglob("*.ran"))


def test_doctor_passes_a_sound_config(plugins):
    result = plugins("doctor", enabled=["fine"])
    assert (result.exit_code, result.stdout.split()[:2]) == (0, ["fine", "running"])


def test_doctor_gives_each_problem_on_one_inert_line(plugins):
    result = plugins("doctor", enabled=["broken", "fien"])
    assert result.exit_code == 1
    assert "ValueError: no\\u001b[2J key" in result.stdout
    assert "Did you mean 'fine'?" in result.stdout
    assert result.stderr == "Error: Problems found: 2.\n"


def test_doctor_starts_services_only_if_asked(plugins):
    report = json.loads(plugins("doctor", "--json", enabled=["busy"]).stdout)
    assert (report["plugins"][0]["state"], report["diagnostics"]) == ("loaded", [])
    result = plugins("doctor", "--json", "--start", enabled=["busy"])
    assert result.exit_code == 1
    assert "port in use" in json.loads(result.stdout)["diagnostics"][0]["message"]


def test_a_section_of_the_wrong_shape_fails_in_one_line(cli, tmp_path):
    (tmp_path / "host.yaml").write_text("plugins: [a]")
    result = cli("plugins", "list", "--config", tmp_path / "host.yaml")
    assert (result.exit_code, result.stderr) == (1, "Error: plugins must be a mapping, not list.\n")
