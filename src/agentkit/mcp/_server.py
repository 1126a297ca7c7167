"""One configured server: its tools in the catalog, and its connection when it has one."""

import importlib
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from agentkit._extras import needs_extra
from agentkit._threads import in_thread
from agentkit.catalog import Catalog
from agentkit.errors import AgentKitError, ToolError
from agentkit.mcp._cache import Cache
from agentkit.mcp._definitions import Definition, flags_of, logger
from agentkit.mcp._gateway import gateway
from agentkit.mcp._reports import McpError, Origin, ServerStatus
from agentkit.mcp._spec import Spec
from agentkit.tools import ErrorKind, Tool, ToolContext, ToolResult, build_tool
from agentkit.tools._arguments import InvalidArguments

if TYPE_CHECKING:
    from agentkit.mcp._connection import Connection


class Server:
    """Lives for as long as the config has its name with the same address.

    Args:
        launch: Starts a connection's task, or raises `McpError`.
    """

    def __init__(
        self,
        spec: Spec,
        catalog: Catalog,
        cache: Cache,
        launch: Callable[["Connection"], None],
    ) -> None:
        self.spec = spec
        self.connection: Connection | None = None
        self.definitions: list[Definition] = []
        self.tools: dict[str, Tool] = {}  # by the server's own names
        self.gateway: Tool | None = None
        self._cache = cache
        self._launch = launch
        self._catalog = catalog
        self._origin: Origin = "none"
        self._error = spec.address.problem
        self._built: dict[str, tuple[Definition, dict[str, Any]]] = {}
        self._signature: inspect.Signature | None = None
        self._sdk_loaded = False
        self._removed = False

    def status(self) -> ServerStatus:
        connection = self.connection
        return ServerStatus(
            name=self.spec.name,
            target=self.spec.address.target,
            trusted=self.spec.trusted,
            connected=bool(connection and connection.ready.is_set() and not connection.retired),
            tools=tuple(tool.name for tool in self._offered()),
            origin=self._origin,
            error=self._error,
        )

    def configure(self, spec: Spec) -> None:
        """Take on settings with the same address, and offer the tools."""
        previous, self.spec = self.spec, spec
        if self.connection is not None:
            self.connection.spec = spec
        if self._origin != "server":
            cached = None if spec.tools else self._cache.read(spec.address)
            self.definitions = spec.tools or cached or []
            self._origin = "config" if spec.tools else "none" if cached is None else "cache"
        self._publish(new_gateway=previous.flags != spec.flags)

    def remove(self) -> None:
        """Take the tools out of the catalog. Calls in flight finish."""
        self._removed = True
        self._swap([])
        self.tools, self.gateway = {}, None
        if self.connection is not None:
            self.connection.retire()

    async def discover(self) -> None:
        """Have the server list its tools now."""
        was_open = self.status().connected
        connection = await self._connect()
        try:
            if was_open:
                await connection.refresh()
            if connection.list_error:
                self._error = connection.list_error
                raise McpError(self._error)
        finally:
            connection.release()

    async def _connect(self) -> "Connection":
        """An open connection, held for the caller."""
        if self.spec.address.problem:
            raise McpError(f"MCP server {self.spec.name!r}: {self.spec.address.problem}")
        if not self._sdk_loaded:
            await in_thread(_load_sdk)  # it takes a second, and other calls must go on
            self._sdk_loaded = True
        connection = self.connection
        if connection is None or connection.retired:
            from agentkit.mcp._connection import Connection

            if self._removed:
                raise McpError(f"MCP server {self.spec.name!r} was changed or removed meanwhile.")
            connection = Connection(self.spec, self._found)
            self._launch(connection)
            self.connection = connection
        connection.hold()
        try:
            if not connection.ready.is_set():
                await connection.ready.wait()
                self._error = connection.error
            if connection.error:
                raise McpError(connection.error)
        except BaseException:
            connection.release()
            raise
        return connection

    async def _found(self, definitions: list[Definition]) -> None:
        if self._origin != "server" or definitions != self.definitions:
            self.definitions, self._origin = definitions, "server"
            if not self._removed:
                self._publish()
            await in_thread(partial(self._cache.write, self.spec.address, definitions))

    def _publish(self, *, new_gateway: bool = False) -> None:
        """Make the catalog match. A tool that has not changed stays the object that it is."""
        spec, tools, built = self.spec, {}, {}
        for definition in self.definitions:
            if spec.offers(name := definition["name"]):
                built[name] = definition, flags_of(definition, spec.trusted, spec.flags_for(name))
                same = name in self.tools and built[name] == self._built[name]
                tools[name] = self.tools[name] if same else self._build(*built[name])
        # Once offered, the gateway stays: a model that listed through it will call through it.
        door = self.gateway
        if (door is None and not self.definitions) or (door is not None and new_gateway):
            door = gateway(spec, self._known_tools)
        kept = self._swap([*([door] if door else []), *tools.values()])
        self.tools = {name: tool for name, tool in tools.items() if tool in kept}
        self.gateway = door if door in kept else None
        self._built = built

    def _swap(self, wanted: list[Tool]) -> set[Tool]:
        """Put `wanted` in the place of what is offered, and give those that were taken."""
        catalog = self._catalog
        ours = {tool for tool in self._offered() if catalog.get(tool.name) is tool}
        kept = ours.intersection(wanted)
        old, new = ours - kept, [tool for tool in wanted if tool not in kept]
        try:
            if old or new:
                catalog.replace(old, new)
            return set(wanted)
        except AgentKitError:
            pass  # a name is taken, which must cost only that tool
        for tool in old:
            if all(each.name != tool.name for each in new):
                catalog.remove(tool)
        for tool in new:
            try:
                catalog.replace([each for each in old if each.name == tool.name], [tool])
                kept.add(tool)
            except AgentKitError as error:
                logger.warning("MCP server %r: a tool is left out. %s", self.spec.name, error)
        return kept

    def _offered(self) -> list[Tool]:
        return [*([self.gateway] if self.gateway else []), *self.tools.values()]

    def _build(self, definition: Definition, flags: dict[str, Any]) -> Tool:
        async def handler(context: ToolContext, /, **arguments: Any) -> ToolResult:
            return await self._call(tool, definition["name"], arguments, context)

        # Reading each handler's signature anew would be much of the cost of listing.
        self._signature = self._signature or inspect.signature(handler)
        handler.__signature__ = self._signature  # type: ignore[attr-defined]
        tool: Tool = build_tool(
            handler,
            name=f"{self.spec.prefix}__{definition['name']}",
            description=definition["description"],
            input_schema=definition["inputSchema"],
            source=f"mcp:{self.spec.name}",
            **flags,
        )
        return tool

    async def _known_tools(self) -> Mapping[str, Tool]:
        if self._origin != "server" or not self.definitions:
            try:
                await self.discover()
            except AgentKitError as error:
                raise ToolError(str(error)) from None
        return self.tools

    async def _call(
        self, tool: Tool, name: str, arguments: dict[str, Any], context: ToolContext
    ) -> ToolResult:
        for _ in range(2):  # the second time only if the server was gone before it read the call
            try:
                connection = await self._connect()
            except AgentKitError as error:
                raise ToolError(f"{name} was not called. {error}") from None
            try:
                current = self.tools.get(name)
                changed = current is not tool and not self._removed
                if changed and (refusal := _outdated(tool, current, arguments)):
                    return refusal
                timeout = None if tool.timeout else self.spec.timeout
                result = await connection.call(name, arguments, context, timeout)
            finally:
                connection.release()
            if result is not None:
                return result
        raise ToolError(f"{name} was not called. MCP server {self.spec.name!r} keeps going away.")


def _outdated(judged: Tool, current: Tool | None, arguments: dict[str, Any]) -> ToolResult | None:
    """The refusal of a call that was admitted on a definition which connecting showed to be old."""
    if current is None:
        text = f"{judged.name} was not called, as its server no longer has it. Use another tool."
        return ToolResult(text, error=ErrorKind.UNKNOWN_TOOL)
    if (judged.is_read_only(arguments) and not current.is_read_only(arguments)) or (
        current.is_destructive(arguments) and not judged.is_destructive(arguments)
    ):
        text = f"{judged.name} was not called, as its server now says that it does more. Call it "
        return ToolResult(f"{text}again, to have it judged anew.", error=ErrorKind.FAILED)
    try:
        current._binding.check(arguments)
    except InvalidArguments as error:
        return ToolResult(str(error), error=ErrorKind.INVALID_ARGUMENTS)
    return None


def _load_sdk() -> None:
    with needs_extra("mcp"):
        importlib.import_module("agentkit.mcp._connection")
