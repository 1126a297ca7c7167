"""Servers that are reached by URL."""

import http.server
import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from agentkit.mcp import McpServers

pytestmark = pytest.mark.anyio


@pytest.fixture
def start():
    processes = []

    def run(transport, port=0):
        command = [sys.executable, Path(__file__).with_name("sdk_server.py"), transport, str(port)]
        processes.append(process := subprocess.Popen(command, stdout=subprocess.PIPE))
        return process, int(process.stdout.readline())

    yield run
    for process in processes:
        process.kill()
        process.communicate()


@pytest.mark.parametrize(("transport", "path"), [("http", "mcp"), ("sse", "sse")])
async def test_headers_are_sent_and_a_restart_is_survived(
    catalog, session, start, until, transport, path
):
    process, port = start(transport)
    entry = {"url": f"http://127.0.0.1:{port}/{path}", "headers": {"X-Team": "blue"}}
    async with McpServers(catalog, {"s": entry}) as servers:
        await servers.discover("s")
        assert (await session.call("s__header", {"name": "x-team"})).text == "blue"
        await session.call("s__grow")
        await until(lambda: "s__grown" in catalog)
        process.kill()
        process.wait()
        assert (await session.call("s__era")).error == "failed"
        assert "could not be reached" in (await session.call("s__era")).text
        start(transport, port)
        assert not (await session.call("s__era")).is_error


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_a_refusal_is_explained_without_the_secrets(catalog, session, transport, caplog):
    class Refuser(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            self.send_error(401)

        do_GET = do_POST

    with http.server.HTTPServer(("127.0.0.1", 0), Refuser) as refuser:
        threading.Thread(target=refuser.serve_forever, args=[0.01]).start()
        origin = f"127.0.0.1:{refuser.server_port}"
        entry = {
            "type": transport,
            "url": f"http://ana:s3cret-1@{origin}/s3cret-2/mcp?key=s3cret-3",
            "headers": {"Authorization": "Bearer s3cret-4"},
        }
        try:
            async with McpServers(catalog, {"s": entry}) as servers:
                result = await session.call("s_call")
        finally:
            refuser.shutdown()
    assert "HTTP 401" in result.text
    assert f"(http://{origin})" in result.text
    assert "s3cret" not in f"{result!r} {servers.status()} {caplog.text}"


async def test_a_call_whose_stream_cannot_be_resumed_has_an_unknown_outcome(catalog, session):
    class Dying(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["content-length"])))
            id = message.get("id")
            info = {"capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
            results = {
                "initialize": {"protocolVersion": "2025-06-18", **info},
                "tools/list": {"tools": [{"name": "pay"}]},
            }
            if message["method"] == "tools/call":
                server.shutdown()
                server.socket.close()
                event = "id: 1\nretry: 1\ndata:"
            elif result := results.get(message["method"]):
                event = "data: " + json.dumps({"jsonrpc": "2.0", "id": id, "result": result})
            else:
                return self.answer(202 if id is None else 404, "")
            return self.answer(200, f"{event}\n\n")

        def answer(self, status, body):
            self.send_response(status)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            self.wfile.write(body.encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Dying) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        entry = {"url": f"http://127.0.0.1:{server.server_port}/mcp"}
        async with McpServers(catalog, {"s": entry}):
            result = await session.call("s_call", {"tool": "pay"})
    assert "outcome unknown" in result.text
