"""Keeps a client connected, and sorts what comes in: answers, notices and deliveries.

With a full inbox it stops reading, which makes the router slow the senders down.
"""

import json
import math
import random
from typing import Any

import anyio
import attrs
from anyio.abc import TaskGroup
from websockets.frames import CloseCode

from agentkit.messages import Message
from agentkit.router._dial import Connection, Dialer
from agentkit.router._inbox import Delivery, Inbox, Notice
from agentkit.router._link import GOODBYE_SECONDS, Link, Signal, background, log
from agentkit.router._wire import READING, RouterError, is_numbered

_FIRST_DELAY, _LONGEST_DELAY = 0.2, 10.0
_FINAL = {"unauthorized", "name_reserved", "bad_name", "bad_version", "replaced"}
_REMEMBERED_IDS = 10_000


@attrs.define(eq=False)
class Wait:
    """A frame that waits for its answer: from `asked`, or else from the router."""

    asked: str | None = None
    optional: bool = False  # given up when the inbox is full, since the answer is then out of reach
    answer: dict[str, Any] | RouterError | None = None
    done: anyio.Event = attrs.field(factory=anyio.Event)

    def settle(self, answer: dict[str, Any] | RouterError) -> None:
        if not self.done.is_set():
            self.answer = answer
            self.done.set()


