"""One configured server: its connections, for the host and for callers, and the calls on them."""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio
import attrs

from agentkit._util.threads import in_thread
from agentkit.errors import AgentKitError
from agentkit.mcp._client._cache import ServerCache
from agentkit.mcp._client._credentials import (
    Identity,
    NoCredentials,
    ask_credentials,
    needs_person,
    uses_oauth,
)
from agentkit.mcp._client._host import Host
from agentkit.mcp._client._listing import Listing
from agentkit.mcp._client._proxy_tool import not_reached
from agentkit.mcp._client._published import refuse_if_outdated
from agentkit.mcp._client._server_tools import ServerTools
from agentkit.mcp._client._settings import ServerSpec
from agentkit.mcp._definitions import logger
from agentkit.mcp._status import McpError, ServerStatus, SignInRequired
from agentkit.tools import Caller, Tool, ToolContext, ToolResult

if TYPE_CHECKING:
    from agentkit.mcp._client._connection import ServerConnection
    from agentkit.mcp._client._oauth import OAuthClient


_TIMER_SLACK = 0.05  # The session starts a tool's timer a moment before the tool runs.


class RemoteServer:
    """A configured server. It is replaced by a new object if its name or address changes.

    Attributes:
        connections: The newest connection of each caller id, and of the host under `None`.
    """

    def __init__(self, spec: ServerSpec, host: Host) -> None:
        self.spec = spec
        self.connections: dict[str | None, ServerConnection] = {}
        self._host = host
        self._cache = ServerCache(host.cache_folder, spec.address)
        self._details = self._cache.read_details()
        self.quirks = set(self._details.get("quirks", ()))
        self._signs_in_callers = host.caller_oauth is not None and needs_person(spec.address)
        self.tools = ServerTools(
            spec=spec,
            catalog=host.catalog,
            cache=self._cache,
            per_caller=host.credentials is not None or self._signs_in_callers,
            resources=host.resources,
            call=self._call,
            discover=self._known_tools,
            on_change=host.on_change,
        )
        self._shared = Identity(None, spec.address)
        self._error = spec.address.problem
        self._replaced = 0
        self._removed = False

    @property
    def definitions(self) -> list[dict[str, Any]]:
        return self.tools.shared.tools

    def status(self) -> ServerStatus:
        count = sum(connection.is_open for connection in list(self.connections.values()))
        return ServerStatus(
            name=self.spec.name,
            target=self.spec.address.target,
            trusted=self.spec.trusted,
            connected=count > 0,
            tools=self.tools.names(),
            origin=self.tools.origin,
            error=self._error,
            connections=count,
            replaced=self._replaced,
        )

    def configure(self, spec: ServerSpec) -> None:
        """Apply settings that have the same address, and publish the tools."""
        self.spec = spec
        self.tools.configure(spec, self._details)

    def remove(self) -> None:
        """Take the tools out of the catalog. Running calls still finish."""
        self._removed = True
        self.tools.remove()
        for connection in self.connections.values():
            connection.retire()

    async def discover(self, caller: Caller | None, *, again: bool = True) -> list[Tool]:
        """Connect, and return the caller's tools. With `again`, an open connection lists anew."""
        identity = await self._identity(caller)
        was_open = identity.key in self.connections and self.connections[identity.key].is_open
        connection = await self._connect(identity)
        try:
            if was_open and (again or not self.tools.is_listed(identity.key)):
                await connection.refresh()
            if connection.list_error and (again or not self.tools.is_listed(identity.key)):
                raise await self._failure(connection, connection.list_error)
        finally:
            connection.release()
        return self.tools.tools(identity.key)

    async def forget(self, caller: Caller | None) -> None:
        """After a sign-in or sign-out, drop the connection and tools of the earlier account."""
        self._error = self.spec.address.problem
        if connection := self.connections.get(None if caller is None else caller.id):
            connection.retire()
        if caller is not None:
            await self.tools.set_own(caller.id, None)

    async def on_listing(self, identity: Identity, listing: Listing, public: bool) -> None:
        details = {key: value for key, value in self._details.items() if key != "quirks"}
        if identity.caller is None:
            details = {"instructions": listing.instructions, "resources": listing.has_resources}
            await self.tools.set_shared(listing)
        else:
            await self.tools.set_own(identity.caller.id, listing)
            if public:
                await self.tools.set_shared(attrs.evolve(self.tools.shared, tools=listing.tools))
        details = {k: v for k, v in (details | {"quirks": sorted(self.quirks)}).items() if v}
        if details != self._details:
            self._details = details
            await in_thread(partial(self._cache.write_details, details))

    def on_hang(self, message: str) -> None:
        self._error, self._replaced = message, self._replaced + 1
        logger.warning("%s", message)

    async def _identity(self, caller: Caller | None) -> Identity:
        if self.spec.address.problem:
            raise McpError(f"MCP server {self.spec.name!r}: {self.spec.address.problem}")
        if caller is None or not self.tools.per_caller:
            return self._shared
        if credentials := self._host.credentials:
            try:
                identity = await ask_credentials(credentials, caller, self.spec)
            except NoCredentials:
                if connection := self.connections.get(caller.id):
                    connection.retire()
                raise
            if identity.caller is not None:
                return identity
        if self._signs_in_callers:
            return Identity(caller, self.spec.address)
        await self.tools.set_own(caller.id, None)
        return self._shared

    async def _connect(self, identity: Identity) -> "ServerConnection":
        """Return an open connection. The caller must `release` it."""
        oauth = await self._host.load_sdk()
        if oauth is None and uses_oauth(identity.address) and not needs_person(identity.address):
            await self._host.require_oauth()  # Never connect without the client credentials.
        connection = self.connections.get(identity.key)
        if connection is not None and connection.hangs.verdict is not None:
            await connection.hangs.verdict.wait()
            connection = self.connections.get(identity.key)
        if connection and identity.caller and connection.identity.address != identity.address:
            connection.retire()  # The caller has a new token.
        if connection is None or connection.retired:
            connection = self._launch(identity, oauth)
        connection.hold()
        try:
            if not connection.ready.is_set():
                await connection.ready.wait()
                self._error = connection.error
            if connection.error:
                raise await self._failure(connection, connection.error)
        except BaseException:
            connection.release()
            raise
        return connection

    def _launch(self, identity: Identity, oauth: "OAuthClient | None") -> "ServerConnection":
        from agentkit.mcp._client._connection import ServerConnection

        def on_close() -> None:
            if self.connections.get(identity.key) is connection:
                del self.connections[identity.key]

        if self._removed:
            raise McpError(f"MCP server {self.spec.name!r} was changed or removed meanwhile.")
        pool = self._host.require_pool(self.spec.name)
        find_auth = None
        if oauth is not None and uses_oauth(identity.address):
            find_auth = partial(oauth.find_auth, self.spec, identity.caller)
        connection = ServerConnection(self, identity, pool, find_auth, self._host.on_question)
        pool.launch(connection, on_close)
        self.connections[identity.key] = connection
        return connection

    async def _failure(self, connection: "ServerConnection", message: str) -> McpError:
        """The error for a failed connection. If it lacks a token, this starts a sign-in."""
        error, caller = McpError(message), connection.identity.caller
        if needed := connection.needs_sign_in:
            oauth, pool = await self._host.require_oauth(), self._host.require_pool(self.spec.name)
            try:
                url = await oauth.start(self.spec, caller, pool.tasks, needed.challenge)
                error = SignInRequired(self.spec.name, caller, url)
            except McpError as cause:
                error = McpError(f"{message} {cause}")
        self._error = str(error)
        return error

    async def _known_tools(self, context: ToolContext) -> list[Tool]:
        session = context.session
        if not self.tools.per_caller and self.tools.is_listed(None):
            return self.tools.tools(None)
        # A child session sees only the tools that the callers of its ancestors have too.
        while self.tools.per_caller and (parent := session.parent_session) is not None:
            if (session := parent).caller.id != context.caller.id:
                with suppress(McpError):
                    await self.discover(session.caller, again=False)
        return await self.discover(context.caller, again=False)

    async def _call(
        self, tool: Tool, name: str, arguments: dict[str, Any], context: ToolContext
    ) -> ToolResult:
        due = anyio.current_time() + tool.timeout - _TIMER_SLACK if tool.timeout else None
        try:
            identity = await self._identity(context.caller)
            for _ in range(2):  # Retry once, and only if the server certainly did not run the call.
                connection = await self._connect(identity)
                try:
                    definition, own = self.tools.find(name, identity.key) or ({}, None)
                    if own is not tool and (refusal := refuse_if_outdated(tool, own, arguments)):
                        return refusal
                    result = await connection.call(definition, arguments, context, due)
                finally:
                    connection.release()
                if result is not None:
                    return result
            if connection.needs_sign_in:
                raise await self._failure(connection, connection.message("refused the call."))
            raise McpError(f"MCP server {self.spec.name!r} keeps disconnecting.")
        except AgentKitError as error:
            return not_reached(f"{name} was not called. {error}", error)
