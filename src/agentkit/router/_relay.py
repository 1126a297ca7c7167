"""Puts a `Router` on sockets, and keeps its memory bounded.

- A queue is full past `max_queue`. Whoever filled it is not read again until it has room, so a
  fast sender goes at its reader's pace.
- A reader whose queue is full, and who has taken nothing for `stall_timeout`, is cut off.
- Time is counted in sweeps, so a router that was itself held up blames nobody for it.
"""

import math
import os
import socket
import ssl
from contextlib import suppress

import anyio
import attrs
from anyio.abc import ByteStream, SocketAttribute, SocketListener, SocketStream, TaskGroup
from anyio.streams.tls import TLSStream
from websockets.frames import CloseCode, Frame, Opcode
from websockets.http11 import Request
from websockets.protocol import State
from websockets.server import ServerProtocol

from agentkit.router import _wire
from agentkit.router._handshake import read_request, refusal, select_subprotocol
from agentkit.router._link import GOODBYE_SECONDS, LOST, MUTE, Link, Signal, log
from agentkit.router._router import Output, Router
from agentkit.router._wire import RouterError

MAX_HANDSHAKES = 512
_COPIES_PER_TURN = 4096  # a burst to a large room lets the other connections have their turns
_LONGEST_HANDSHAKE = 32768
# The system would buffer megabytes, behind which a slow reader looks like a stalled one.
_SEND_BUFFER = 131072


@attrs.frozen(kw_only=True)
class Limits:
    """What a router allows, in bytes and seconds.

    Attributes:
        max_frame: The largest frame. A larger one closes its connection.
        max_connections: The most agents at one time.
        max_queue: What may wait for one agent before its senders are made to wait.
        stall_timeout: How long an agent with a full queue may read nothing.
        heartbeat: The time between pings. An agent that is silent for two is dropped.
        handshake_timeout: The time for the TLS and WebSocket handshakes together.
    """

    max_frame: int = 2 * 2**20
    max_connections: int = 10_000
    max_queue: int = 2 * 2**20
    stall_timeout: float = 5
    heartbeat: float = 20
    handshake_timeout: float = 10

    def __attrs_post_init__(self) -> None:
        for name, value in attrs.asdict(self).items():
            if not 0 < value < math.inf:
                raise RouterError("bad_option", f"{name} must be a number above 0, not {value}.")
        if self.max_frame > _wire.LARGEST_FRAME:
            raise RouterError("bad_option", f"max_frame is at most {_wire.LARGEST_FRAME:,} bytes.")


class Peer(Link):
    def __init__(self, stream: ByteStream, max_frame: int, tasks: TaskGroup) -> None:
        # Not the handshake's protocol, which would keep the request in memory, token and all.
        protocol = ServerProtocol(state=State.OPEN, max_size=max_frame, logger=MUTE)
        super().__init__(stream, protocol, tasks)
        self.scope = anyio.CancelScope()
        self.waits_for: Peer | None = None
        self.answers = 0  # the bytes that it has itself added to its queue, since that was full

    def cut(self, code: int, reason: str) -> None:
        self.close(code, reason)
        self.scope.deadline = min(self.scope.deadline, anyio.current_time() + GOODBYE_SECONDS)

    def is_held(self) -> bool:
        """Whether it waits for a slower peer, and not in a circle that only a cut can break."""
        seen, peer = set(), self
        while peer.waits_for is not None:
            if peer in seen:
                return False
            seen.add(peer)
            peer = peer.waits_for
        return peer is not self


