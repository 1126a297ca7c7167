"""One WebSocket connection, at either end: the sans-I/O protocol on an anyio stream."""

import logging
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from anyio.abc import ByteStream, TaskGroup
from websockets.frames import CloseCode, Frame, Opcode
from websockets.protocol import Event, Protocol, State

from agentkit.router._wire import READING

log = logging.getLogger("agentkit.router")

# At DEBUG, websockets logs headers and frames, tokens among them. No setting reaches this logger.
MUTE = logging.Logger("mute", logging.CRITICAL + 1)

LOST = (
    OSError,
    anyio.EndOfStream,
    anyio.BrokenResourceError,
    anyio.ClosedResourceError,
    anyio.BusyResourceError,  # TLS wanted to write during a read, while a write was blocked
)
GOODBYE_SECONDS = 2
_BATCH = 65536


class Signal:
    """Wakes every task that waits, so that each can look at its condition again."""

    _event: anyio.Event | None = None

    async def wait(self) -> None:
        self._event = self._event or anyio.Event()
        await self._event.wait()

    def notify(self) -> None:
        if self._event is not None:
            self._event.set()
            self._event = None


@asynccontextmanager
async def background() -> AsyncIterator[TaskGroup]:
    """A task group that ends with its block, and does not wrap a lone exception in a group."""
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
            tasks.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        error = group.exceptions[0]
    else:
        return
    raise error


class Link:
    """One task calls `read`, and any may `put`. A writer runs in `tasks` while there is work.

    Attributes:
        queued: The bytes that wait to be written.
        writable: Whether `put` still takes frames.
        ended: Whether there is nothing more to read.
        silent: Reset by any sign of life. The owner counts it up.
        stuck: Reset by any sign that the other end reads. The owner counts it up.
        moved: Notified when `queued` shrinks, or `writable` ends.
    """

    def __init__(self, stream: ByteStream, protocol: Protocol, tasks: TaskGroup) -> None:
        self.stream = stream
        self.protocol = protocol
        self.queued = self.silent = self.stuck = 0
        self.writable = True
        self.ended = False
        self.moved = Signal()
        self._tasks = tasks
        self._writing = False
        self._queue: deque[bytes] = deque()
        self._message = bytearray()
        self._is_text = True

    async def read(self) -> list[Event]:
        """Take what has arrived. The caller then calls `flush`, for pongs and closes."""
        try:
            self.protocol.receive_data(await self.stream.receive())
        except LOST:
            self.protocol.receive_eof()
        self.silent = 0
        protocol = self.protocol
        if protocol.state is State.CLOSED or protocol.close_rcvd or protocol.parser_exc:
            self.ended = True
        return protocol.events_received()

    def messages(self, events: list[Event]) -> list[str | bytes]:
        """The whole messages among `events`. Text that is not UTF-8 fails the connection."""
        messages: list[str | bytes] = []
        for frame in events:
            if not isinstance(frame, Frame):
                continue
            opcode, data = frame.opcode, frame.data
            if opcode is Opcode.TEXT or opcode is Opcode.BINARY:
                self._is_text = opcode is Opcode.TEXT
            elif opcode is not Opcode.CONT:
                if opcode is Opcode.PONG and data == READING:
                    self.stuck = 0
                continue
            if not frame.fin:
                self._message += data
                continue
            if self._message:
                data, self._message = self._message + data, bytearray()
            try:
                messages.append(str(data, "utf-8") if self._is_text else bytes(data))
            except UnicodeDecodeError:
                if not self.ended:
                    self.protocol.fail(CloseCode.INVALID_DATA, "text that is not UTF-8")
                    self.ended = True
                break
        return messages

    def put(self, data: bytes) -> None:
        """Queue a serialised frame."""
        if self.writable:
            self._queue.append(data)
            self.queued += len(data)
            if not self._writing:
                self._writing = True
                self._tasks.start_soon(self._write)

    def flush(self) -> None:
        """Queue what the protocol has to say. Nothing may follow a close frame."""
        for data in self.protocol.data_to_send():
            self.put(data)
        if self.ended or self.protocol.state is not State.OPEN:
            self.writable = False
            self.moved.notify()

    def close(self, code: int, reason: str = "") -> None:
        """Start the closing handshake, behind what is queued."""
        if self.protocol.state is State.OPEN:
            self.protocol.send_close(code, reason)
        self.flush()

    def discard(self) -> None:
        """Drop the frames of which nothing has been written yet."""
        self.queued -= sum(map(len, self._queue))
        self._queue.clear()
        self.moved.notify()

    async def _write(self) -> None:
        try:
            while self._queue:
                await self._write_batch()
        except LOST:
            self.writable = False
            self.discard()
            self.queued = 0
        finally:
            self._writing = False

    async def _write_batch(self) -> None:
        frames, size = [], 0
        while self._queue and size < _BATCH:
            frames.append(self._queue.popleft())
            size += len(frames[-1])
        batch = b"".join(frames)
        for start in range(0, size, _BATCH):  # in pieces, so that a large frame shows progress
            piece = batch[start : start + _BATCH]
            await self.stream.send(piece)
            self.queued -= len(piece)
            self.stuck = 0
            if self.queued:  # it is working through a backlog, and cannot see a ping yet
                self.silent = 0
            self.moved.notify()

    async def finish(self) -> None:
        """Give the last frames a moment to leave."""
        with anyio.move_on_after(GOODBYE_SECONDS):
            while self.queued:
                await self.moved.wait()
