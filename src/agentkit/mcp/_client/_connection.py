"""One connection to a server, from its start to its end.

One task runs the connection, and only that task enters and leaves the SDK's client. Callers wait
on events, so cancelling a caller never closes the connection.
"""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from typing import Protocol

import anyio
import attrs
import httpx2
from mcp import Client, MCPError, types
from mcp.types import version as versions
from pydantic import ValidationError

from agentkit.mcp._client._call import send_call
from agentkit.mcp._client._credentials import Identity
from agentkit.mcp._client._failures import is_disconnect
from agentkit.mcp._client._hang_detector import HangDetector
from agentkit.mcp._client._listing import Listing
from agentkit.mcp._client._pool import ConnectionPool
from agentkit.mcp._client._question_router import QuestionRouter
from agentkit.mcp._client._questions import OnQuestion
from agentkit.mcp._client._requests import fetch_listing
from agentkit.mcp._client._sdk_versions import AuthorizationRequiredError, OAuthError
from agentkit.mcp._client._settings import ServerSpec
from agentkit.mcp._client._transport import ClientTransport
from agentkit.mcp._definitions import logger
from agentkit.mcp._status import McpError

_PAUSE_SECONDS = 0.1  # Limits the rate for a server that announces a change after each listing.
_SSE_SECONDS = 10  # A server that is not an SSE server may still keep a GET request open.


class Owner(Protocol):
    """What a connection needs of its server.

    Attributes:
        quirks: What earlier connections have learned. `"no_probe"` means that the server crashes on
            the probe for newer protocols or ignores it, and `"sse"` that it only speaks SSE.
    """

    spec: ServerSpec
    quirks: set[str]

    async def on_listing(self, identity: Identity, listing: Listing, public: bool) -> None: ...
    def on_hang(self, message: str) -> None: ...


