"""The router's speed, memory and order under load. It needs `npm install` in tests/node.

The router is `agentkit router serve` with its defaults, in a fresh process for each part, on a free
loopback port. All load comes from one Node program, `node/load.js`, which checks every frame.

- Speed: 10 pairs send 100,000 messages with 100-byte bodies, each pair with at most 100 under way.
  The router and a minimal Node `ws` relay take turns for 5 rounds, after one that warms up. The
  figure is the ratio of their medians.
- Memory: the router's peak resident size with 5,000 clients, held idle past one heartbeat.
- Order: 10 pairs send 1,000,000 messages as fast as their sockets take them. Meanwhile one client
  is flooded and never reads, and another sends junk.
- Restart: the router is killed under 100 named clients in a room, and started on the same port.
"""

import json
import logging
import os
import subprocess
import sys
import time
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from statistics import median

import anyio

from agentkit.router import Limits, connect
from benchmarks._measure import report

HERE = Path(__file__).resolve().parent
MODULES = HERE.parent / "tests" / "node" / "node_modules"
ENV = {**os.environ, "NODE_PATH": str(MODULES), "AGENTKIT_ROUTER_TOKEN": ""}
ROUTER = [sys.executable, "-m", "agentkit", "router", "serve", "--json", "--port"]
LOAD = ["node", HERE / "node" / "load.js"]


@contextmanager
def running(*command):
    """A process, and the first line of JSON that it prints."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([str(word) for word in command], env=ENV, **pipes) as process:
        try:
            yield process, json.loads(process.stdout.readline())
        finally:
            process.kill()


def load(server, mode, amount):
    command = [*LOAD, str(server["port"]), mode, str(amount)]
    return json.loads(subprocess.check_output(command, env=ENV, timeout=600))


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def speed(messages=100_000):
    with running(*ROUTER, 0) as (_, ours), running("node", HERE / "node/relay.js") as (_, node):
        rounds = [[load(server, "pairs", messages) for server in (ours, node)] for _ in range(6)]
    assert all(run["in_order"] == messages for both in rounds for run in both)
    ours, node = (median(messages / both[i]["seconds"] for both in rounds[1:]) for i in (0, 1))
    report("router, messages per second", ours)
    report("Node ws relay, messages per second", node)
    report("router over Node ws relay", ours / node, at_least=0.6)


def memory(clients=5000):
    with (
        running(*ROUTER, 0) as (router, server),
        running(*LOAD, server["port"], "idle", clients) as (idle, _),
    ):
        time.sleep(Limits().heartbeat + 5)
        peak = peak_megabytes(router)
        assert json.loads(idle.communicate(timeout=60)[0])["open"] == clients
    report(f"MB with {clients:,} idle clients", peak, at_most=150)


def order(messages=1_000_000):
    with running(*ROUTER, 0) as (router, server):
        run = load(server, "trouble", messages)
        report("messages whole and in order", run["in_order"], at_least=messages)
        report("  seconds", run["seconds"])
        report("  stalled readers cut off", run["cut"], at_least=1)
        report("  junk frames", run["junked"])
        report("  junk frames refused", run["refused"], at_least=run["junked"])
        report("  the router's peak, MB", peak_megabytes(router))


async def restart(clients=100):
    logging.getLogger("agentkit.router").setLevel(logging.ERROR)
    async with AsyncExitStack() as stack:
        with running(*ROUTER, 0) as (_, server):
            for n in range(clients):
                await stack.enter_async_context(connect(server["url"], name=f"a{n}", rooms="#all"))
        with running(*ROUTER, server["port"]):
            start, back = time.perf_counter(), 0
            async with connect(server["url"]) as watcher:
                while back < clients and time.perf_counter() - start < 60:
                    await anyio.sleep(0.05)
                    back = len(await watcher.peers("#all"))
            report("clients back in their room after a restart", back, at_least=clients)
            report("  seconds", time.perf_counter() - start)


if __name__ == "__main__":
    if not MODULES.is_dir() or sys.platform != "linux":
        print("skipped: needs Linux, Node.js, and `npm install` in tests/node")
        sys.exit(0)
    speed()
    memory()
    order()
    anyio.run(restart)
