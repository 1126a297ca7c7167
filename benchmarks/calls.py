"""The cost of one call, and of importing, beside the frameworks' own.

A call is an async function of four parameters that returns at once, given its arguments as JSON
text. Each contender makes 2,000 calls a round on one asyncio loop, in turns, and the median round
counts. agentkit's side is all of `session.call`. A peer's side is its narrowest entry that
parses, validates and runs: `ToolManager.handle_call` in Pydantic AI, and in openai-agents
`on_invoke_tool` with the call's own `ToolContext`. The latter is also shown without the cost of
making that context.

An import is timed inside a new process, with bytecode compiled, and the median of 15 counts.
"""

import asyncio
import json
import os
import subprocess
import sys
from statistics import median

from agents import function_tool, set_tracing_disabled
from agents.tool_context import ToolContext
from pydantic_ai import FunctionToolset, RunContext, RunUsage
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.models.test import TestModel
from pydantic_ai.tool_manager import ToolManager

from agentkit import Session, build_tool
from benchmarks._measure import race, report

CALLS = 2_000
ARGUMENTS = json.dumps({"query": "tides", "limit": 5, "exact": True, "tags": ["sea", "moon"]})


async def find(query: str, limit: int, exact: bool, tags: list[str]) -> str:
    """Find pages."""
    return query


def agentkit(interrupt):
    session = Session([build_tool(find, interrupt=interrupt)])

    async def call():
        return (await session.call("find", ARGUMENTS, id="1")).text

    return call


def openai_agents(*, reuse):
    set_tracing_disabled(True)
    tool = function_tool(find)

    def context():
        return ToolContext(None, tool_name="find", tool_call_id="1", tool_arguments=ARGUMENTS)

    reused = context()
    return lambda: tool.on_invoke_tool(reused if reuse else context(), ARGUMENTS)


async def pydantic_ai():
    context = RunContext(deps=None, model=TestModel(), usage=RunUsage())
    manager = await ToolManager(FunctionToolset([find])).for_run_step(context)
    part = ToolCallPart("find", ARGUMENTS, "1")
    return lambda: manager.handle_call(part)


def calls():
    async def repeat(call):
        for _ in range(CALLS):
            assert await call() == "tides"

    with asyncio.Runner() as runner:
        contenders = {
            'agentkit, "cancel"': agentkit("cancel"),
            'agentkit, "block"': agentkit("block"),
            "openai-agents": openai_agents(reuse=False),
            "openai-agents, one context reused": openai_agents(reuse=True),
            "Pydantic AI": runner.run(pydantic_ai()),
        }
        seconds = race(
            {name: lambda call=call: runner.run(repeat(call)) for name, call in contenders.items()},
            rounds=21,
        )
    for name, total in seconds.items():
        report(f"one call, {name} (µs)", total / CALLS * 1e6)
    cancel, block, agents, inner, pydantic = seconds.values()
    report('"cancel" / openai-agents', cancel / agents, at_most=0.75)
    report('"cancel" / openai-agents with one context reused', cancel / inner)
    report('"block" / Pydantic AI', block / pydantic, at_most=1.5)


def imports():
    statements = [
        "from agentkit import build_tool, Session",
        "from langchain_core.tools import tool",
    ]
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    times = {statement: [] for statement in statements}
    for _ in range(16):
        for statement in statements:
            program = f"from time import perf_counter as t; s = t(); {statement}; print(t() - s)"
            output = subprocess.check_output([sys.executable, "-c", program], env=environment)
            times[statement].append(float(output))
    ours, theirs = (median(seconds[1:]) for seconds in times.values())
    report(f"{statements[0]} (s)", ours)
    report(f"{statements[1]} (s)", theirs)
    report("agentkit / langchain-core", ours / theirs, at_most=0.2)


if __name__ == "__main__":
    calls()
    imports()
