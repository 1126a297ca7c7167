import json
import subprocess
import sys


def test_the_demo_searches_reads_rereads_and_is_refused(cli, home):
    search, reads, reread, refusals = json.loads(cli("demo", "--json").stdout)[:4]
    assert "read_file" in search["calls"][0]["text"]
    assert [call["error"] for call in reads["calls"]] == [None] * 4
    assert "def get_close_matches" not in reads["calls"][2]["text"]
    assert "def get_close_matches(word" in reread["calls"][0]["text"]
    assert [call["error"] for call in refusals["calls"]] == [
        "invalid_arguments",
        "denied",
        "denied",
    ]
    assert refusals["notes"] == ["bisect.py is unchanged."]
    assert [path for path in home.rglob("*") if path.is_file() and path.suffix != ".lock"] == []


def test_the_demo_prints_its_scenes(cli):
    result = cli("demo")
    assert (result.exit_code, "1. The model finds" in result.stdout) == (0, True)


def test_an_unknown_command_is_a_usage_error(cli):
    assert cli("nope").exit_code == 2


def test_the_demo_shows_the_other_modules_together(cli):
    hosting, teamwork, learning, router = json.loads(cli("demo", "--json").stdout)[4:]
    assert [call["error"] for call in hosting["calls"]] == ["denied", None, None]
    assert hosting["calls"][2]["text"].startswith("'class'")
    assert [call["error"] for call in teamwork["calls"]] == ["denied", None, None, None, None]
    assert "Review NOTES.md" in teamwork["calls"][-1]["text"]
    assert learning["notes"][0].startswith("In 3 runs, a correction")
    assert router["notes"][-1] == "The installed skill is the same."


def test_output_survives_a_terminal_with_few_characters(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "koi8-r")
    output = subprocess.check_output([sys.executable, "-m", "agentkit", "demo"])
    assert b"The installed skill is the same." in output
