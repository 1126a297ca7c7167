"""A message on its way, and its row in the store."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import attrs

from agentkit.messages._types import Message, MessageError, Unknown
from agentkit.messages._wire import build

COLUMNS = "e.id, e.sender, e.recipient, e.message, e.sent_at, e.reply_to"
MAX_NAME_CHARS = 200


@attrs.frozen
class Envelope:
    """A message that was sent.

    Attributes:
        id: What `ack` and `reply_to` take.
        sender: Who sent it.
        recipient: Whom it is for.
        message: What was sent.
        sent_at: When, on the database's clock.
        reply_to: The id of the envelope that this one answers.
    """

    id: str
    sender: str
    recipient: str
    message: Message
    sent_at: datetime
    reply_to: str | None = None


def from_row(row: tuple[Any, ...], known: Mapping[str, type[Message]]) -> Envelope:
    """The envelope in a row of `COLUMNS`."""
    id, sender, recipient, text, sent_at, reply_to = row
    wire = json.loads(text)
    try:
        message = build(wire, known)
    except MessageError:
        # The sender's class for this type differs from ours. Raising would block the inbox.
        message = Unknown(wire.pop("type"), extra=wire)
    return Envelope(id, sender, recipient, message, datetime.fromtimestamp(sent_at, UTC), reply_to)


def require_name(what: str, value: object) -> str:
    """`value`, if it is one short line of text."""
    if not (isinstance(value, str) and 0 < len(value) <= MAX_NAME_CHARS and value.isprintable()):
        raise MessageError(
            f"{what} is {value!r:.80}; use 1 to {MAX_NAME_CHARS} printable characters."
        )
    return value
