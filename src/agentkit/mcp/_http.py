"""Streamable HTTP on loopback, for those who have the token."""

import hmac
import os
import re
import socket
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

import anyio
import uvicorn
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import Message, Receive, Scope, Send

from agentkit.mcp._front import MAX_GUESTS, Front
from agentkit.mcp._guest import Context, is_modern
from agentkit.mcp._reports import McpError

HOST = "127.0.0.1"
PATH = "/mcp"
MAX_BODY_BYTES = 16 * 2**20
_COOKIE = "agentkit_client"
_SESSION_HEADER = "mcp-session-id"
_LOOPBACK = r"(127\.0\.0\.1|localhost|\[::1\])"


def identify(context: Context) -> Hashable:
    """Protocol 2026-07-28 has no sessions, so there a client is known by what it does send.

    Clients that send the same share a session. They already share the token and the caller, and
    an approval or a stored result still takes the random id that only one of them was given.
    """
    request: Request = context.request  # type: ignore[assignment]
    if not is_modern(context):
        return request.headers.get(_SESSION_HEADER)
    params = context.session.client_params
    name = params and (params.client_info.name, params.client_info.version)
    return request.cookies.get(_COOKIE), request.url.query, name


class _Door:
    """Lets a request through to the SDK only if it is local, and has the token."""

    def __init__(self, front: Front, token: str, port: int) -> None:
        self.manager = StreamableHTTPSessionManager(
            front, max_request_body_size=MAX_BODY_BYTES, max_sessions=MAX_GUESTS
        )
        self._front = front
        self._token = token.encode()
        self._port = port

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        if (refusal := self._refusal(request)) is not None:
            await refusal(scope, receive, send)
            return

        async def send_with_cookie(message: Message) -> None:
            if message["type"] == "http.response.start":
                cookie = f"{_COOKIE}={os.urandom(16).hex()}; Path={PATH}; HttpOnly; SameSite=Strict"
                MutableHeaders(scope=message).append("set-cookie", cookie)
            await send(message)

        # Only at the opening question, which has no state that a new identity would lose.
        opening = request.headers.get("mcp-method") == "server/discover"
        new = opening and _COOKIE not in request.cookies
        await self.manager.handle_request(scope, receive, send_with_cookie if new else send)
        if request.method == "DELETE":
            self._front.forget(request.headers.get(_SESSION_HEADER))

    def _refusal(self, request: Request) -> PlainTextResponse | None:
        headers = request.headers
        host = ",".join(headers.getlist("host"))
        if not re.fullmatch(rf"{_LOOPBACK}(:\d+)?", host, re.IGNORECASE):
            return PlainTextResponse(f"Unknown host. Use {HOST}.", 421)
        # A page on another local port is as foreign as any.
        for origin in headers.getlist("origin"):
            if not re.fullmatch(rf"http://{_LOOPBACK}:{self._port}", origin, re.IGNORECASE):
                return PlainTextResponse("Requests from other origins are refused.", 403)
        scheme, _, given = headers.get("authorization", "").partition(" ")
        right = hmac.compare_digest(given.strip().encode("latin-1"), self._token)
        if not right or scheme.lower() != "bearer":
            text = 'Send the token in the header "Authorization: Bearer TOKEN".'
            return PlainTextResponse(text, 401, {"WWW-Authenticate": "Bearer"})
        if request.scope["path"].rstrip("/") != PATH:
            return PlainTextResponse(f"The server is at {PATH}.", 404)
        return None


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # signals are the host's


async def run_http(front: Front, token: str, port: int, started: Callable[[str], object]) -> None:
    """Serve until cancelled. `started` gets the URL once it takes connections."""
    try:
        listener = socket.create_server((HOST, port))
    except (OSError, OverflowError) as error:
        raise McpError(f"Cannot listen on port {port}: {error}. Choose another port.") from error
    with listener:
        port = listener.getsockname()[1]
        door = _Door(front, token, port)
        config = uvicorn.Config(
            door,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_graceful_shutdown=5,
        )
        server = _Uvicorn(config)

        async def listen() -> None:
            with anyio.CancelScope(shield=True):
                await server.serve([listener])

        async with anyio.create_task_group() as tasks, door.manager.run():
            tasks.start_soon(listen)
            try:
                started(f"http://{HOST}:{port}{PATH}")
                await front.follow_catalog()
            finally:
                front.end_streams()
                server.should_exit = True
