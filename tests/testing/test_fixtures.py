import os
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from agentkit.config import load_config
from agentkit.errors import DefinitionError
from agentkit.router import connect
from agentkit.tasks import TaskRegistry
from agentkit.testing import TemporaryHome, fake_tools


def test_the_session_uses_the_catalog_and_the_recorder(
    agentkit_session, agentkit_catalog, agentkit_recorder
):
    agentkit_catalog.add(*fake_tools([{"name": "ping"}]))
    with agentkit_session.blocking() as session:
        session.call("ping")
    agentkit_recorder.assert_called("ping", times=1)


def test_the_clock_ends_a_lease(agentkit_store, agentkit_clock):
    tasks = TaskRegistry(agentkit_store)
    task = tasks.create("Write")
    tasks.claim("ana", lease=3600)
    before = agentkit_clock.now
    agentkit_clock.advance(1800)
    assert tasks.claim("bo") is None
    agentkit_clock.advance(1801)
    assert tasks.claim("bo").task.id == task.id
    assert agentkit_clock.now > before + 3600
    with pytest.raises(DefinitionError):
        agentkit_clock.advance(-1)


def test_a_hosts_own_load_config_reads_the_layers(agentkit_home, tmp_path):
    for layer in ("user", "project", "local", "policy"):
        agentkit_home.write_config("myapp", layer, {layer: 1, "winner": layer})
    config = load_config("myapp")
    assert config.data == {"user": 1, "project": 1, "local": 1, "policy": 1, "winner": "policy"}
    with pytest.raises(DefinitionError, match="no layer 'system'"):
        agentkit_home.write_config("myapp", "system", {})
    (agentkit_home.project / ".linked").symlink_to(tmp_path)
    with pytest.raises(DefinitionError, match="outside"):
        agentkit_home.write_config("linked", "project", {})


@pytest.mark.parametrize("trusted", [False, True])
def test_a_project_is_trusted_only_if_asked(agentkit_home, trusted):
    agentkit_home.write_config("myapp", "project", "plugins: {paths: [x]}", trusted=trusted)
    assert load_config("myapp").get("plugins.paths") == (["x"] if trusted else None)


def test_leaving_the_home_puts_everything_back(monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(Path.home() / "elsewhere"))
    before = dict(os.environ), Path.cwd()
    with TemporaryHome() as home:
        assert (Path.home(), Path.cwd()) == (home.path, home.project)
        files = [home.write_config("myapp", layer, {"a": 1}) for layer in ("user", "policy")]
    assert (dict(os.environ), Path.cwd()) == before
    assert not any(file.exists() for file in files)
    assert load_config("myapp").data == {}


@pytest.mark.anyio
async def test_clients_reach_the_router(agentkit_router):
    with anyio.fail_after(60):
        async with connect(agentkit_router.url, name="ana") as client:
            assert client.connected


def python(*arguments, cwd):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_pytest_imports_nothing_of_agentkit_until_a_fixture_is_used(tmp_path):
    (tmp_path / "test_start.py").write_text(
        "import sys\n"
        "def test_before(): assert 'agentkit' not in sys.modules\n"
        "def test_after(agentkit_session): assert 'agentkit' in sys.modules\n"
    )
    only_ours = ["--disable-plugin-autoload", "-p", "agentkit"]
    assert "2 passed" in python("-m", "pytest", "-q", *only_ours, cwd=tmp_path)


def test_the_kit_imports_neither_pytest_nor_an_extra(tmp_path):
    modules = python("-c", "import sys, agentkit.testing; print(*sys.modules)", cwd=tmp_path)
    assert not {"pytest", "mcp", "psycopg", "pydantic", "numpy", "trio"} & set(modules.split())
