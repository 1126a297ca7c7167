"""agentkit's pytest fixtures.

pytest imports this module at every start, so it lies outside the package, whose import takes time.
Each fixture imports what it needs when a test first asks for it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from collections.abc import Iterator
    from pathlib import Path

    from agentkit import Catalog, Session
    from agentkit.router import Server
    from agentkit.store import Store
    from agentkit.testing import CallRecorder, Clock, TemporaryHome


@pytest.fixture
def agentkit_catalog() -> Catalog:
    """An empty catalog."""
    from agentkit import Catalog

    return Catalog()


@pytest.fixture
def agentkit_recorder(agentkit_catalog: Catalog) -> CallRecorder:
    """The calls of every session on `agentkit_catalog`."""
    from agentkit.testing import CallRecorder

    agentkit_catalog.use(recorder := CallRecorder())
    return recorder


@pytest.fixture
def agentkit_session(agentkit_catalog: Catalog) -> Session:
    """A session on `agentkit_catalog`, which keeps its results in memory."""
    from agentkit import Session
    from agentkit.results import MemoryResultStore

    return Session(agentkit_catalog, results=MemoryResultStore())


@pytest.fixture
def agentkit_store(tmp_path: Path) -> Iterator[Store]:
    """An empty store, in the file `agentkit.db` of `tmp_path`."""
    from agentkit.store import open_store

    with open_store(tmp_path / "agentkit.db") as store:
        yield store


@pytest.fixture
def agentkit_clock(agentkit_store: Store) -> Clock:
    """The clock of `agentkit_store`."""
    from agentkit.testing import Clock

    return Clock(agentkit_store)


@pytest.fixture
def agentkit_home() -> Iterator[TemporaryHome]:
    """A temporary home and current folder, in which to write config layers."""
    from agentkit.testing import TemporaryHome

    with TemporaryHome() as home:
        yield home


@pytest.fixture
def agentkit_router() -> Iterator[Server]:
    """A router on a free loopback port. It has its own thread, so it serves any kind of test."""
    from anyio.from_thread import start_blocking_portal

    from agentkit.router import serve

    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(serve("127.0.0.1", 0)) as server,
    ):
        yield server