class Relay:
    def __init__(
        self,
        router: Router[Peer],
        limits: Limits,
        origins: frozenset[str],
        tls: ssl.SSLContext | None,
        tasks: TaskGroup,
    ) -> None:
        self._tasks = tasks
        self._router = router
        self._limits = limits
        self._origins = origins
        self._tls = tls
        self._peers: set[Peer] = set()
        self._gone = Signal()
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

    async def sweep(self) -> None:
        """Send the heartbeats, and cut off the dead and the stalled."""
        limits = self._limits
        tick = min(limits.heartbeat, limits.stall_timeout) / 5
        sweeps = 0
        while True:
            await anyio.sleep(tick)
            sweeps += 1
            beat = sweeps % round(limits.heartbeat / tick) == 0
            # Waiting senders cannot pass this. Notices can, and senders that keep being replaced.
            ceiling = (len(self._peers) + 2) * max(limits.max_queue, limits.max_frame)
            for peer in self._peers:
                peer.silent = 0 if peer.waits_for else peer.silent + 1
                peer.stuck = peer.stuck + 1 if peer.queued and not peer.is_held() else 0
                overdue = peer.stuck * tick > limits.stall_timeout
                if peer.queued > (limits.max_queue if overdue else ceiling):
                    self._drop(peer, _wire.STALLED, "stalled")
                elif peer.silent * tick > 2 * limits.heartbeat:
                    self._drop(peer, _wire.SILENT, "silent")
                elif beat and peer.writable and not peer.ended:
                    peer.protocol.send_ping(b"")
                    peer.flush()

    async def close(self) -> None:
        """Say goodbye to everyone."""
        for handshake in self._handshakes:
            handshake.cancel()
        for peer in self._peers:
            peer.cut(CloseCode.GOING_AWAY, "the router is stopping")
        with anyio.move_on_after(GOODBYE_SECONDS):
            while self._peers:
                await self._gone.wait()

    async def _serve(self, stream: SocketStream) -> None:
        try:
            with suppress(*LOST):
                raw = stream.extra(SocketAttribute.raw_socket)
                raw.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
                if peer := await self._open(stream):
                    await self._attend(peer, stream)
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
            try:
                outputs = self._router.connect(peer, **read_request(request, self._origins))
            except RouterError as error:
                log.info("Refused a connection: %s", error.code)
                response = refusal(protocol, error)
            else:
                response.headers.update(self._headers)
                peer.put(response.serialize())
                self._deliver(outputs)
                return peer
        await stream.send(response.serialize())
        return None

    async def _attend(self, peer: Peer, stream: SocketStream) -> None:
        self._peers.add(peer)
        try:
            with peer.scope:
                while not peer.ended:
                    await self._route(peer)
                self._deliver(self._router.disconnect(peer))
                await peer.finish()
                # To close with data unread would reset the connection, and lose our last words.
                if not peer.queued:
                    await stream.send_eof()
                    with anyio.move_on_after(GOODBYE_SECONDS):
                        async for _ in stream:
                            pass
        finally:
            self._peers.remove(peer)
            self._deliver(self._router.disconnect(peer))
            self._gone.notify()

    async def _route(self, peer: Peer) -> None:
        """Route what one read brings, waiting after any frame that fills a queue."""
        messages = peer.messages(await peer.read())
        if peer.queued <= self._limits.max_queue:
            peer.answers = 0
        full: set[Peer] = set()
        copies = 0
        for message in messages:
            before = peer.queued
            copies += self._deliver(self._router.receive(peer, message), full)
            if full:
                await self._wait_for_room(peer, full, peer.queued - before)
            if copies > _COPIES_PER_TURN:
                copies = 0
                await anyio.lowlevel.checkpoint()
        before = peer.queued
        peer.flush()
        if peer.queued > self._limits.max_queue:
            await self._wait_for_room(peer, {peer}, peer.queued - before)

    def _deliver(self, outputs: list[Output[Peer]], full: set[Peer] | None = None) -> int:
        """Queue `outputs`, add the peers whose queues are then full to `full`, and count copies."""
        copies = 0
        for output in outputs:
            data = Frame(Opcode.TEXT, output.text.encode()).serialize(mask=False)
            copies += len(output.to)
            for peer in output.to:
                peer.put(data)
                if output.close:
                    peer.cut(_wire.REPLACED, "replaced")
                elif peer.queued > self._limits.max_queue and full is not None:
                    full.add(peer)
        return copies

    async def _wait_for_room(self, sender: Peer, full: set[Peer], answered: int) -> None:
        # Its own answers have an allowance, or a slow reader could not be heard to say so.
        sender.answers += answered
        if sender.answers <= self._limits.max_queue:
            full.discard(sender)
        while full:
            reader = sender.waits_for = full.pop()
            while reader.writable and reader.queued > self._limits.max_queue:
                await reader.moved.wait()
        sender.waits_for = None

    def _drop(self, peer: Peer, code: int, reason: str) -> None:
        if peer.writable:
            log.warning("Cut off a %s agent, with %d bytes undelivered", reason, peer.queued)
            peer.discard()
        peer.cut(code, reason)
        self._deliver(self._router.disconnect(peer))
