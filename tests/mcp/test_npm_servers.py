"""The reference servers from npm."""

import os
import signal

import anyio
import pytest

from agentkit import Catalog, Permissions, Session
from agentkit.mcp import McpServers

pytestmark = pytest.mark.anyio


@pytest.fixture
def npm(node_modules, tmp_path):
    """`npm("memory")` gives an entry. Each start adds its process id to `npm.pids()`."""
    log = tmp_path / "pids"
    log.touch()

    def entry(name, *args, **settings):
        program = str(node_modules / ".bin" / f"mcp-server-{name}")
        env = {"PIDS": str(log), "MEMORY_FILE_PATH": str(tmp_path / "memory.jsonl")}
        args = ["-c", 'echo $$ >> "$PIDS"; exec "$@"', "sh", program, *map(str, args)]
        return {"command": "sh", "args": args, "env": env, **settings}

    entry.pids = lambda: list(map(int, log.read_text().split()))
    return entry


async def test_ten_servers_are_listed_with_no_process(npm, tmp_path, alive):
    kinds = [npm("filesystem", tmp_path), npm("memory"), npm("everything")]
    async with McpServers(Catalog(), dict(zip("abc", kinds, strict=True))) as servers:
        counts = [len(await servers.discover(name)) for name in "abc"]
    async with McpServers(catalog := Catalog(), {f"s{n}": kinds[n % 3] for n in range(10)}):
        names = {tool.name for tool in Session(catalog).tools()}
    assert {"s0__read_text_file", "s1__read_graph", "s2__echo", "s9__write_file"} <= names
    assert len(catalog) >= 4 * counts[0] + 3 * counts[1] + 3 * counts[2]
    assert len(npm.pids()) == 3
    assert not any(map(alive, npm.pids()))


async def test_fifty_first_calls_start_one_process(catalog, npm):
    sums = []

    async def add(number):
        session = Session(catalog, use=[Permissions(default="allow")])
        sums.append(await session.call("e__get-sum", {"a": number, "b": 1}))

    entry = npm("everything", tools=[{"name": "get-sum"}])
    async with McpServers(catalog, {"e": entry}), anyio.create_task_group() as tasks:
        for number in range(50):
            tasks.start_soon(add, number)
    assert len({result.text for result in sums if not result.is_error}) == 50
    assert len(npm.pids()) == 1


async def test_the_next_call_after_a_kill_works(catalog, session, npm):
    entity = {"name": "tea", "entityType": "drink", "observations": []}
    async with McpServers(catalog, {"m": npm("memory")}):
        await session.call(
            "m_call", {"tool": "create_entities", "arguments": {"entities": [entity]}}
        )
        for _ in range(3):
            os.kill(npm.pids()[-1], signal.SIGKILL)
            assert (await session.call("m__read_graph")).value["entities"] == [entity]
    assert len(npm.pids()) == 4


async def test_hints_loosen_only_a_trusted_server(catalog, npm, tmp_path):
    (tmp_path / "a.txt").write_text("tea")
    read, write = {"path": str(tmp_path / "a.txt")}, {"path": "b.txt", "content": ""}
    config = {
        "ours": npm("filesystem", tmp_path, trusted=True),
        "theirs": npm("filesystem", tmp_path),
    }
    async with McpServers(catalog, config) as servers:
        for name in config:
            await servers.discover(name)
        session = Session(catalog)
        assert (await session.call("ours__read_text_file", read)).text == "tea"
        assert (await session.call("ours__write_file", write)).error == "needs_approval"
        assert (await session.call("theirs__read_text_file", read)).error == "needs_approval"
        missing = await session.call("ours__read_text_file", {"path": str(tmp_path / "none")})
        assert missing.error == "failed"
        assert "ENOENT" in missing.text


async def test_images_structure_links_and_progress_pass_through(catalog, npm):
    reports = []
    session = Session(catalog, use=[Permissions(default="allow")], on_progress=reports.append)
    async with McpServers(catalog, {"e": npm("everything")}) as servers:
        await servers.discover("e")
        (image,) = (await session.call("e__get-tiny-image")).images
        assert image.data.startswith(b"\x89PNG")
        weather = await session.call("e__get-structured-content", {"location": "Chicago"})
        assert weather.value.keys() == {"temperature", "conditions", "humidity"}
        assert "demo://" in (await session.call("e__get-resource-links", {"count": 1})).text
        await session.call("e__trigger-long-running-operation", {"duration": 0.6, "steps": 3})
    assert [(report.done, report.total) for report in reports][:2] == [(1, 3), (2, 3)]
