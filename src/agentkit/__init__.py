"""What lies between a model's tool call and the world.

This module offers the tool runtime. Everything else is imported from its own module.
"""

from agentkit.catalog import Catalog
from agentkit.errors import AgentKitError, ToolError
from agentkit.session import ApprovalRequest, Decision, Session
from agentkit.tools import (
    Caller,
    Check,
    ErrorKind,
    Extension,
    Image,
    Permissions,
    Proceed,
    Progress,
    Request,
    Tool,
    ToolCall,
    ToolContext,
    ToolResult,
    Verdict,
    build_tool,
)

__all__ = [
    "AgentKitError",
    "ApprovalRequest",
    "Caller",
    "Catalog",
    "Check",
    "Decision",
    "ErrorKind",
    "Extension",
    "Image",
    "Permissions",
    "Proceed",
    "Progress",
    "Request",
    "Session",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolResult",
    "Verdict",
    "build_tool",
]
