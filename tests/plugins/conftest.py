import json
from contextlib import AsyncExitStack

import anyio
import pytest

from agentkit import Catalog, Session, build_tool
from agentkit.plugins import Plugin


class Worker:
    """A service that holds a task group from `start` to `stop`, as real ones do."""

    def __init__(self, name, log, starting=None, stopping=None):
        self.name, self.log = name, log
        self.starting, self.stopping = starting, stopping
        self.up = False

    async def start(self):
        self.stack = AsyncExitStack()
        self.tasks = await self.stack.enter_async_context(anyio.create_task_group())
        self.tasks.start_soon(anyio.sleep_forever)
        if self.starting:
            await self.starting()
        self.up = True
        self.log.append(f"start {self.name}")

    async def stop(self):
        self.up = False
        self.log.append(f"stop {self.name}")
        async with self.stack:
            if self.stopping:
                await self.stopping()
            self.tasks.cancel_scope.cancel()

    def crash(self):
        async def fail():
            raise ConnectionError("the line dropped")

        self.tasks.start_soon(fail)


class Kit:
    """Builds plugins, and holds the catalog and the live session that they reach."""

    def __init__(self):
        self.catalog = Catalog([self.tool("ping", "pong")])
        self.session = Session(self.catalog)
        self.log = []

    def tool(self, name, answer="ok"):
        async def function():
            return answer

        return build_tool(function, name=name, description=name)

    def worker(self, name, **hooks):
        return Worker(name, self.log, **hooks)

    def plugin(self, id, register=None, **manifest):
        """Without `register`: one tool named as the plugin, which answers its `say` setting."""

        def default(api):
            self.log.append(f"register {id}")
            api.register_tool(self.tool(id, api.config.get("say", "ok")))

        return Plugin({"id": id, **manifest}, register or default)

    def serving(self, id, *services, **manifest):
        def register(api):
            api.register_tool(self.tool(id))
            for service in services or [self.worker(id)]:
                api.register_service(service)

        return self.plugin(id, register, **manifest)

    def entries(self, **entries):
        return {"plugins": {"entries": entries}}

    def settings(self, id, **settings):
        return self.entries(**{id: {"config": settings}})

    async def say(self, name):
        result = await self.session.call(name)
        return result.error or result.text

    async def until(self, condition):
        with anyio.fail_after(60):
            while not condition():
                await anyio.sleep(0.005)


@pytest.fixture
def kit():
    return Kit()


CODE = """
from agentkit import build_tool

def register(api):
    api.register_tool(build_tool(lambda: api.config.get("say", "ok"), name=api.id))
"""


@pytest.fixture
def folder(tmp_path):
    """`folder("a")` writes the plugin `a` under `tmp_path/plugins`."""

    def write(name, code=CODE, manifest=None, under="plugins", **fields):
        path = tmp_path / under / name
        path.mkdir(parents=True, exist_ok=True)
        (path / "plugin.json").write_bytes(manifest or json.dumps({"id": name, **fields}).encode())
        (path / "plugin.py").write_text(code)
        return path

    return write
