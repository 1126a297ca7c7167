import threading

import anyio
import pytest

from agentkit import build_tool


class Gate:
    """A tool that stays in its body until the test lets it go."""

    def __init__(self, name, log, **options):
        self.entered = anyio.Event()
        self.release = anyio.Event()

        async def body():
            log.append(f"{name} starts")
            self.entered.set()
            await self.release.wait()
            log.append(f"{name} ends")
            return name

        self.tool = build_tool(body, name=name, **options)


class ThreadGate:
    """The same, as a synchronous function."""

    def __init__(self, name, log, **options):
        self.entered = threading.Event()
        self.release = threading.Event()

        def body():
            log.append(f"{name} starts")
            self.entered.set()
            assert self.release.wait(60)
            log.append(f"{name} ends")
            return name

        self.tool = build_tool(body, name=name, **options)


@pytest.fixture
def log():
    return []


@pytest.fixture
def gate(log):
    return lambda name, **options: Gate(name, log, **options)


@pytest.fixture
def thread_gate(log):
    return lambda name, **options: ThreadGate(name, log, **options)


@pytest.fixture
def noting(log):
    """Makes a tool that only notes that it ran."""

    def make(name, **options):
        async def body(text: str = ""):
            log.append(f"{name} {text}".strip())
            return f"{name} done"

        return build_tool(body, name=name, **options)

    return make


@pytest.fixture
def start():
    """Starts `function(*arguments)` in a task group, and gives a list that gets its result."""

    def start(group, function, *arguments):
        box = []

        async def run():
            box.append(await function(*arguments))

        group.start_soon(run)
        return box

    return start
