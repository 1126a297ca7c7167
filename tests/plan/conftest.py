import pytest

from agentkit import Catalog, build_tool


@pytest.fixture
def done():
    """What the writing tools did."""
    return []


@pytest.fixture
def catalog(done):
    @build_tool(read_only=True, concurrency_safe=True)
    async def read() -> str:
        return "content"

    @build_tool(concurrency_safe=True)
    async def write() -> None:
        done.append("write")

    @build_tool(read_only=lambda arguments: arguments["command"].split()[0] == "ls")
    async def shell(command: str) -> None:
        done.append(command)

    return Catalog([read, write, shell])
