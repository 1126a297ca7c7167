"""`agentkit router`, in real processes on free loopback ports, with real `wscat` and `ws`."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import trustme

from agentkit.cli._commands.router import command
from agentkit.skills import PatchManager

ROUTER = [sys.executable, "-m", "agentkit", "router"]
LOAD = Path(__file__).resolve().parents[2] / "benchmarks" / "node" / "load.js"
SHARED, OWNED = "shared-0123456789abcdef", "owned-0123456789abcdef=="


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("AGENTKIT_ROUTER_TOKEN", raising=False)


@pytest.fixture
def start():
    with ExitStack() as stack:

        def run(*words, **options):
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            process = subprocess.Popen(list(map(str, words)), encoding="utf-8", **pipes, **options)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield run


@pytest.fixture
def serve(start):
    def run(*options, port=0):
        process = start(*ROUTER, "serve", "--json", "--port", port, *options)
        process.port = line(process)["port"]
        return process

    return run


def line(process):
    text = process.stdout.readline()
    assert text, process.stderr.read()
    return json.loads(text[text.index("{") :])


def test_two_wscat_clients_exchange_a_ping(start, node_modules):
    router = start(*ROUTER, "serve", "--port", 0)
    url = router.stdout.readline().removeprefix("Listening on ").strip()
    clients = []
    for number in (1, 2):
        clients.append(start("node", node_modules / "wscat/bin/wscat", "-c", url))
        assert line(clients[-1]) == {"type": "registered", "agent_id": f"Agent-00{number}"}
    for sender, receiver, frame in [
        (*clients, '{"target_id": "Agent-002",  "event": "ping", "payload": {}}'),
        (*reversed(clients), '{"target_id":"Agent-001","event":"pong","payload":{"é":1.0}}'),
    ]:
        print(frame, file=sender.stdin, flush=True)
        assert receiver.stdout.readline().endswith(f"{frame}\n")
    router.send_signal(signal.SIGINT)
    assert (router.wait(60), router.stderr.read()) == (0, "")


def test_pairs_stay_in_order_beside_a_stalled_reader_and_junk(serve, start, node_modules):
    router = serve("--stall-timeout", 3)
    env = {**os.environ, "NODE_PATH": str(node_modules)}
    run = line(start("node", LOAD, router.port, "trouble", 20_000, env=env))
    assert (run["in_order"], run["cut"]) == (20_000, True)
    assert run["refused"] == run["junked"] > 0


def test_many_idle_clients_stay_connected(serve, start, node_modules, cli):
    router = serve()
    env = {**os.environ, "NODE_PATH": str(node_modules)}
    idle = start("node", LOAD, router.port, "idle", 300, env=env)
    assert line(idle) == {"connected": 300}
    assert len(json.loads(cli("router", "peers", "--port", router.port, "--json").stdout)) == 300
    assert json.loads(idle.communicate(timeout=60)[0]) == {"open": 300}


def test_a_skill_with_a_patch_travels_between_processes(serve, start, tmp_path):
    skill, arrived = tmp_path / "from" / "greet", tmp_path / "to" / "greet"
    (skill / "scripts").mkdir(parents=True)
    (skill / "scripts" / "hi.sh").write_bytes(b"echo hi\r\n\xff")
    original = "---\nname: greet\ndescription: Greets.\n---\nSay hello.\n"
    (skill / "SKILL.md").write_text(original)
    patches = PatchManager(skill)
    patch = patches.create(original, original.replace("hello", "hello twice"))
    patches.apply(patch.id)

    at = ("--port", serve().port, "--json")
    taking = ("--skills-dir", tmp_path / "to", "--accept-from", "ana")
    listener = start(*ROUTER, "listen", *at, "--name", "bo", *taking, "--count", 3)
    assert line(listener)["agent_id"] == "bo"
    for name, status, words in [
        ("eve", "declined", "bo declined"),
        ("ana", "installed", "installed"),
        ("ana", "failed", "exists"),
    ]:
        sender = start(*ROUTER, "send", *at, "--name", name, "bo", "--skill", skill)
        assert words in "".join(sender.communicate(timeout=60))
        assert sender.returncode == (status != "installed")
        assert line(listener)["status"] == status
        assert arrived.exists() == (name == "ana")
    assert listener.wait(60) == 0
    for name in ("SKILL.md", "scripts/hi.sh"):
        assert (arrived / name).read_bytes() == (skill / name).read_bytes()
    PatchManager(arrived).revert(patch.id)
    assert (arrived / "SKILL.md").read_text() == original


def test_a_listener_prints_inert_lines_and_outlives_a_killed_router(serve, start, cli):
    router = serve()
    at = ("--port", router.port)
    listener = start(*ROUTER, "listen", *at, "--name", "bo", "--room", "#x")
    assert listener.stdout.readline() == "Listening as bo\n"
    router.kill()
    router.wait()
    serve(port=router.port)
    while cli("router", "peers", *at, "#x").stdout != "bo\n":
        assert listener.poll() is None
    for arguments, printed in [
        (["#x", "a\x1b[2J\nana -> bo: b"], "ana -> #x: a\\u001b[2J ana -> bo: b"),
        (["bo", "--event", "ping"], 'ana -> bo: {"event": "ping", "payload": {}}'),
        (["*", "--message", '{"type": "text", "content": "hi"}'], "ana -> *: hi"),
    ]:
        assert cli("router", "send", *at, "--name", "ana", *arguments).exit_code == 0
        assert listener.stdout.readline() == f"{printed}\n"
    listener.terminate()
    assert listener.wait(60) == 0


def test_a_request_prints_its_reply(serve, start, node_modules):
    port = serve().port
    bo = start("node", node_modules / "wscat/bin/wscat", "-c", f"ws://localhost:{port}/?name=bo")
    line(bo)
    asker = start(*ROUTER, "send", "--port", port, "bo", "well?", "--request", "--json")
    question = line(bo)
    reply = {"from_id": "bo", "target_id": question["from_id"], "reply_to": question["id"]}
    print(json.dumps(reply), file=bo.stdin, flush=True)
    assert (line(asker), asker.wait(60)) == (reply, 0)


def test_tokens_and_tls_come_from_files_or_the_environment(serve, cli, tmp_path):
    tokens, authority = tmp_path / "tokens", trustme.CA()
    tokens.write_bytes(f"\ufeff# who\r\n{SHARED}\r\n\r\n ana\t{OWNED} # hers\r\n".encode())
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    router = serve("--token-file", tokens, "--cert", tmp_path / "pem")
    peers = ("router", "peers", "--port", router.port, "--ca-file", tmp_path / "ca.pem")
    shared = {"AGENTKIT_ROUTER_TOKEN": SHARED}
    assert "needs a token" in cli(*peers).stderr
    assert cli(*peers, env=shared).exit_code == 0
    assert "another token" in cli(*peers, "--name", "ana", env=shared).stderr
    assert cli(*peers, "--name", "ana", "--token-file", tokens).exit_code == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no token"),
        ("Our tokens\n", "line 1"),
        (f"{SHARED}\nana,{OWNED}\n", "line 2"),
        (f"{OWNED} ana\n", "line 1"),
        (f"ana {SHARED}\nana {OWNED}\n", "line 2: that name"),
        (f"{OWNED} {SHARED}\n", "A name is"),
    ],
)
def test_a_bad_token_file_is_explained_and_not_quoted(cli, tmp_path, text, cause):
    (tmp_path / "tokens").write_text(text)
    result = cli("router", "serve", "--port", 0, "--token-file", tmp_path / "tokens")
    assert (result.exit_code, cause in result.stderr) == (1, True)
    assert "0123456789" not in result.output


def test_failures_exit_1_with_a_line_and_misuse_exits_2(serve, cli, tmp_path):
    router = serve()
    at = ("--port", router.port)
    (tmp_path / "pem").write_text("no certificate")
    for arguments, status, cause in [
        (["send", *at, "nobody", "hi"], 1, "Nobody is connected"),
        (["send", *at, "*", "--message", "{"], 1, "not valid JSON"),
        (["serve", *at], 1, "Cannot listen"),
        (["serve", "--port", 0, "--cert", tmp_path / "pem"], 1, "as PEM"),
        (["send", *at, "*"], 2, "TEXT"),
        (["send", *at, "*", "{", "--event", "x"], 2, "JSON"),
        (["send", *at, "bo", "hi", "--request", "--timeout", "nan"], 2, "--timeout"),
        (["listen", *at, "--skills-dir", tmp_path], 2, "--accept-from"),
    ]:
        result = cli("router", *arguments)
        assert (result.exit_code, cause in result.stderr) == (status, True), arguments
        assert status == 2 or result.stderr.count("\n") == 1


def test_every_command_defaults_to_localhost_8080():
    assert sorted(command.commands) == ["listen", "peers", "send", "serve"]
    for each in command.commands.values():
        defaults = {option.name: option.default for option in each.params}
        assert (defaults["host"], defaults["port"]) == ("localhost", 8080)
