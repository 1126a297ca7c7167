"""Carries the SDK client's messages over stdio, HTTP or SSE, and records why that failed."""

import json
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

import anyio
import httpx2
from mcp import types
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, get_default_environment, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from agentkit._util.threads import in_thread
from agentkit.mcp._client._credentials import uses_oauth
from agentkit.mcp._client._failures import StreamableHttpClient, is_probe, recode_servers_error
from agentkit.mcp._client._http_client import HttpClient
from agentkit.mcp._client._process import MAX_MESSAGE_BYTES, ServerProcess, run_server_process
from agentkit.mcp._client._sdk_versions import HAS_OAUTH, NO_OAUTH, SSE_OPTIONS
from agentkit.mcp._client._secrets import Secrets
from agentkit.mcp._client._settings import ServerAddress
from agentkit.mcp._definitions import normalize_all
from agentkit.mcp._large_json import LARGE_BYTES, parse_in_steps
from agentkit.mcp._results import repair_answer

_KEPT_BYTES = 2**16
_SHOWN_CHARS = 2_000
# The SDK passes little more than PATH and HOME to a server. These are safe to pass too.
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_INHERITED = (
    *("LANG", "LC_ALL", "TMPDIR", "TZ", *_PROXIES, *map(str.lower, _PROXIES), "NODE_USE_ENV_PROXY"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
)


class ClientTransport(AsyncIterator[SessionMessage | Exception], AbstractAsyncContextManager[Any]):
    """One connection's transport. The SDK uses this object as both its read and write stream.

    Attributes:
        child: The server's process, if we run it on pipes of our own.
        status: The HTTP status of the latest response, if it was an error.
        auth: Adds OAuth tokens to HTTP requests. Set it before opening.
        declines_questions: Whether to decline a server's questions before the SDK sees them.
        probe_is_unanswered: Whether the first answer was the one to `initialize`.
        unfinished_answers: How many answers have asked for another round of their request.
    """

    _receive: Callable[[], Awaitable[SessionMessage | Exception]]
    send: Callable[[SessionMessage], Awaitable[None]]

    def __init__(self, name: str, address: ServerAddress, ended: Callable[[], object]) -> None:
        self.child: ServerProcess | None = None
        self.status: int | None = None
        self.auth: httpx2.Auth | None = None
        self.declines_questions = False
        self.probe_is_unanswered = False
        self.unfinished_answers = 0
        self._has_answered = False
        self._authorization = ""  # The header that was sent last.
        self._large_results: dict[str, dict[str, Any]] = {}
        self._name = name
        self._address = address
        self._ended = ended
        self._output = bytearray()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[tuple[Any, Any]]:
        """Open the transport, and yield the pair of streams that `mcp.Client` expects."""
        address = self._address
        async with AsyncExitStack() as stack:
            if address.transport == "stdio" and sys.platform != "win32":
                command = [address.command, *address.args]
                process = run_server_process(
                    command, self._env(), address.cwd, self._record_output, self._ended
                )
                self.child = await stack.enter_async_context(process)
                self._receive, self.send = self._read_child, self._write_child
            else:
                reader, writer = await self._sdk_streams(stack)
                self._receive, self.send = reader.receive, writer.send
            yield self, self

    def hider(self) -> Callable[[str], str]:
        """A function that hides the address's secrets, the OAuth token and a proxy's password."""
        values = {name: value for name, value in self._inherited().items() if "@" in value}
        others = Secrets((), {**values, "Authorization": self._authorization}, "", {})
        return lambda text: others.hide(self._address.secrets.hide(text))

    def exit_details(self) -> str:
        """Describe the server's HTTP status, exit code and last output, with secrets hidden."""
        notes = [] if self.status is None else [f"It answered HTTP {self.status}."]
        if self.status in (401, 403):
            notes.append('Check its "headers".')
            if uses_oauth(self._address) and not HAS_OAUTH:
                notes.append(NO_OAUTH)
        if self.child is not None and (code := self.child.process.returncode):
            notes.append(f"It exited with code {code}." if code > 0 else f"It got signal {-code}.")
        if output := self.hider()(self._output.decode(errors="replace")).strip():
            notes.append(f"Its stderr ends:\n{output[-_SHOWN_CHARS:]}")
        return " ".join(notes)

    async def _sdk_streams(self, stack: AsyncExitStack) -> tuple[Any, Any]:
        address = self._address
        streams: Any
        if address.transport == "stdio":  # On Windows, the SDK ends the process tree itself.
            server = StdioServerParameters(
                command=address.command, args=[*address.args], env=self._env(), cwd=address.cwd
            )
            streams = stdio_client(server)
        elif address.transport == "sse":
            streams = sse_client(
                address.url,
                httpx_client_factory=lambda *args, **options: self._http_client(),
                **SSE_OPTIONS,
            )
        else:
            streams = streamable_http_client(
                address.url,
                http_client=await stack.enter_async_context(self._http_client()),
                max_sse_event_size=MAX_MESSAGE_BYTES,
            )
        opened: tuple[Any, Any] = await stack.enter_async_context(streams)
        return opened

    def _http_client(self) -> httpx2.AsyncClient:
        options: dict[str, Any] = {
            "headers": dict(self._address.values),
            "auth": self.auth,
            "timeout": None,
            "event_hooks": {"response": [self._on_response]},
        }
        if self._address.transport == "sse":
            return HttpClient(self._large_results, **options)
        return StreamableHttpClient(self._large_results, lambda text: self.hider()(text), **options)

    async def _on_response(self, response: httpx2.Response) -> None:
        request, address = response.request, self._address
        self._authorization = request.headers.get("Authorization", "")
        if request.method != "POST" and address.transport != "sse":
            return
        self.status = response.status_code if response.is_error else None
        # A server may refuse the probe for newer protocols, and still let anyone initialize.
        if HAS_OAUTH and self.auth is None and uses_oauth(address) and not is_probe(request):
            from agentkit.mcp._client._oauth import raise_if_challenged

            raise_if_challenged(response, address.url)

    def _env(self) -> dict[str, str]:
        return {**get_default_environment(), **self._inherited(), **self._address.values}

    def _inherited(self) -> dict[str, str]:
        # Programs read either spelling of a proxy variable, so a configured one replaces both.
        given = {name.upper() for name in self._address.values}
        names = (name for name in _INHERITED if name in os.environ and name.upper() not in given)
        return {name: os.environ[name] for name in names}

    def _record_output(self, output: bytes | bytearray) -> None:
        self._output += output
        del self._output[:-_KEPT_BYTES]

    async def _write_child(self, item: SessionMessage) -> None:
        assert self.child is not None
        text = item.message.model_dump_json(by_alias=True, exclude_unset=True)
        self.child.write(f"{text}\n".encode())

    async def _read_child(self) -> SessionMessage:
        assert self.child is not None
        adapter = types.jsonrpc_message_adapter
        while (line := await self.child.read_line()) is not None:
            try:
                # Pydantic's parser would reject a lone surrogate or a deeply nested schema.
                text = line.decode("utf-8-sig", "replace")
                if len(line) > LARGE_BYTES:
                    data = await in_thread(partial(parse_in_steps, text))
                else:
                    data = json.loads(text)
                message = adapter.validate_python(_repair_response(data), by_name=False)
                return SessionMessage(message)
            except (ValueError, RecursionError):
                self._record_output(line + b"\n")  # Many servers log to stdout by mistake.
        raise anyio.EndOfStream

    async def __anext__(self) -> SessionMessage | Exception:
        try:
            item = await self._receive()
            while self.declines_questions and (answer := _decline(item)):
                await self.send(answer)
                item = await self._receive()
        except (anyio.EndOfStream, anyio.ClosedResourceError, ValueError) as error:
            if isinstance(error, ValueError):
                self._record_output(f"\n({error})".encode())
            self._ended()
            raise StopAsyncIteration from None
        if not isinstance(item, SessionMessage):
            return item
        recode_servers_error(item, is_streamable=self._address.transport == "http")
        if not self._has_answered:
            self._has_answered = not hasattr(item.message, "method")
            self.probe_is_unanswered = "protocolVersion" in getattr(item.message, "result", ())
        if isinstance(item.message, types.JSONRPCResponse):
            result = item.message.result
            if self._large_results and (key := next(iter(result), "")) in self._large_results:
                result = item.message.result = self._large_results.pop(key)
            # Repair the answer, because the SDK rejects all of it for a single fault.
            if isinstance(result.get("tools"), list):
                result["tools"] = normalize_all(result["tools"], self._name)
            elif not result.keys().isdisjoint(("content", "structuredContent", "isError")):
                repair_answer(result)
            self.unfinished_answers += result.get("resultType") == "input_required"
        return item

    async def __aexit__(self, *failure: object) -> None:
        """Do nothing, because `opened` closes the streams."""


def _decline(item: SessionMessage | Exception) -> SessionMessage | None:
    """The answer that declines `item`, if it is a question. The SDK would answer with an error."""
    message = item.message if isinstance(item, SessionMessage) else None
    if isinstance(message, types.JSONRPCRequest) and message.method == "elicitation/create":
        result = {"action": "decline"}
        return SessionMessage(types.JSONRPCResponse(jsonrpc="2.0", id=message.id, result=result))
    return None


def _repair_response(data: Any) -> Any:
    """Make a malformed response valid, so that its caller does not wait for the timeout."""
    if not isinstance(data, dict) or data.get("jsonrpc") != "2.0" or "method" in data:
        return data
    head, error = {"jsonrpc": "2.0", "id": data.get("id")}, data.get("error")
    if error is None:
        return data if isinstance(data.get("result"), dict) else head | {"result": {}}
    try:
        types.ErrorData.model_validate(error)
    except ValueError:
        return head | {"error": {"code": types.INTERNAL_ERROR, "message": str(error)}}
    return data
