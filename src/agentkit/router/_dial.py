"""The client's side of the opening handshake."""

import json
import os
import ssl
from typing import Any
from urllib.parse import urlsplit

import anyio
import attrs
from anyio.abc import ByteStream, TaskGroup
from anyio.streams.tls import TLSStream
from websockets.client import ClientProtocol
from websockets.exceptions import InvalidURI
from websockets.http11 import Response
from websockets.protocol import Event
from websockets.uri import parse_uri

from agentkit.router import _wire
from agentkit.router._link import LOST, MUTE, Link
from agentkit.router._wire import RouterError


@attrs.frozen
class Connection:
    """An open connection, what the router said of itself, and the frames that came with that."""

    link: Link
    agent_id: str
    run: str
    heartbeat: float
    max_frame: int
    early: list[str | bytes]


class Dialer:
    def __init__(
        self, url: str, name: str | None, token: str | None, tls: ssl.SSLContext | None
    ) -> None:
        # The address is quoted in errors and logs, so it may hold no secret.
        try:
            self._uri = parse_uri(url)
            if self._uri.user_info or self._uri.query or urlsplit(url).port == 0:
                raise ValueError
        except (InvalidURI, ValueError):
            raise RouterError(
                "bad_option",
                "A router's address is ws://host:port or wss://host:port, with no query or "
                "password. The name and the token are given apart from it.",
            ) from None
        if tls is not None and not self._uri.secure:
            raise RouterError("bad_option", f"TLS was asked for, so use wss:// and not {url}.")
        self.url = url
        self._tls = tls
        self._uri.query = f"version={_wire.VERSION}"
        self._headers = {}
        if name is not None:
            _wire.check_name(name)
            self._uri.query += f"&name={name}"
            self._headers[_wire.NAME_TOKEN_HEADER] = os.urandom(16).hex()
        if token is not None:
            self._headers["Authorization"] = f"Bearer {_wire.check_token(token)}"

    async def dial(self, timeout: float, tasks: TaskGroup) -> Connection:
        uri = self._uri
        try:
            with anyio.fail_after(timeout):
                stream: ByteStream = await anyio.connect_tcp(uri.host, uri.port)
                try:
                    if uri.secure:
                        stream = await TLSStream.wrap(
                            stream,
                            hostname=uri.host,
                            ssl_context=self._tls,
                            standard_compatible=False,
                        )
                    return await self._greet(stream, tasks)
                except BaseException:
                    await anyio.aclose_forcefully(stream)
                    raise
        except TimeoutError:
            raise self._unreachable(f"no answer in {timeout:g} s") from None
        except (*LOST, UnicodeError) as error:
            cause: BaseException = error.__cause__ or error
            while isinstance(cause, ExceptionGroup):  # one for each address of the host
                cause = cause.exceptions[0]
            raise self._unreachable(str(cause) or "it hung up; check ws:// or wss://") from error

    async def _greet(self, stream: ByteStream, tasks: TaskGroup) -> Connection:
        protocol = ClientProtocol(self._uri, max_size=_wire.LARGEST_FRAME, logger=MUTE)
        request = protocol.connect()
        request.headers.update(self._headers)
        await stream.send(request.serialize())
        link = Link(stream, protocol, tasks)
        events: list[Event] = []
        while not (events or link.ended or protocol.handshake_exc):
            events = await link.read()
        if not events or not isinstance(response := events[0], Response):
            raise self._unreachable("it gave no HTTP answer; check ws:// or wss://")
        try:
            if protocol.handshake_exc:
                refusal = json.loads(response.body)
                raise RouterError(str(refusal["code"]), str(refusal["message"]))
            headers = response.headers
            run, heartbeat = headers[_wire.RUN_HEADER], float(headers[_wire.HEARTBEAT_HEADER])
            max_frame = int(headers[_wire.MAX_FRAME_HEADER])
            frames = link.messages(events)
            while not frames and not link.ended:
                frames = link.messages(await link.read())
            registered: dict[str, Any] = json.loads(frames[0])
            return Connection(link, registered["agent_id"], run, heartbeat, max_frame, frames[1:])
        except (ValueError, LookupError, TypeError):
            raise self._unreachable(
                f"what answered, with HTTP {response.status_code}, is not an agentkit router"
            ) from None

    def _unreachable(self, cause: str) -> RouterError:
        return RouterError("unreachable", f"Cannot connect to the router at {self.url}: {cause}.")
