"""Typed messages between agents, and a mailbox that keeps them until they are acknowledged."""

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
    "Message",
    "MessageError",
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
