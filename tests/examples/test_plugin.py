"""The example plugin as its users get it: a wheel, beside agentkit's wheel and with no extra."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

pytestmark = [
    pytest.mark.skipif(not shutil.which("uv"), reason="needs uv"),
    pytest.mark.timeout(600),
]

HOST = """
import pathlib, sys, time
from agentkit import Catalog, Session
from agentkit.config import load_config
from agentkit.plugins import PluginHost

file = pathlib.Path("live.yaml")
file.write_text("")
catalog = Catalog()
host = PluginHost(catalog, load_config(file=file), data_dir="data", interval=0.02)

def edit(limit):
    before = catalog.get("add_note")
    file.write_text("plugins: {entries: {notes: {enabled: true, config: {limit: %d}}}}" % limit)
    deadline = time.monotonic() + 60
    while catalog.get("add_note") is before:
        assert time.monotonic() < deadline, host.diagnostics
        time.sleep(0.01)

with Session(catalog).blocking(host) as session:
    print(host.plugins["notes"].state, "notes_plugin" in sys.modules)
    edit(1)
    print([session.call("add_note", {"text": text}).is_error for text in "ab"])
    edit(20)
    print(session.call("add_note", {"text": "c"}).is_error, session.call("list_notes").value)
print(host.diagnostics)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a program of the new environment, outside the checkout."""
    folder = tmp_path_factory.mktemp("plugin")

    def run(program, *arguments):
        command = [program if program == "uv" else folder / "env" / "bin" / program, *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    for project in (ROOT, ROOT / "examples" / "plugin"):
        run("uv", "build", "--wheel", "--out-dir", folder, project)
    run("uv", "venv", "--python", sys.executable, "env")
    run("uv", "pip", "install", "--python", "env", "pytest", *folder.glob("*.whl"))
    shutil.copytree(ROOT / "examples" / "plugin" / "tests", folder / "tests")
    (folder / "on.yaml").write_text("plugins: {entries: {notes: {enabled: true}}}")
    return run


def test_the_installed_plugin_is_found(run):
    report = json.loads(
        run("agentkit", "plugins", "doctor", "--config=on.yaml", "--start", "--json")
    )
    (notes,) = report["plugins"]
    assert (notes["state"], notes["origin"]) == ("running", "notes_plugin of notes-plugin")
    assert notes["tools"] == ["add_note", "list_notes", "clear_notes"]


def test_edits_of_the_config_load_and_reload_it_in_a_running_host(run):
    lines = run("python", "-c", HOST).splitlines()
    assert lines == ["disabled False", "[False, True]", "False ['a', 'c']", "[]"]


def test_its_own_suite_passes(run):
    assert "7 passed" in run("pytest", "-q", "tests")


def test_the_wheel_brings_the_fixtures(run):
    assert "agentkit_session" in run("pytest", "--fixtures", "tests")
