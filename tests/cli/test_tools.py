import json

import pytest

from agentkit.cli import _definitions

TOOLS = [
    {"name": "read_file", "description": "Reads a file", "inputSchema": {"type": "object"}},
    {"name": "write_file", "description": None, "inputSchema": {"properties": {"café": {}}}},
    {"name": "forecast", "description": "Weather\u2028for a city, 天気予報"},
]
LINES = "".join(json.dumps(tool, ensure_ascii=False) + "\n" for tool in TOOLS)


@pytest.fixture
def search(cli, tmp_path):
    def run(content, *arguments):
        file = tmp_path / "tools.json"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return cli("tools", "search", file, *arguments)

    return run


def names(result):
    assert result.exit_code == 0, result.output
    return [tool["name"] for tool in json.loads(result.stdout)]


@pytest.mark.parametrize(
    "content",
    [
        LINES,
        LINES + LINES,
        LINES.replace("\n", "\r\n\r\n"),
        LINES.replace("inputSchema", "input_schema"),
        LINES.encode("utf-8-sig"),
        LINES.encode("utf-16"),
        json.dumps(TOOLS, indent=2),
        json.dumps({"tools": TOOLS, "nextCursor": "x"}),
        json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"tools": TOOLS}}, indent=2),
        "\n".join(json.dumps({"tools": [tool]}) for tool in TOOLS),
    ],
)
def test_every_form_of_file_gives_the_same_tools(search, content):
    assert names(search(content, "reading files", "--json")) == ["read_file", "write_file"]
    assert names(search(content, "cafe", "--json")) == ["write_file"]
    assert names(search(content, "天気", "--json")) == ["forecast"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (" \n", "empty"),
        ("// my tools\n" + LINES, "line 1, column 1: not JSON near '// my tools"),
        (LINES + "{oops}\n", "line 4, column 2: not JSON"),
        (LINES.replace("\n", "\r") + "{oops}", "line 4, column 2: not JSON"),
        ('{"name": "a"\n' + LINES, "starts on line 1"),
        (LINES + '\n{"description": "x"}', 'line 5: a tool definition must be an object with a "n'),
        ('[{"name": "a"}, 3]', "line 1, tool 2 of the list: a tool definition"),
        ('{"name": 3}', "name is 3"),
        ('{"name": null}', "not empty"),
        ('{"name": "a", "description": ["x"]}', "description is ['x']"),
        ('{"tools": {}}', '"tools" must be a list'),
        ('{"id": 1, "error": {"message": "Method not found"}}', "Method not found"),
        (LINES + '{"name": "forecast"}', "line 4: 'forecast' is defined differently at line 3"),
        (b'{"name": "a"}\n{"name": "caf\xe9"}', "line 2: This is not UTF-8"),
        pytest.param("[" * 200_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_file_gets_one_line_with_the_place_and_the_cause(search, content, cause):
    result = search(content, "file")
    assert (result.exit_code, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    assert "tools.json: " in line
    assert cause in line


def test_a_file_past_the_limit_is_refused(search, monkeypatch):
    monkeypatch.setattr(_definitions, "MAX_FILE_BYTES", 10)
    assert "larger than the limit" in search(LINES, "file").stderr


def test_a_missing_file_is_named(cli, tmp_path):
    result = cli("tools", "search", tmp_path / "absent.json", "file")
    assert result.exit_code == 1
    assert "absent.json" in result.stderr


def test_the_limit_holds_and_must_be_positive(search):
    assert names(search(LINES, "reading files", "--limit", 1, "--json")) == ["read_file"]
    assert search(LINES, "file", "--limit", 0).exit_code == 2


def test_no_match_is_not_a_failure(search):
    assert names(search(LINES, "badger", "--json")) == names(search("[]", "x", "--json")) == []
    result = search(LINES, "badger")
    assert (result.exit_code, result.stdout) == (0, "")
    assert "None of the 3 tools" in result.stderr


def test_each_match_is_one_inert_line(search):
    result = search(json.dumps({"name": "a\x1b[2J", "description": "A\nbadger\x07"}), "badger")
    assert result.stdout == "a\\u001b[2J  A badger\\u0007\n"


def test_standard_input_is_read(cli):
    assert names(cli("tools", "search", "-", "weather", "--json", input=LINES)) == ["forecast"]


@pytest.mark.usefixtures("embedder")
def test_semantic_finds_by_meaning(search):
    assert names(search(LINES, "will it rain", "--semantic", "--json")) == ["forecast"]


def test_a_real_catalog_is_searched(cli, data_dir):
    result = cli("tools", "search", data_dir / "livemcp/tools.jsonl", "docker logs", "--json")
    assert names(result)[0] == "docker-mcp__get-logs"
