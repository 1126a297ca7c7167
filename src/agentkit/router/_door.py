"""A socket's life at the router: accepted, taken through its handshakes, relayed, and closed."""

import os
import socket
import ssl
from contextlib import suppress

import anyio
from anyio.abc import ByteStream, SocketAttribute, SocketListener, SocketStream, TaskGroup
from anyio.streams.tls import TLSStream
from websockets.http11 import Request
from websockets.server import ServerProtocol

from agentkit.router import _wire
from agentkit.router._handshake import read_request, refusal, select_subprotocol
from agentkit.router._limits import Limits
from agentkit.router._link import GOODBYE_SECONDS, LOST, MUTE, log
from agentkit.router._relay import Peer, Relay
from agentkit.router._wire import RouterError

MAX_HANDSHAKES = 512
_LONGEST_HANDSHAKE = 32768
# The system would buffer megabytes, behind which a slow reader looks like a stalled one.
_SEND_BUFFER = 131072


class Door:
    def __init__(
        self,
        relay: Relay,
        limits: Limits,
        origins: frozenset[str],
        tls: ssl.SSLContext | None,
        tasks: TaskGroup,
    ) -> None:
        self._relay = relay
        self._limits = limits
        self._origins = origins
        self._tls = tls
        self._tasks = tasks
        self._handshakes: dict[anyio.CancelScope, None] = {}
        self._headers = {
            _wire.VERSION_HEADER: _wire.VERSION,
            _wire.RUN_HEADER: os.urandom(8).hex(),
            _wire.HEARTBEAT_HEADER: str(limits.heartbeat),
            _wire.MAX_FRAME_HEADER: str(int(limits.max_frame)),
        }

    async def accept(self, listener: SocketListener) -> None:
        while True:
            try:
                self._tasks.start_soon(self._serve, await listener.accept())
            except (OSError, anyio.BrokenResourceError) as error:  # such as too many open files
                log.warning("Cannot accept a connection: %s", error.__cause__ or error)
                await anyio.sleep(0.5)

    def close(self) -> None:
        """End the handshakes that are under way."""
        for handshake in self._handshakes:
            handshake.cancel()

    async def _serve(self, stream: SocketStream) -> None:
        try:
            with suppress(*LOST):
                raw = stream.extra(SocketAttribute.raw_socket)
                raw.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
                if peer := await self._open(stream):
                    with peer.scope:
                        await self._relay.attend(peer)
                        if not peer.queued:
                            await _linger(stream)
        except Exception:  # one connection's fault must not end the others
            log.exception("A connection failed")
        finally:
            await anyio.aclose_forcefully(stream)

    async def _open(self, stream: ByteStream) -> Peer | None:
        if len(self._handshakes) >= MAX_HANDSHAKES:  # idle sockets must not keep a new one out
            oldest = next(iter(self._handshakes))
            del self._handshakes[oldest]
            oldest.cancel()
        with anyio.move_on_after(self._limits.handshake_timeout) as scope:
            self._handshakes[scope] = None
            try:
                if self._tls:
                    stream = await TLSStream.wrap(
                        stream, server_side=True, ssl_context=self._tls, standard_compatible=False
                    )
                return await self._greet(stream)
            finally:
                self._handshakes.pop(scope, None)
        return None

    async def _greet(self, stream: ByteStream) -> Peer | None:
        protocol = ServerProtocol(select_subprotocol=select_subprotocol, logger=MUTE)
        size = 0
        while not (events := protocol.events_received()):
            if protocol.handshake_exc or size >= _LONGEST_HANDSHAKE:
                return None
            data = await stream.receive(_LONGEST_HANDSHAKE - size)
            size += len(data)
            protocol.receive_data(data)
        request, *early = events
        if early or protocol.parser_exc or not isinstance(request, Request):
            return None  # a client sends no frame before it is answered
        response = protocol.accept(request)
        if response.status_code == 101:
            peer = Peer(stream, int(self._limits.max_frame), self._tasks)
            response.headers.update(self._headers)
            try:
                self._relay.admit(peer, response.serialize(), read_request(request, self._origins))
            except RouterError as error:
                log.info("Refused a connection: %s", error.code)
                response = refusal(protocol, error)
            else:
                return peer
        await stream.send(response.serialize())
        return None


async def _linger(stream: SocketStream) -> None:
    """To close with data unread would reset the connection, and lose our last words."""
    await stream.send_eof()
    with anyio.move_on_after(GOODBYE_SECONDS):
        async for _ in stream:
            pass
