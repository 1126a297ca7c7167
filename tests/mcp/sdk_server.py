"""A server on the official SDK, so of protocol 2026-07-28.

With a transport and a port as its arguments, it listens on loopback, and prints the port.
"""

import socket
import sys

import uvicorn
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("modern")


@server.tool()
def era(context: Context) -> str:
    return context.request_context.protocol_version


@server.tool()
def header(name: str, context: Context) -> str:
    return context.request_context.request.headers.get(name, "")


@server.tool()
async def grow(context: Context) -> str:
    server.add_tool(lambda: "here", name="grown")
    await context.notify_tools_changed()
    return "grew"


if len(sys.argv) == 1:
    server.run()
else:
    listener = socket.create_server(("127.0.0.1", int(sys.argv[2])))
    print(listener.getsockname()[1], flush=True)
    app = server.sse_app() if sys.argv[1] == "sse" else server.streamable_http_app()
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
