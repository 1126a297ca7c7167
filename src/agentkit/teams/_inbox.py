"""Envelopes as a model reads them. There is no I/O here.

Each envelope is one line of JSON, and all that its sender wrote is in one string of it. So no text
can start a line or spell a field, even if the result is cut in the middle.
"""

import json
import re
from collections.abc import Collection, Iterable
from typing import Any

from agentkit.messages import (
    Envelope,
    Message,
    PlanApprovalRequest,
    PlanApprovalResponse,
    ShutdownRequest,
    ShutdownResponse,
    StatusUpdate,
    Text,
    encode,
)

PAGE_CHARS = 16_000
PAGE_ENVELOPES = 50

# JSON leaves these as they are, though they break lines or turn the direction of writing.
_ACTIVE = re.compile(r"[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_ANSWER = "Answer with team_message: reply_to is this id, and approve is true or false."


def json_line(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return _ACTIVE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def page(envelopes: Iterable[Envelope], waiting: Collection[str]) -> list[str]:
    """A line for each of the first envelopes, as many as fit, and at least one."""
    lines: list[str] = []
    left = PAGE_CHARS
    for envelope in envelopes:
        text = line(envelope, waiting)
        if (left := left - len(text) - 1) < 0 and lines:
            break
        lines.append(text)
    return lines


def line(envelope: Envelope, waiting: Collection[str], offset: int = 0) -> str:
    """The envelope, with as much of its text from `offset` on as fits on a page."""
    fields, text = _split(envelope.message)
    head = {"id": envelope.id, "from": envelope.sender, "type": envelope.message.type, **fields}
    if envelope.reply_to:
        head["reply_to"] = envelope.reply_to
    if isinstance(envelope.message, PlanApprovalRequest | ShutdownRequest):
        head["note"] = _ANSWER if envelope.id in waiting else "This no longer waits for an answer."
    size = PAGE_CHARS
    while True:
        tail = {"text": text[offset : offset + size]} if text else {}
        if (rest := len(text) - offset - size) > 0:
            tail["more"] = (
                f"{rest} more characters: call team_inbox with this id and offset {offset + size}."
            )
        if len(shown := json_line(head | tail)) <= PAGE_CHARS or size == 1:
            return shown
        size = max(1, size * 7 // 8)


def _split(message: Message) -> tuple[dict[str, Any], str]:
    """A message's flags and numbers, and its text."""
    match message:
        case Text(text) | PlanApprovalRequest(text) | ShutdownRequest(text):
            return {}, text
        case PlanApprovalResponse(approved, feedback):
            return {"approved": approved}, feedback or ""
        case ShutdownResponse(acknowledged):
            return {"acknowledged": acknowledged}, ""
        case StatusUpdate(status, progress):
            return ({} if progress is None else {"progress": progress}), status
    return {}, json.dumps(encode(message), ensure_ascii=False)
