"""What each test of `AdapterContract` starts from, and what it watches a run with."""

import logging
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import anyio

from agentkit.results import MemoryResultStore
from agentkit.session import Decision, Session
from agentkit.testing._scripted_agent import ScriptedAgent
from agentkit.tools import CallEvent, Extension, Observer, ToolCall

Run = Callable[[ScriptedAgent, Mapping[str, Decision] | None], Awaitable[list[str]]]


class Office:
    """An agent with the native tools `write`, `delete`, `read` and `forecast`.

    Attributes:
        done: What `write` wrote, and what `delete` deleted with a `-` before it, in order.
    """

    def __init__(self, run: Run, calls: int = 0) -> None:
        self.done: list[str] = []
        self._run = run
        self._calls = calls

        async def write(text: str, pause: float = 0) -> str:
            """Write a line."""
            await anyio.sleep(pause)
            self.done.append(text)
            return f"Wrote {text}."

        def delete(name: str) -> str:
            """Delete a page."""
            self.done.append(f"-{name}")
            return f"Deleted {name}."

        def read(lines: int) -> str:
            """Read some lines."""
            return "".join(f"line {number}\n" for number in range(lines))

        def forecast(cities: list[str]) -> dict[str, str]:
            """Forecast the weather."""
            return dict.fromkeys(cities, "rain")

        self.agent = ScriptedAgent(session=None, tools=[write, delete, read, forecast])

    def govern(self, *use: Extension, govern: Any = True, **options: Any) -> Session:
        """Give the agent a session with these extensions and options."""
        session = Session(use=use, results=MemoryResultStore(), **options)
        self.agent.session, self.agent.options = session, {"govern": govern}
        return session

    def call(self, tool: str, /, **arguments: Any) -> ToolCall:
        """The next call. Their ids are c1, c2 and so on."""
        self._calls += 1
        return ToolCall(tool, arguments, f"c{self._calls}")

    def colleague(self) -> "Office":
        """Another office in the same framework. The ids of its calls are c101, c102 and so on."""
        return Office(self._run, calls=100)

    def read_back(self, call_id: str, pattern: str) -> list[ToolCall]:
        found = re.search(r"read_result\(id=\W+(\w+)", self.agent.results[call_id])
        assert found, f"The result was not cut: {self.agent.results[call_id][:200]}"
        return [self.call("read_result", id=found[1], pattern=pattern)]

    async def say(self, *turns: Any) -> list[str]:
        self.agent.script = list(turns)
        return await self._run(self.agent, None)

    async def decide(self, **decisions: Decision) -> list[str]:
        return await self._run(self.agent, decisions)


class Events(Observer):
    def __init__(self) -> None:
        self.seen: list[CallEvent] = []

    def observe(self, event: CallEvent) -> None:
        self.seen.append(event)


@contextmanager
def logged_warnings() -> Iterator[list[str]]:
    texts: list[str] = []

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            texts.append(record.getMessage())

    logging.getLogger("agentkit.adapters").addHandler(handler := Handler())
    try:
        yield texts
    finally:
        logging.getLogger("agentkit.adapters").removeHandler(handler)