class ServerConnection:
    """A connection that is opening, open or closed. It is never reopened.

    Attributes:
        ready: Set once the connection is open and the tools are listed, or opening has failed.
        error: Why the connection did not open.
        list_error: Why the latest listing failed.
        needs_sign_in: Set if either of those failed for lack of a valid OAuth token.
        retired: The connection takes no new calls, and closes when the running ones finish.
    """

    call = send_call

    def __init__(
        self,
        owner: Owner,
        identity: Identity,
        pool: ConnectionPool,
        find_auth: Callable[[], Awaitable[httpx2.Auth | None]] | None,
        on_question: OnQuestion | None,
    ) -> None:
        self.owner = owner
        self.identity = identity
        self.ready = anyio.Event()
        self.closed = anyio.Event()
        self.error: str | None = None
        self.list_error: str | None = None
        self.needs_sign_in: AuthorizationRequiredError | None = None
        self.retired = False
        self.last_used = anyio.current_time()
        self.scope = anyio.CancelScope()
        self.client: Client | None = None
        self.transport = ClientTransport(owner.spec.name, identity.address, self._on_transport_end)
        self.questions = QuestionRouter(owner.spec.name, on_question) if on_question else None
        self.hangs = HangDetector(self._on_hang)
        self._pool = pool
        self._find_auth = find_auth
        self._holders = 0
        self._changed = anyio.Event()
        self._listing = anyio.Lock()
        self._stopped = False

    @property
    def is_open(self) -> bool:
        return self.ready.is_set() and not self.retired

    @property
    def is_idle(self) -> bool:
        return not self._holders

    def hold(self) -> None:
        """Keep the connection open until `release` is called."""
        self._holders += 1

    def release(self) -> None:
        self._holders -= 1
        self.last_used = anyio.current_time()
        if self.retired:
            self.retire()
        self._pool.make_room()

    def retire(self) -> None:
        """Close the connection once the running calls have finished."""
        self.retired = True
        if not self._holders:
            self.stop()

    def stop(self) -> None:
        """Close the connection now."""
        self.retired = self._stopped = True
        self.scope.cancel()

    async def run(self) -> None:
        """Open the connection and keep it until it closes. Failures go to `error`."""
        try:
            async with self._pool.place(self, self.owner.spec.connect_timeout):
                await self._try_each_way()
        except McpError as error:
            self.error = self.message(f"could not be reached: {error}.")
        finally:
            self.retired = True
            if not self.ready.is_set():
                self.error = self.error or self.message("was closed.")
            self.hangs.stop_waiting()
            self.ready.set()
            self.closed.set()

    async def refresh(self) -> None:
        """List the tools again. A failure keeps the previous list, and sets `list_error`."""
        assert self.client is not None
        spec = self.owner.spec
        async with self._listing:
            if self.scope.cancel_called:
                self.list_error = self.message("closed before it listed its tools.")
                return
            try:
                with anyio.fail_after(spec.connect_timeout):
                    found = await fetch_listing(self.client, spec.name, self.transport.hider())
            except (MCPError, OAuthError, ValidationError, TimeoutError) as error:
                self.list_error = self.message(f"did not list its tools: {self.cause(error)}.")
                if isinstance(error, AuthorizationRequiredError):
                    self.needs_sign_in = error
                if is_disconnect(error) or isinstance(error, OAuthError):
                    self.retire()
                else:
                    logger.warning("%s", self.list_error)
            else:
                self.list_error = None
                with anyio.CancelScope(shield=True):  # Closing must wait for the cache's files.
                    await self.owner.on_listing(self.identity, *found)

    def cause(self, error: BaseException) -> str:
        """Describe an error without any secret."""
        address = self.identity.address
        if isinstance(error, FileNotFoundError) and error.filename != address.cwd:
            hint = ' Put its arguments in "args"' if " " in address.command else ""
            return f"the command was not found.{hint}".rstrip(".")
        if isinstance(error, httpx2.HTTPStatusError):  # Its text would reveal the URL.
            return "the request was refused"
        if isinstance(error, ValidationError):
            return "its answer does not follow the protocol"
        text = str(error)
        if isinstance(error, OAuthError):
            from agentkit.mcp._client._oauth import explain

            text = explain(error)
        return self.transport.hider()(text)[:1_000].rstrip(". ") or type(error).__name__

    def message(self, what: str, *, bare: bool = False) -> str:
        """Build an error message about the server. Unless `bare`, add its exit details."""
        text = f"MCP server {self.owner.spec.name!r} ({self.identity.address.target}) {what}"
        return text if bare else f"{text} {self.transport.exit_details()}".rstrip()

    async def _try_each_way(self) -> None:
        """Connect as the last connection did. If that fails, try what older servers need."""
        deadline = limit = anyio.current_time() + self.owner.spec.connect_timeout
        tried = [quirks := {*self.owner.quirks}]
        while not self._stopped:
            cause = await self._attempt(quirks, limit)
            if self.ready.is_set():
                return
            if len(tried) == 1 or "sse" not in quirks or self.needs_sign_in:
                self.error = self.message(f"could not be reached: {cause}.")
            if self.client or self.needs_sign_in or anyio.current_time() >= deadline:
                return
            child, status = self.transport.child, self.transport.status
            limit = deadline
            if quirks and len(tried) == 1 and (status or (child and child.consumed)):
                quirks = set()  # The server may have been upgraded.
            elif child and child.consumed:
                quirks = {"no_probe"}
            elif self.identity.address.transport == "http" and status in (400, 404, 405):
                quirks, limit = {"sse"}, min(deadline, anyio.current_time() + _SSE_SECONDS)
            if quirks in tried:
                return
            tried.append(quirks)

    async def _attempt(self, quirks: set[str], deadline: float) -> str:
        """Connect in one way, stay connected, and return why that ended."""
        address, spec = self.identity.address, self.owner.spec
        if "sse" in quirks:
            address = attrs.evolve(address, transport="sse")
        transport = self.transport = ClientTransport(spec.name, address, self._on_transport_end)
        transport.declines_questions = self.questions is None
        client = Client(
            transport.opened(),
            mode="legacy" if "no_probe" in quirks else "auto",
            message_handler=self._on_message,
            elicitation_callback=self.questions.answer if self.questions else None,
            client_info=_client_info(),
            cache=None,
        )
        self.scope = anyio.CancelScope(deadline=deadline)
        try:
            with self.scope:
                transport.auth = await self._find_auth() if self._find_auth else None
                async with client, anyio.create_task_group() as tasks:
                    self.client = client
                    client.session.validate_tool_result = _accept  # type: ignore[method-assign]
                    is_older = client.protocol_version in versions.HANDSHAKE_PROTOCOL_VERSIONS
                    ignored = is_older and transport.probe_is_unanswered
                    self.owner.quirks = quirks | {"no_probe"} if ignored else quirks
                    await self.refresh()
                    if self.retired and self.list_error:
                        self.error = self.list_error
                        self.ready.set()
                        return self.error
                    self.scope.deadline = math.inf
                    if transport.child is not None:
                        transport.child.stop_gracefully = True
                    if self.questions is not None:
                        self.questions.names_calls = not is_older
                    self.error = None
                    self.ready.set()
                    tasks.start_soon(self._follow_changes)
                    tasks.start_soon(self.hangs.watch, client.list_tools)
                    if not is_older:
                        tasks.start_soon(self._listen, client)
                    await self._until_idle()
        except Exception as error:
            first: BaseException = error
            while isinstance(first, BaseExceptionGroup):
                first = first.exceptions[0]
            if isinstance(first, AuthorizationRequiredError):
                self.needs_sign_in = first
            return self.cause(first)
        finally:
            self.retired = self.retired or self.client is not None
        if anyio.current_time() >= deadline:
            return f'no answer within its "connect_timeout" of {spec.connect_timeout:g} s'
        return "the connection closed"

    def _on_transport_end(self) -> None:
        self.retired = self.retired or self.client is not None
        self.scope.cancel()

    def _on_hang(self) -> None:
        if self.transport.child is not None:
            self.transport.child.stop_gracefully = False
        self.owner.on_hang(self.message("stopped answering, so it is being replaced.", bare=True))
        self.retire()

    async def _until_idle(self) -> None:
        while True:
            since = anyio.current_time() if self._holders else self.last_used
            if (left := since + self.owner.spec.idle_timeout - anyio.current_time()) <= 0:
                return self.stop()
            # Sleep in short steps, because a config change may shorten the timeout.
            await anyio.sleep(min(left, 5))

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._changed.set()

    async def _listen(self, client: Client) -> None:
        """Subscribe to tool changes. From protocol 2026-07-28, servers send none otherwise."""
        tools, pause = client.server_capabilities.tools, 1
        while tools is not None and tools.list_changed:
            with suppress(Exception):
                async with client.listen(tools_list_changed=True) as changes:
                    self._changed.set()  # Changes from before subscribing are not replayed.
                    async for _ in changes:
                        self._changed.set()
            await anyio.sleep(pause)
            pause = min(2 * pause, 60)

    async def _follow_changes(self) -> None:
        while True:
            await self._changed.wait()
            self._changed = anyio.Event()
            await self.refresh()
            await anyio.sleep(_PAUSE_SECONDS)


async def _accept(name: str, result: types.CallToolResult) -> None:
    """Replaces the SDK's check of a result, which version 2.3 has no option to turn off.

    That check may list the tools after a call has run. If the listing could not be sent, it would
    look as if the call was not sent, and the call would run twice.
    """


@cache
def _client_info() -> types.Implementation:
    return types.Implementation(name="agentkit", version=version("agentkit"))
