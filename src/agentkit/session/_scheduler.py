"""Whose turn it is.

The rules:

1. Calls stand in line in the order in which they took their places.
2. Only the first in line can get its turn. It leaves the line once its guards have spoken, so
   calls are judged in order, each knowing what became of the one before.
3. A shared turn starts beside other shared turns, up to the limit. Any other starts alone.
4. A turn lasts while anything holds it: its call, a nested call, or a thread that outlived it.
5. Nested calls stand in a line of their own, inside their parent's turn.

There is no I/O here. One lock serves a line and all the lines inside it, since a turn can end in a
worker thread, and a synchronous host may bring more than one event loop.
"""

import threading
from collections import deque
from collections.abc import Callable


class Line:
    """The calls of one session and its children, or those made inside one call."""

    __slots__ = ("_alone", "_parent", "_running", "_waiting", "limit", "lock", "shared_only")

    def __init__(self, limit: int, parent: "Place | None" = None) -> None:
        self.limit = limit
        self.lock: threading.Lock = threading.Lock() if parent is None else parent.line.lock
        # The parent may be running beside others, and then so is everything inside it.
        self.shared_only: bool = parent is not None and bool(parent._shared)
        self._parent = parent
        self._waiting: deque[Place] = deque()
        self._running = 0
        self._alone = False

    def take(self) -> "Place":
        """A place at the end of the outermost line."""
        place = Place(self)
        with self.lock:
            self._waiting.append(place)
        return place

    def _insert(self, index: int) -> "Place":
        place = Place(self)
        self._waiting.insert(index, place)
        if self._parent is not None:
            self._parent._holds += 1
        return place

    def _advance(self) -> None:
        waiting = self._waiting
        while waiting and not waiting[0]._in_line:
            waiting.popleft()
        if not waiting:
            return
        first = waiting[0]
        if first.has_turn or first._shared is None:
            return
        if not self._running or (first._shared and not self._alone and self._running < self.limit):
            self._running += 1
            self._alone = not first._shared
            first.has_turn = True
            if first._wake is not None:
                first._wake()


class Place:
    """One call's place in a line, and then its turn."""

    __slots__ = ("_holds", "_in_line", "_inner", "_shared", "_wake", "has_turn", "line")

    def __init__(self, line: Line) -> None:
        self.line = line
        self.has_turn = False
        self._shared: bool | None = None  # unknown until the arguments are validated
        self._in_line = True
        self._holds = 1
        self._wake: Callable[[], object] | None = None
        self._inner: Line | None = None

    def ask(self, *, shared: bool, wake: Callable[[], object] | None = None) -> bool:
        """Ask for the turn, and say if it is had. If not, `wake` is called when it comes."""
        with self.line.lock:
            self._shared = shared
            self.line._advance()
            self._wake = wake
            return self.has_turn

    def step_out(self) -> None:
        """Keep the turn, and let the next in line share it if it may."""
        if self._shared:
            with self.line.lock:
                self._in_line = False
                self.line._advance()

    def again(self) -> "Place":
        """Trade this turn for a place at the front, to run once more or with other arguments."""
        with self.line.lock:
            place = self.line._insert(0)
            self._in_line = False
            self._release()
            return place

    def nest(self) -> "Place | None":
        """A place for a call made inside this one, or `None` if this one is over."""
        with self.line.lock:
            if not self._holds:
                return None
            if not self.has_turn:
                # An extension calls a tool before it proceeds. Behind us, it would wait for ever.
                return self.line._insert(self.line._waiting.index(self))
            if self._inner is None:
                self._inner = Line(self.line.limit, self)
            return self._inner._insert(len(self._inner._waiting))

    def hold(self) -> None:
        """Keep the turn until one more `release`. Only a holder may call this."""
        with self.line.lock:
            self._holds += 1

    def release(self) -> None:
        """Give up one hold. The last ends the turn."""
        with self.line.lock:
            self._release()

    def _release(self) -> None:
        self._holds -= 1
        if self._holds:
            return
        line = self.line
        self._in_line = False
        if self.has_turn:
            line._running -= 1
        line._advance()
        if line._parent is not None:
            line._parent._release()
