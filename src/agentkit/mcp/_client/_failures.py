"""Tells a server's own error from a lost connection, and from a call that the server never ran.

All three reach a caller as an `MCPError`, and these functions read it:

| `is_disconnect` | `was_not_run` | what happened                                          |
|-----------------|---------------|--------------------------------------------------------|
| no              | no            | The server answered with an error.                     |
| yes             | no            | No answer can come any more. The outcome is unknown.   |
| yes             | yes           | Connecting failed, or the server has lost the session. |
"""

from collections.abc import Callable
from contextlib import aclosing
from typing import Any

import httpx2
from mcp import MCPError, types
from mcp.shared.message import SessionMessage

from agentkit.mcp._client._http_client import HttpClient, Results
from agentkit.mcp._definitions import logger

_NOT_RUN, _CUT_OFF = "agentkit: not run", "agentkit: cut off"


def is_disconnect(error: BaseException) -> bool:
    return isinstance(error, MCPError) and error.code == types.CONNECTION_CLOSED


def was_not_run(error: MCPError) -> bool:
    return is_disconnect(error) and error.data == _NOT_RUN


def is_probe(request: httpx2.Request) -> bool:
    """Whether this asks the server if it has a newer protocol."""
    return request.headers.get("Mcp-Method") == "server/discover"


def recode_servers_error(item: SessionMessage, *, is_streamable: bool) -> None:
    """Change the code of a server's own error, if it is the SDK's code for a lost connection.

    Many servers use that code, -32000, for any error.
    """
    if not isinstance(item.message, types.JSONRPCError):
        return
    error = item.message.error
    # The SDK marks its own errors with metadata from version 2.4. In 2.3, only the text tells.
    is_sdks = item.metadata is not None or error.message.startswith("SSE stream ended")
    is_local = is_streamable and (is_sdks or error.data in (_NOT_RUN, _CUT_OFF))
    if error.code == types.CONNECTION_CLOSED and not is_local:
        error.code = types.INTERNAL_ERROR


class StreamableHttpClient(HttpClient):
    """Turns a failed POST into an error response, so that it ends only its own call.

    If the exception reached the SDK, that would close the connection under all running calls.
    """

    def __init__(self, results: Results, hide: Callable[[str], str], **options: Any) -> None:
        super().__init__(results, **options)
        self._hide = hide

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        # The SDK would take an error response to the probe as the sign of an older server.
        if request.method != "POST" or is_probe(request):
            return await super().send(request, **options)
        try:
            response = await super().send(request, **options)
            if response.status_code == 404 and "Mcp-Session-Id" in request.headers:
                await response.aclose()
                return _error_response(request, "it no longer has the session", _NOT_RUN)
            # The SDK reads these bodies whole, and would not survive one that breaks off.
            is_json = (
                response.headers.get("Content-Type", "").lower().startswith("application/json")
            )
            if response.is_redirect or (is_json and response.status_code != 202):
                async with aclosing(response):
                    await response.aread()
        except httpx2.RequestError as error:
            text = self._hide(str(error)) or type(error).__name__
            logger.info("An HTTP request to an MCP server failed: %s", text)
            outcome = _NOT_RUN if isinstance(error, httpx2.ConnectError) else _CUT_OFF
            return _error_response(request, text, outcome)
        return response


def _error_response(request: httpx2.Request, text: str, outcome: str) -> httpx2.Response:
    """The SDK gives the error in a failed HTTP response to the call that made the HTTP request."""
    error = {"code": types.CONNECTION_CLOSED, "message": text, "data": outcome}
    body = {"jsonrpc": "2.0", "id": None, "error": error}
    return httpx2.Response(502, json=body, request=request)
