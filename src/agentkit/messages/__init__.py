"""Typed messages between agents, and a mailbox that keeps them until they are acknowledged."""

from agentkit.messages._envelope import Envelope
from agentkit.messages._mailbox import Mailbox, NoReplyError
from agentkit.messages._types import (
    Message,
    MessageError,
    PlanApprovalRequest,
    PlanApprovalResponse,
    ShutdownRequest,
    ShutdownResponse,
    StatusUpdate,
    Text,
    Unknown,
)
from agentkit.messages._wire import decode, encode, json_schema

__all__ = [
    "Envelope",
    "Mailbox",
    "Message",
    "MessageError",
    "NoReplyError",
    "PlanApprovalRequest",
    "PlanApprovalResponse",
    "ShutdownRequest",
    "ShutdownResponse",
    "StatusUpdate",
    "Text",
    "Unknown",
    "decode",
    "encode",
    "json_schema",
]
