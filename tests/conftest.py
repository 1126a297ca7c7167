"""What every test gets: a home of its own, both event loops, and the public data sets."""

import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from agentkit.cli import main
from agentkit.search import EmbedderError, LocalEmbedder
from tests.stores import postgres, postgres_url, store, store_url  # noqa: F401

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

# Downloads stay cached, though each test moves the user's folders.
os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
os.environ.setdefault("UV_CACHE_DIR", str(Path.home() / ".cache" / "uv"))
os.environ.setdefault("npm_config_cache", str(Path.home() / ".npm"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))


def _forbid_skip(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"Every test must run in CI. {report.longrepr}"
    return report


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """No test touches the real user's folders."""
    home = tmp_path_factory.mktemp("home")
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    for name in ("CONFIG", "CACHE", "DATA", "STATE"):
        monkeypatch.delenv(f"XDG_{name}_HOME", raising=False)
    return home


@pytest.fixture(scope="session")
def data_dir():
    if not DATA.is_dir():
        pytest.skip("needs the public data sets in ../shared/data")
    return DATA


@pytest.fixture(scope="session")
def dataset(data_dir):
    """`dataset("livemcp/tools")` gives that file's rows."""

    def read(name):
        with open(data_dir / f"{name}.jsonl", "rb") as lines:
            return [json.loads(line) for line in lines]

    return read


@pytest.fixture(scope="session")
def node_modules():
    """The real npm programs of `tests/node/package.json`."""
    folder = Path(__file__).resolve().parent / "node" / "node_modules"
    if not folder.is_dir():
        pytest.skip("needs Node.js, and `npm install` in tests/node")
    return folder


@pytest.fixture(scope="session")
def embedder(tmp_path_factory):
    """The real default model."""
    embedder = LocalEmbedder(cache_dir=tmp_path_factory.mktemp("vectors"))
    try:
        embedder(["ready"])
    except EmbedderError as error:
        pytest.skip(f"needs the embedding model from the model hub: {error}")
    return embedder


@pytest.fixture
def cli():
    """`cli("tools", "search", ...)` runs the command line, and gives click's result."""

    def run(*arguments, **options):
        return CliRunner().invoke(main, map(str, arguments), catch_exceptions=False, **options)

    return run
