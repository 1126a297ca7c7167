"""The vocabulary: tool, call, result, extension, permissions."""

from agentkit.tools._build import build_tool
from agentkit.tools._call import (
    Caller,
    ErrorKind,
    Image,
    Progress,
    ToolCall,
    ToolContext,
    ToolResult,
)
from agentkit.tools._extension import Check, Extension, Proceed, Request, Verdict
from agentkit.tools._permissions import Permissions
from agentkit.tools._tool import Tool

__all__ = [
    "Caller",
    "Check",
    "ErrorKind",
    "Extension",
    "Image",
    "Permissions",
    "Proceed",
    "Progress",
    "Request",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolResult",
    "Verdict",
    "build_tool",
]
