import json
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from agentkit import Caller, Catalog, Permissions, Session
from tests.mcp.local_web import LocalWeb

HERE = Path(__file__).parent
collect_ignore = ["test_beside_strands.py"]  # It needs another environment, and runs when named.


class Plain:
    """Config entries for `plain_server.py`, and what its processes logged."""

    def __init__(self, folder):
        self.folder = folder
        self.log = folder / "log"
        self.log.touch()

    def __call__(self, quirk="", *, lists=None, env=(), **settings):
        env = {"LOG": str(self.log), "QUIRK": quirk, **dict(env)}
        if lists is not None:
            env["TOOLS"] = str(self.folder / "tools.json")
            self.lists(lists)
        args = ["-S", str(HERE / "plain_server.py"), *settings.pop("args", ())]
        return {"command": sys.executable, "args": args, "env": env, **settings}

    def knowing(self, *names, **settings):
        """An entry whose config declares tools of these names."""
        return self(tools=[{"name": name} for name in names], **settings)

    def lists(self, tools):
        (self.folder / "tools.json").write_text(json.dumps(tools))

    def count(self, line):
        return self.log.read_text().splitlines().count(line)

    def pids(self, kind="start"):
        lines = self.log.read_text().splitlines()
        return [int(line.split()[1]) for line in lines if line.startswith(f"{kind} ")]


@pytest.fixture
def plain(tmp_path):
    return Plain(tmp_path)


@pytest.fixture
def catalog():
    return Catalog()


@pytest.fixture
def session(catalog):
    return Session(catalog, use=[Permissions(default="allow")])


@pytest.fixture
def session_of(catalog):
    return lambda id: Session(catalog, caller=Caller(id), use=[Permissions(default="allow")])


@pytest.fixture
def web():
    with LocalWeb() as web:
        yield web


@pytest.fixture
def until():
    async def wait(condition):
        with anyio.fail_after(60):
            while not condition():
                await anyio.sleep(0.01)

    return wait


@pytest.fixture
def alive():
    def is_alive(pid):
        listed = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True)
        return listed.stdout.strip()[:1] not in (b"", b"Z")

    def by_proc(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
        except OSError:
            return False

    return by_proc if sys.platform == "linux" else is_alive
