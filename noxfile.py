"""The project's checks. `uv run nox` runs the tests, the linters and the type checker."""

import shutil
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv"
nox.options.sessions = ["tests", "lint", "types"]

EXTRAS = ",".join(nox.project.load_toml("pyproject.toml")["project"]["optional-dependencies"])
CHECK_STRANDS = """
from importlib.metadata import version
from packaging.version import Version

found = version("strands-agents")
assert Version(found) >= Version("1.70"), f"Beside agentkit, the installer picks Strands {found}."
"""
# The tests of how the client and the gateway use the MCP SDK. OAuth needs version 2.4.
SDK_TESTS = [
    "tests/cli/test_mcp.py::test_serving_follows_the_config",
    "tests/mcp/test_beside_strands.py",
    "tests/mcp/test_callers.py",
    "tests/mcp/test_connections.py",
    "tests/mcp/test_http_failures.py",
    "tests/mcp/test_http_servers.py",
    "tests/mcp/test_results.py",
    "tests/mcp/test_rough_servers.py",
    "tests/mcp/test_serve.py",
    "tests/mcp/test_serve_callers.py",
    "tests/mcp/test_server_features.py",
    "tests/testing/test_mcp.py",
]


def install(session: nox.Session, group: str) -> None:
    session.install("--compile-bytecode", "-e", f".[{EXTRAS}]", "--group", group)


def install_node_programs(session: nox.Session) -> None:
    """Without npm, the tests that need real MCP servers and wscat skip."""
    if shutil.which("npm"):
        with session.chdir("tests/node"):
            session.run_install("npm", "install", "--no-audit", "--no-fund", external=True)


@nox.session
def tests(session: nox.Session) -> None:
    install(session, "test")
    install_node_programs(session)
    session.run("pytest", *session.posargs)


@nox.session(python=["3.12", "3.13"])
def pythons(session: nox.Session) -> None:
    """The tests on the newer Pythons."""
    tests(session)


@nox.session(python="3.11")
def lowest(session: nox.Session) -> None:
    """The tests with the lowest versions that pyproject.toml declares."""
    session.env["UV_RESOLUTION"] = "lowest-direct"
    install(session, "test")
    del session.env["UV_RESOLUTION"]
    install_node_programs(session)
    session.run("pytest", *session.posargs)


@nox.session
def strands(session: nox.Session) -> None:
    """Every extra beside the current Strands Agents, and so on version 2.3 of the MCP SDK."""
    session.env["PYTHONDONTWRITEBYTECODE"] = None  # The tests start many Python processes.
    for_tests = ("hypothesis", "pytest", "pytest-timeout", "trio")
    # Strands has no bound here, to show which version a user's installer picks.
    session.install("-e", f".[{EXTRAS}]", "strands-agents", *for_tests)
    session.run("python", "-c", CHECK_STRANDS)
    session.install("mcp==2.3.*", "strands-agents>=1.70")  # even once Strands allows a later SDK
    session.run("pytest", *(session.posargs or SDK_TESTS))


@nox.session
def lint(session: nox.Session) -> None:
    session.install("-e", ".", "--group", "lint")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports")


@nox.session
def types(session: nox.Session) -> None:
    install(session, "types")
    session.run("mypy", "--strict", "src")


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual into site/. A warning is a failure."""
    session.install("-e", ".", "--group", "docs")
    session.run("mkdocs", "build", "--strict")


@nox.session
def benchmarks(session: nox.Session) -> None:
    """Run every benchmark, or those named: `nox -s benchmarks -- calls search`."""
    install(session, "benchmarks")
    install_node_programs(session)
    found = sorted(path.stem for path in Path("benchmarks").glob("[a-z]*.py"))
    # A benchmark named *_live needs a model's URL, so it is run by hand.
    for name in session.posargs or [name for name in found if not name.endswith("_live")]:
        session.run("python", "-m", f"benchmarks.{name}")


@nox.session
def live(session: nox.Session) -> None:
    """Run a short task on a real model: `nox -s live -- http://127.0.0.1:8080/v1`."""
    if not session.posargs:
        session.error("Give an OpenAI-compatible URL after `--`. See docs/live.md.")
    install(session, "test")
    session.run("python", "-m", "tests.live", *session.posargs)
