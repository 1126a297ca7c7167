"""Carries a `Router`'s frames between open connections, in bounded memory.

- A queue is full past `max_queue`. Whoever filled it is not read again until it has room, so a
  fast sender goes at its reader's pace.
- A reader with a full queue is cut off once it has taken nothing for `stall_timeout`, or for the
  shorter `hold_timeout` if a sender that waits for it also talks to others.
- Time is counted in sweeps, so a router that was itself held up blames nobody for it.
"""

import anyio
from anyio.abc import ByteStream, TaskGroup
from websockets.frames import CloseCode, Frame, Opcode
from websockets.protocol import State
from websockets.server import ServerProtocol

from agentkit.router._limits import Limits
from agentkit.router._link import GOODBYE_SECONDS, MUTE, Link, Signal, log
from agentkit.router._router import Output, Router
from agentkit.router._wire import REPLACED, SILENT, STALLED

_COPIES_PER_TURN = 4096  # a burst to a large room lets the other connections have their turns


class Peer(Link):
    """An agent's connection, at the router.

    Attributes:
        readers: The identities of the first two other peers that it has reached.
        waits_for: The full peers that must have room before it is read again.
        answers: The bytes that it has itself added to its queue, since that was full.
    """

    def __init__(self, stream: ByteStream, max_frame: int, tasks: TaskGroup) -> None:
        # Not the handshake's protocol, which would keep the request in memory, token and all.
        protocol = ServerProtocol(state=State.OPEN, max_size=max_frame, logger=MUTE)
        super().__init__(stream, protocol, tasks)
        self.scope = anyio.CancelScope()
        self.readers: set[int] = set()
        self.waits_for: list[Peer] = []
        self.answers = 0

    def cut(self, code: int, reason: str) -> None:
        self.close(code, reason)
        self.scope.deadline = min(self.scope.deadline, anyio.current_time() + GOODBYE_SECONDS)

    def is_held(self) -> bool:
        """Whether it waits for a slower peer, and not in a circle that only a cut can break."""
        seen, peer = set(), self
        while peer.waits_for:
            if peer in seen:
                return False
            seen.add(peer)
            peer = peer.waits_for[-1]
        return peer is not self


class Relay:
    def __init__(self, router: Router[Peer], limits: Limits) -> None:
        self._router = router
        self._limits = limits
        self._peers: set[Peer] = set()
        self._gone = Signal()
        self._copies = 0

    def admit(self, peer: Peer, greeting: bytes, credentials: dict[str, str | None]) -> None:
        """Register `peer` and queue `greeting` before its first frame, or raise `RouterError`."""
        outputs = self._router.connect(peer, **credentials)
        peer.put(greeting)
        self._deliver(outputs)

    async def attend(self, peer: Peer) -> None:
        """Route the frames of `peer` until it leaves."""
        self._peers.add(peer)
        try:
            while not peer.ended:
                await self._route(peer)
            self._deliver(self._router.disconnect(peer))
            await peer.finish()
        finally:
            self._peers.remove(peer)
            self._deliver(self._router.disconnect(peer))
            self._gone.notify()

    async def sweep(self) -> None:
        """Send the heartbeats, and cut off the dead and the stalled."""
        limits = self._limits
        tick = min(limits.heartbeat, limits.stall_timeout, limits.hold_timeout) / 5
        sweeps = 0
        while True:
            await anyio.sleep(tick)
            sweeps += 1
            beat = sweeps % round(limits.heartbeat / tick) == 0
            holders = {full for p in self._peers if len(p.readers) > 1 for full in p.waits_for}
            # Waiting senders cannot pass this. Notices can, and senders that keep being replaced.
            ceiling = (len(self._peers) + 2) * max(limits.max_queue, limits.max_frame)
            for peer in self._peers:
                peer.silent = 0 if peer.waits_for else peer.silent + 1
                peer.stuck = peer.stuck + 1 if peer.queued and not peer.is_held() else 0
                stuck = peer.stuck * tick
                overdue = stuck > limits.stall_timeout or (
                    stuck > limits.hold_timeout and peer in holders
                )
                if peer.queued > (limits.max_queue if overdue else ceiling):
                    self._drop(peer, STALLED, "stalled")
                elif peer.silent * tick > 2 * limits.heartbeat:
                    self._drop(peer, SILENT, "silent")
                elif beat and peer.writable and not peer.ended:
                    peer.protocol.send_ping(b"")
                    peer.flush()

    async def close(self) -> None:
        """Say goodbye to everyone."""
        for peer in self._peers:
            peer.cut(CloseCode.GOING_AWAY, "the router is stopping")
        with anyio.move_on_after(GOODBYE_SECONDS):
            while self._peers:
                await self._gone.wait()

    async def _route(self, peer: Peer) -> None:
        """Route what one read brings, waiting after any frame that fills a queue."""
        messages = peer.messages(await peer.read())
        if peer.queued <= self._limits.max_queue:
            peer.answers = 0
        for message in messages:
            before = peer.queued
            if full := self._deliver(self._router.receive(peer, message), peer):
                await self._wait_for_room(peer, full, peer.queued - before)
            if self._copies > _COPIES_PER_TURN:
                self._copies = 0
                await anyio.lowlevel.checkpoint()
        before = peer.queued
        peer.flush()
        if peer.queued > self._limits.max_queue:
            await self._wait_for_room(peer, [peer], peer.queued - before)

    def _deliver(self, outputs: list[Output[Peer]], sender: Peer | None = None) -> list[Peer]:
        """Queue `outputs`, and give the peers whose queues are then full."""
        full = []
        for output in outputs:
            data = Frame(Opcode.TEXT, output.text.encode()).serialize(mask=False)
            self._copies += len(output.to)
            for peer in output.to:
                peer.put(data)
                if sender and sender is not peer and len(sender.readers) < 2:
                    sender.readers.add(id(peer))
                if output.close:
                    peer.cut(REPLACED, "replaced")
                elif peer.queued > self._limits.max_queue:
                    full.append(peer)
        return full

    async def _wait_for_room(self, sender: Peer, full: list[Peer], answered: int) -> None:
        limit = self._limits.max_queue
        # Its own answers have an allowance, or a slow reader could not be heard to say so.
        sender.answers += answered
        sender.waits_for = [peer for peer in full if peer is not sender or peer.answers > limit]
        while sender.waits_for:
            reader = sender.waits_for[-1]
            while reader.writable and reader.queued > limit:
                await reader.moved.wait()
            sender.waits_for.pop()

    def _drop(self, peer: Peer, code: int, reason: str) -> None:
        if peer.writable:
            log.warning("Cut off a %s agent, with %d bytes undelivered", reason, peer.queued)
            peer.discard()
        peer.cut(code, reason)
        self._deliver(self._router.disconnect(peer))