class Line:
    def __init__(
        self, dialer: Dialer, timeout: float, inbox: Inbox, types: tuple[type[Message], ...]
    ) -> None:
        self.dialer = dialer
        self.timeout = timeout
        self.inbox = inbox
        self.types = types
        self.rooms: dict[str, None] = {}
        self.waits: dict[str, Wait] = {}
        self.runs: dict[str, str] = {}  # the run of the router in which each id was last met
        self.connection: Connection | None = None  # the latest, perhaps lost since
        self.end: RouterError | None = None
        self.paused = False
        self.unconfirmed = False
        self._trouble = "it is still being made"
        self._changed = Signal()
        self._said_reading = -math.inf

    @property
    def live(self) -> Connection | None:
        connection = self.connection
        return connection if connection and connection.link.writable and not self.end else None

    async def run(self, connection: Connection | None, tasks: TaskGroup) -> None:
        """Hold `connection`, and each one after it, until the line ends."""
        delay = _FIRST_DELAY
        while not self.end:
            try:
                connection = connection or await self.dialer.dial(self.timeout, tasks)
                since, self._trouble = anyio.current_time(), "it was lost"
                await self._hold(connection)
                if anyio.current_time() - since > _LONGEST_DELAY:
                    delay = _FIRST_DELAY
            except RouterError as error:
                if self._trouble != str(error):
                    self._trouble = str(error)
                    log.warning("%s", error)
                if error.code in _FINAL:
                    self.stop(error)
            connection = None
            await anyio.sleep(random.uniform(delay / 4, delay))
            delay = min(2 * delay, _LONGEST_DELAY)

    async def ready(self) -> Connection:
        """The connection, once it is up and has room. A lost one is awaited for `timeout`."""
        await anyio.lowlevel.checkpoint()
        while True:
            if (connection := self.live) is not None:
                if connection.link.queued < 65536:
                    return connection
                await connection.link.moved.wait()
                continue
            with anyio.move_on_after(self.timeout):
                while not (self.live or self.end):
                    await self._changed.wait()
            self.check_open()
            if not self.live:
                raise RouterError(
                    "disconnected",
                    f"Nothing was sent, for want of a connection: {self._trouble.rstrip('.')}."
                    f"{self.hint()}",
                )

    def check_open(self) -> None:
        if self.end:
            raise RouterError(self.end.code, str(self.end))

    def hint(self) -> str:
        return " This agent's inbox is full: receive from it first." if self.paused else ""

    def meet(self, address: str, run: str) -> None:
        if is_numbered(address):
            self.runs.pop(address, None)
            self.runs[address] = run
            if len(self.runs) > _REMEMBERED_IDS:
                del self.runs[next(iter(self.runs))]

    def take(self) -> Delivery:
        # The socket shows the router progress only in large steps, so a slow reader says so.
        if self.paused and self.live and anyio.current_time() - self._said_reading > 0.05:
            self._said_reading = anyio.current_time()
            _pong(self.live.link, READING)
        return self.inbox.take()

    def stop(self, why: RouterError) -> None:
        self.end = self.end or why
        self._changed.notify()
        self.inbox.changed.notify()

    async def hang_up(self) -> None:
        """Close in good order. The router's own close shows that it has routed all that we sent."""
        connection = self.live
        self.stop(RouterError("closed", "The client is closed. Use it inside its `async with`."))
        if connection:
            connection.link.close(CloseCode.NORMAL_CLOSURE)
            with anyio.move_on_after(None if self.unconfirmed else GOODBYE_SECONDS):
                while not connection.link.ended:
                    await self._changed.wait()

    async def _hold(self, connection: Connection) -> None:
        link = connection.link
        try:
            if self.connection:
                log.warning("Back at the router, as %s", connection.agent_id)
            self.connection = connection
            for room in self.rooms:
                link.protocol.send_text(json.dumps({"type": "join", "room": room}).encode())
            link.flush()
            self._changed.notify()
            async with background() as tasks:
                tasks.start_soon(self._watch, connection, tasks.cancel_scope)
                frames = connection.early
                while frames or not link.ended:
                    for text in frames:
                        try:
                            await self._sort(text, connection.run)
                        except (ValueError, LookupError, TypeError, AttributeError) as error:
                            log.warning("Passed over a frame that cannot be read: %r", error)
                    frames = [] if link.ended else link.messages(await link.read())
                    link.flush()
                await link.finish()
        finally:
            link.ended = True
            link.flush()
            self._changed.notify()
            for wait in self.waits.values():
                lost = "The connection was lost, and the frame may or may not have arrived."
                wait.settle(RouterError("disconnected", lost))
            await anyio.aclose_forcefully(link.stream)
        if not self.end:
            close = link.protocol.close_rcvd
            log.warning("Lost the router at %s (%s); reconnecting", self.dialer.url, close or "cut")

    async def _watch(self, connection: Connection, scope: anyio.CancelScope) -> None:
        """End the connection when the router misses three heartbeats."""
        link = connection.link
        while link.silent <= 3:
            await anyio.sleep(connection.heartbeat)
            link.silent = 0 if self.paused else link.silent + 1
            if self.paused:  # the router's pings lie unread
                _pong(link, b"")
        scope.cancel()

    async def _sort(self, text: str | bytes, run: str) -> None:
        frame = json.loads(text)
        reply_to = frame.get("reply_to")
        wait = self.waits.get(reply_to) if isinstance(reply_to, str) else None
        if "target_id" in frame:
            if (sender := frame.get("from_id")) is not None:
                self.meet(sender, run)
                if wait and wait.asked == sender and not wait.done.is_set():
                    return wait.settle(frame)
            await self._make_room()
            if not self.end:
                self.inbox.add(Delivery(frame, run, self.types), len(text))
        elif frame["type"] in ("joined", "left"):
            if frame["type"] == "joined":
                self.meet(frame["agent_id"], run)
            self.inbox.notices.append(Notice(frame["type"], frame["room"], frame["agent_id"]))
            self.inbox.changed.notify()
        elif frame["type"] == "error":
            error = RouterError(frame["code"], frame["message"])
            if wait:
                wait.settle(error)
            elif error.code == "replaced":
                self.stop(error)
            else:
                log.warning("The router refused a frame: %s", error)
        elif wait:
            wait.settle(frame)
        return None

    async def _make_room(self) -> None:
        if self.inbox.full:
            for wait in self.waits.values():
                if wait.optional:
                    wait.settle({})
        try:
            while self.inbox.full and not self.end:
                self.paused = True
                await self.inbox.changed.wait()
        finally:
            self.paused = False


def _pong(link: Link, payload: bytes) -> None:
    if link.writable and not link.ended:
        link.protocol.send_pong(payload)
        link.flush()
