"""The gateway: an MCP server that serves a catalog, with one session for each client."""

from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from importlib.metadata import version
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server import InitializationOptions, NotificationOptions, Server
from pydantic import ValidationError

from agentkit.errors import StateError
from agentkit.mcp._definitions import logger
from agentkit.mcp._server._client_session import ClientSession, Context
from agentkit.mcp._server._clients import ClientKey, ClientTable
from agentkit.mcp._server._sessions import SessionFactory
from agentkit.tools import Caller

_POLL_SECONDS = 0.2

# Who is connecting. The SDK reads `instructions` without saying which MCP request it is for.
connecting_caller: ContextVar[Caller] = ContextVar("agentkit_mcp_caller")


class CatalogServer(Server[Any]):
    """Routes each MCP request to the session of the client that sent it.

    `identify` returns the caller of an MCP request, and which of that caller's clients sent it.
    """

    def __init__(
        self, sessions: SessionFactory, identify: Callable[[Context], tuple[Caller, Hashable]]
    ) -> None:
        self._sessions = sessions
        self._identify = identify
        self._table: ClientTable[ClientSession] = ClientTable()
        sessions.new(Caller("agent"))  # A bad extension must fail now, not at the first client.
        super().__init__(
            "agentkit",
            version=version("agentkit"),
            get_tool_input_schema=lambda name: None,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_subscriptions_listen=self._listen,
        )
        self.middleware.insert(0, _hide_error_text)

    @property
    def instructions(self) -> str | None:
        """The text for the caller who is connecting. It names only tools that they may see."""
        return self._sessions.new(connecting_caller.get()).instructions() or None

    @instructions.setter
    def instructions(self, text: str | None) -> None:
        """Do nothing. The SDK's constructor assigns to this attribute."""

    def create_initialization_options(self, *args: Any, **options: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    def forget(self, key: ClientKey) -> None:
        """Drop the session of a client that has left."""
        self._table.clients.pop(key, None)

    def end_streams(self) -> None:
        """End the change subscriptions, which would otherwise keep their connections open."""
        for client in self._table.clients.values():
            client.listen.close()

    async def follow_catalog(self) -> None:
        """Notify clients whenever the catalog changes, until cancelled."""
        catalog = self._sessions.catalog
        seen = catalog.revision
        while True:
            await anyio.sleep(_POLL_SECONDS)
            if seen != catalog.revision:
                seen = catalog.revision
                try:
                    for client in list(self._table.clients.values()):
                        await client.announce()
                except Exception:
                    logger.exception("Clients could not be told of a change in the tools.")

    @asynccontextmanager
    async def _client_for(self, context: Context) -> AsyncIterator[ClientSession]:
        caller, name = self._identify(context)
        key, clients = (caller.id, name), self._table.clients
        with self._table.using(key):
            if key not in clients:
                clients[key] = ClientSession(context, self._sessions, caller, key)
                self._table.drop_surplus()
            client = clients[key]
            try:
                await client.refresh(caller)
            except StateError as error:
                advice = "To start a new session, add a query to the URL, such as ?2."
                raise MCPError(types.INTERNAL_ERROR, f"{error} {advice}") from None
            yield client

    async def _list_tools(
        self, context: Context, params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        async with self._client_for(context) as client:
            return types.ListToolsResult.model_validate({"tools": client.list_tools()})

    async def _call_tool(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        async with self._client_for(context) as client:
            return await client.call(context, params)

    async def _listen(
        self, context: Context, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        async with self._client_for(context) as client:
            return await client.listen(context, params)


async def _hide_error_text(ctx: Any, call_next: Any) -> Any:
    """Log an unexpected error. Version 2.3 of the SDK would send its text to the client."""
    try:
        return await call_next(ctx)
    except (MCPError, ValidationError):  # The SDK has a safe answer for these.
        raise
    except Exception:
        logger.exception("The gateway failed on a request for %r.", ctx.method)
        raise MCPError(types.INTERNAL_ERROR, "Internal server error") from None
