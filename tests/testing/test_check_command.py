import json
import sys

import pytest

GOOD = {"name": "good", "description": "Good."}
BARE = GOOD | {"inputSchema": {"type": "object", "properties": {"x": {}}}}


@pytest.mark.parametrize(
    ("tool", "options", "status"),
    [(GOOD, ["--strict"], 0), (BARE, [], 0), (BARE, ["--strict"], 1), ({"name": "good"}, [], 1)],
)
def test_the_exit_status_tells_of_faults(cli, tool, options, status):
    result = cli("tools", "check", "-", *options, input=json.dumps(tool))
    assert result.exit_code == status
    assert result.stdout.startswith("Estimated tokens  Tool\n")
    assert "an estimate" in result.stdout
    assert result.stderr == ("Error: Tools with faults: 1.\n" if status else "")


@pytest.mark.parametrize(
    ("tools", "rule"),
    [
        ([GOOD | {"inputSchema": "text"}], "schema"),
        ([GOOD | {"inputSchema": {}}], "schema"),
        ([GOOD | {"parameters": {"type": "string"}}], "schema"),
        ([{"type": "function", "function": {"name": "bare"}}], "description"),
        ([{"name": "titled", "title": "Titled"}], "description"),
        ([GOOD | {"name": ""}], "name"),
        ([GOOD, GOOD], "name"),
    ],
)
def test_a_file_is_judged_as_it_is_written(cli, tools, rule):
    result = cli("tools", "check", "-", "--json", input=json.dumps(tools))
    assert result.exit_code == 1
    assert [finding["rule"] for finding in json.loads(result.stdout)["findings"]] == [rule]


def test_a_name_does_not_act_on_the_terminal_and_json_keeps_it(cli):
    text = json.dumps(GOOD | {"name": "a\x1b[2J\nb"})
    assert "\x1b" not in cli("tools", "check", "-", input=text).stdout
    report = json.loads(cli("tools", "check", "-", "--json", input=text).stdout)
    assert (report["ok"], report["findings"][0]["rule"]) == (False, "name")
    assert list(report["estimated_tokens"]) == ["a\x1b[2J\nb"]


def test_it_checks_a_catalog_in_a_module_of_the_current_folder(cli, tmp_path, monkeypatch):
    (tmp_path / "own_tools.py").write_text(
        "from agentkit import Catalog, build_tool\nprint('noise')\n"
        "catalog = Catalog([build_tool(lambda: 1, name='one', description='One.')])"
    )
    monkeypatch.chdir(tmp_path)
    result = cli("tools", "check", "--import", "own_tools:catalog", "--json")
    assert list(json.loads(result.stdout)["estimated_tokens"]) == ["one"]
    missing = cli("tools", "check", "--import", "own_tools:other")
    del sys.modules["own_tools"]
    assert missing.exit_code == 1
    assert "no attribute 'other'" in missing.stderr
    assert cli("tools", "check").exit_code == 2
