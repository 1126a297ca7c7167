"""MCP in both directions: servers' tools in a catalog, and a catalog served to clients."""

from agentkit.mcp._reports import McpError, ServerStatus
from agentkit.mcp._serve import serve_http, serve_stdio
from agentkit.mcp._servers import McpServers

__all__ = ["McpError", "McpServers", "ServerStatus", "serve_http", "serve_stdio"]
