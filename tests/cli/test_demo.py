import json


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
    assert list(home.iterdir()) == []


def test_the_demo_prints_its_scenes(cli):
    result = cli("demo")
    assert (result.exit_code, "1. The model finds" in result.stdout) == (0, True)


def test_an_unknown_command_is_a_usage_error(cli):
    assert cli("nope").exit_code == 2
