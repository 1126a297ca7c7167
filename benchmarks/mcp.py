"""What connecting lazily saves, and what a call costs beside the bare SDK's.

The servers are the filesystem, memory and everything servers from npm, in `tests/node`.

Listing: ten servers are configured. agentkit's side makes a catalog from a warm cache, and
lists a session's tools. The other side connects to all ten at once with the SDK's client, and lists
their tools. Imports and closing are left out of both. The median of 3 rounds counts.

A warm call: all of `session.call` with a permissions guard, against the SDK's `Client.call_tool`.
Each side has its own process of the same server, on one asyncio loop. They take turns call by call,
and the median of 2,000 calls counts.

"""

import gc
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import anyio
from mcp import Client, StdioServerParameters, stdio_client

from agentkit import Catalog, Permissions, Session
from agentkit.mcp import McpServers
from benchmarks._measure import report

PROGRAMS = Path(__file__).resolve().parents[1] / "tests" / "node" / "node_modules" / ".bin"
CALLS = 2_000


def bare(entry, quiet):
    return Client(stdio_client(StdioServerParameters(**entry), quiet))


async def connect_first(config, quiet):
    listed, done = [], anyio.Event()

    async def connect(entry):
        async with bare(entry, quiet) as client:
            await client.list_tools()
            listed.append(time.perf_counter())
            if len(listed) == len(config):
                done.set()
            await done.wait()

    start = time.perf_counter()
    async with anyio.create_task_group() as tasks:
        for entry in config.values():
            tasks.start_soon(connect, entry)
    return listed[-1] - start


async def list_lazily(config, cache):
    gc.collect()  # the other side's garbage
    start = time.perf_counter()
    async with McpServers(catalog := Catalog(), config, cache_dir=cache):
        assert len(Session(catalog).tools()) > 100
        return time.perf_counter() - start


async def warm_call(session, client, server, tool, arguments):
    ours, theirs = [], []
    sides = [
        (ours, lambda: session.call(f"{server}__{tool}", arguments)),
        (theirs, lambda: client.call_tool(tool, arguments)),
    ]
    for _ in range(CALLS):
        sides.reverse()
        for times, call in sides:
            start = time.perf_counter()
            result = await call()
            times.append(time.perf_counter() - start)
            assert not result.is_error
    report(f"warm {tool}, ms", 1e3 * median(ours))
    report(f"warm {tool}, times the bare SDK's", median(ours) / median(theirs), at_most=1.15)


async def main(folder, quiet):
    (folder / "a.txt").write_text("tea")
    kinds = {
        "filesystem": {"args": [str(folder)]},
        "memory": {"env": {"MEMORY_FILE_PATH": str(folder / "memory.jsonl")}},
        "everything": {},
    }
    kinds = {
        name: {"command": str(PROGRAMS / f"mcp-server-{name}"), **rest}
        for name, rest in kinds.items()
    }
    calls = {
        "filesystem": ("read_text_file", {"path": str(folder / "a.txt")}),
        "memory": ("read_graph", {}),
        "everything": ("echo", {"message": "tea"}),
    }
    session = Session(Catalog(), use=[Permissions(allow=["*"])])
    async with McpServers(session.catalog, kinds, cache_dir=folder) as servers:
        for name, entry in kinds.items():
            await servers.discover(name)
            async with bare(entry, quiet) as client:
                await warm_call(session, client, name, *calls[name])

    ten = {f"server{n}": list(kinds.values())[n % 3] for n in range(10)}
    rounds = [(await list_lazily(ten, folder), await connect_first(ten, quiet)) for _ in range(3)]
    lazy, eager = map(median, zip(*rounds, strict=True))
    report("10 servers listed from the cache, ms", 1e3 * lazy)
    report("10 servers listed by connecting first, ms", 1e3 * eager)
    report("listed sooner than by connecting first, times", eager / lazy, at_least=50)


if __name__ == "__main__":
    if not PROGRAMS.is_dir():
        print("skipped: needs Node.js, and `npm install` in tests/node")
        sys.exit(0)
    with tempfile.TemporaryDirectory() as scratch, open(os.devnull, "w") as quiet:
        anyio.run(main, Path(scratch), quiet)
