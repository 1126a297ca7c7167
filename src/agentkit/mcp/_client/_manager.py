"""`McpServers`, which manages the configured servers."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

import anyio

from agentkit._util.names import did_you_mean
from agentkit.catalog import Catalog
from agentkit.config import Config, watch_config
from agentkit.errors import AgentKitError, DefinitionError
from agentkit.mcp._client._cache import cache_folder
from agentkit.mcp._client._caller_oauth import CallerOAuth
from agentkit.mcp._client._config_entries import Entries, find_entries, read_servers
from agentkit.mcp._client._credentials import Credentials, needs_person, uses_oauth
from agentkit.mcp._client._extension import McpExtension, PerCallerExtension
from agentkit.mcp._client._host import Host
from agentkit.mcp._client._pool import ConnectionPool
from agentkit.mcp._client._questions import OnQuestion
from agentkit.mcp._client._remote import RemoteServer
from agentkit.mcp._definitions import logger
from agentkit.mcp._status import McpError, ServerStatus
from agentkit.tools import Caller, Tool

ServerConfigs = Config | Mapping[str, Any] | Sequence[Mapping[str, Any]]


class McpServers:
    """Puts the tools of MCP servers into a catalog, without starting the servers.

    Inside `async with`, a server connects when one of its tools is first called, and a `Config` is
    reloaded when its files change. No server process outlives the block.

    Args:
        catalog: The catalog that the host's sessions use.
        servers: Settings by server name, a list in which each has a `name`, or a config that has
            them under `mcpServers`, `servers` or `mcp.servers`.
        cache_dir: Where discovered tools are kept. By default, in the user's cache folder.
        dialect: The host that the settings were written for, if the file's name does not say.
        credentials: Called with the caller and the server's name before each call, sync or async.
            It returns a bearer token, headers, or a command's environment variables, and the caller
            gets a connection of its own. `{}` uses the server's settings, and `None` refuses.
        oauth: Lets each caller sign in as itself. Otherwise all share the host's own sign-in.
        max_connections: The most connections of single callers that are open at once.
        on_question: Answers a server's `Question`, sync or async: with a form's values, `True` to
            agree, `False` to decline, or `None` if the user did not choose.
        resources: Whether to add tools that list and read the servers' resources.
        instructions: Whether servers' instructions are added to `session.instructions()`.

    Raises:
        McpError: Settings that were not read from a file are wrong, or two names would give the
            same tool names.
    """

    def __init__(
        self,
        catalog: Catalog,
        servers: ServerConfigs,
        *,
        cache_dir: str | os.PathLike[str] | None = None,
        dialect: str | None = None,
        credentials: Credentials | None = None,
        oauth: CallerOAuth | None = None,
        max_connections: int = 100,
        on_question: OnQuestion | None = None,
        resources: bool = False,
        instructions: bool = True,
    ) -> None:
        for name, function in (("credentials", credentials), ("on_question", on_question)):
            if function is not None and not callable(function):
                raise DefinitionError(f"{name} is a {type(function).__name__}; use a function.")
        if oauth is not None and not isinstance(oauth, CallerOAuth):
            raise DefinitionError(f"oauth is a {type(oauth).__name__}; use a CallerOAuth.")
        if type(max_connections) is not int or max_connections < 1:
            raise DefinitionError(f"max_connections is {max_connections!r}; use a positive int.")
        self._host = Host(
            catalog=catalog,
            cache_folder=cache_folder(cache_dir),
            credentials=credentials,
            caller_oauth=oauth,
            on_question=on_question,
            resources=resources,
            on_change=self._on_listings_changed,
        )
        self._dialect = dialect
        self._max_connections = max_connections
        self._servers: dict[str, RemoteServer] = {}
        kind = McpExtension if credentials is None and oauth is None else PerCallerExtension
        self._extension = kind(self._servers, instructions)
        self._extension_is_used = False
        self._config: Config | None = None
        self._watch: anyio.CancelScope | None = None
        self.update(servers)

    def status(self) -> dict[str, ServerStatus]:
        """Each enabled server, by name."""
        return {name: server.status() for name, server in self._servers.items()}

    def update(self, servers: ServerConfigs) -> None:
        """Apply new settings. Inside `async with`, call this on the event loop.

        A server whose command or URL settings are unchanged keeps its connection. Any other
        connection closes once its running calls have finished.

        Raises:
            McpError: Settings that were not read from a file are wrong. Nothing has changed.
        """
        self._apply(servers)
        self._config = servers if isinstance(servers, Config) else None
        self._restart_watcher()

    async def discover(self, name: str, *, caller: Caller | None = None) -> list[Tool]:
        """Fetch a server's tools now, update the catalog and the cache, and return the tools.

        With a `caller`, they are that caller's. Otherwise they are shown to every caller that has
        no list of its own yet.

        Raises:
            SignInRequired: A person must sign in first.
            McpError: There is no such server, it cannot be reached, or it gives no list.
        """
        return await self._require_server(name).discover(caller)

    async def disconnect(self, name: str) -> None:
        """Close a server's connections once their calls have finished. The next call reconnects."""
        connections = list(self._require_server(name).connections.values())
        for connection in connections:
            connection.retire()
        for connection in connections:
            await connection.closed.wait()

    async def start_sign_in(self, name: str, *, caller: Caller | None = None) -> str:
        """Return the URL of the page on which `caller`, or else the host's user, signs in.

        For the host's user, a loopback port waits ten minutes for the browser to come back.

        Raises:
            McpError: The server does not use OAuth, or its authorization server refuses.
        """
        spec = self._require_oauth(name, caller).spec
        if not needs_person(spec.address):
            raise McpError(f"MCP server {name!r} uses client credentials, so nobody signs in.")
        oauth = await self._host.require_oauth()
        return await oauth.start(spec, caller, self._host.require_pool(name).tasks)

    async def wait_for_sign_in(self, name: str) -> None:
        """Wait until the host's user has signed in, after `start_sign_in` or `SignInRequired`.

        Raises:
            McpError: The user refused, or did not finish in time.
        """
        await (await self._host.require_oauth()).wait(name)
        await self._require_server(name).forget(None)

    async def finish_sign_in(self, callback_url: str, *, caller: Caller | None = None) -> str:
        """Store the tokens of a sign-in, and return the server's name. Any process may do this.

        Args:
            callback_url: The whole URL that the browser was sent back to.
            caller: Who is logged in to the host in that browser. Never take it from the URL.

        Raises:
            McpError: The user refused, the URL is not valid, or another caller started the sign-in.
        """
        self._require_caller_oauth(caller)
        name = await (await self._host.require_oauth()).finish(callback_url.strip(), caller)
        await self._require_server(name).forget(caller)
        return name

    async def sign_out(self, name: str, *, caller: Caller | None = None) -> bool:
        """Delete the tokens of `caller`, or else of the host's user, and close their connection.

        Returns:
            Whether the authorization server has also revoked them.
        """
        server = self._require_oauth(name, caller)
        revoked = await (await self._host.require_oauth()).sign_out(server.spec, caller)
        await server.forget(caller)
        return revoked

    async def __aenter__(self) -> Self:
        if self._host.pool is not None:
            raise McpError("The servers are already in use. Leave the first `async with`.")
        self._host.pool = ConnectionPool(self._max_connections)
        self._restart_watcher()
        return self

    async def __aexit__(self, *raised: object) -> None:
        if self._watch is not None:
            self._watch.cancel()
        await self._host.close()

    def _find(self, data: object, *, whole: bool) -> Entries:
        return find_entries(data, whole=whole)

    def _apply(self, servers: ServerConfigs) -> None:
        specs = read_servers(servers, self._find, self._dialect)
        for name, server in list(self._servers.items()):
            if name not in specs or specs[name].address != server.spec.address:
                server.remove()
                del self._servers[name], self._host.specs[name]
        self._on_listings_changed()
        for name, spec in specs.items():
            self._host.specs[name] = spec
            if name not in self._servers:
                self._servers[name] = RemoteServer(spec, self._host)
            self._servers[name].configure(spec)

    def _on_listings_changed(self) -> None:
        """Put the extension into the catalog once it has something to do."""
        extension = self._extension
        if isinstance(extension, PerCallerExtension):
            extension.hides_revision += 1
        if not self._extension_is_used and extension.is_needed():
            self._host.catalog.use(extension)
            self._extension_is_used = True

    def _restart_watcher(self) -> None:
        if self._watch is not None:
            self._watch.cancel()
            self._watch = None
        if self._host.pool is not None and self._config is not None:
            self._watch = anyio.CancelScope()
            self._host.pool.tasks.start(partial(self._follow, self._config, self._watch))

    async def _follow(self, config: Config, scope: anyio.CancelScope) -> None:
        with scope:
            async for change in watch_config(config):
                try:
                    if change.error:
                        raise change.error
                    self._apply(change.config)
                    self._config = change.config
                except AgentKitError as error:
                    logger.warning("The MCP servers stay as they were. %s", error)

    def _require_server(self, name: str) -> RemoteServer:
        if name not in self._servers:
            hint = did_you_mean(name, self._servers)
            raise McpError(f"No MCP server named {name!r} is enabled.{hint}")
        return self._servers[name]

    def _require_oauth(self, name: str, caller: Caller | None) -> RemoteServer:
        server = self._require_server(name)
        if problem := server.spec.address.problem:
            raise McpError(f"MCP server {name!r}: {problem}")
        if not uses_oauth(server.spec.address):
            raise McpError(
                f'MCP server {name!r} does not use OAuth. That needs a "url", no "Authorization" '
                'header, and no "oauth: false".'
            )
        self._require_caller_oauth(caller)
        return server

    def _require_caller_oauth(self, caller: Caller | None) -> None:
        if caller is not None and self._host.caller_oauth is None:
            raise McpError("For callers to sign in, pass McpServers(oauth=CallerOAuth(...)).")
