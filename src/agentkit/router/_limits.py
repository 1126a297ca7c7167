"""What a router allows."""

import math

import attrs

from agentkit.router._wire import LARGEST_FRAME, RouterError


@attrs.frozen(kw_only=True)
class Limits:
    """What a router allows, in bytes and seconds.

    Attributes:
        max_frame: The largest frame. A larger one closes its connection.
        max_connections: The most agents at one time.
        max_queue: What may wait for one agent before its senders are made to wait.
        stall_timeout: How long an agent with a full queue may read nothing.
        hold_timeout: The same, while it holds up a sender that also talks to others.
        heartbeat: The time between pings. An agent that is silent for two is dropped.
        handshake_timeout: The time for the TLS and WebSocket handshakes together.
    """

    max_frame: int = 2 * 2**20
    max_connections: int = 10_000
    max_queue: int = 8 * 2**20
    stall_timeout: float = 5
    hold_timeout: float = 1
    heartbeat: float = 20
    handshake_timeout: float = 10

    def __attrs_post_init__(self) -> None:
        for name, value in attrs.asdict(self).items():
            if not (isinstance(value, int | float) and 0 < value < math.inf):
                raise RouterError("bad_option", f"{name} must be a number above 0, not {value!r}.")
        if self.max_frame > LARGEST_FRAME:
            raise RouterError("bad_option", f"max_frame is at most {LARGEST_FRAME:,} bytes.")
