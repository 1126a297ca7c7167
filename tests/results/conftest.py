import pytest

from agentkit.results import FileResultStore, MemoryResultStore


@pytest.fixture(params=["memory", "file"])
def store(request, tmp_path):
    return MemoryResultStore() if request.param == "memory" else FileResultStore(tmp_path / "r")
