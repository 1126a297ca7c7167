"""Which failures of an HTTP request let a call be sent again, and which leave it unknown."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio
import pytest

from agentkit.mcp import McpServers

pytestmark = pytest.mark.anyio
TOOLS = ("pay", "wait", "hang_up", "half_json", "half_redirect", "empty_stream", "refuse", "once")


class Handler(BaseHTTPRequestHandler):
    """A server with sessions, where a tool's name says how its answer fails."""

    def do_POST(self):
        server = self.server
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.id, method = message.get("id"), message["method"]
        if method == "initialize":
            server.session += 1
            tools = {"tools": {"listChanged": True}}
            info = {"capabilities": tools, "serverInfo": {"name": "s", "version": "1"}}
            self.answer(result={"protocolVersion": "2025-06-18", **info})
        elif self.headers["mcp-session-id"] != str(server.session):
            self.answer(404, error={"code": -32000, "message": "No such session"})
        elif method == "tools/list" and "once" in server.ran and server.has_listed.is_set():
            server.session += 1
            self.answer(404, error={"code": -32000, "message": "No such session"})
        elif method == "tools/list":
            names = [name for name in TOOLS if name != "once" or "once" not in server.ran]
            if "once" in server.ran:
                server.has_listed.set()
            self.answer(result={"tools": [{"name": name} for name in names]})
        elif method == "tools/call":
            server.ran.append(name := message["params"]["name"])
            self.call(name)
        elif server.never_ends:  # The body has no length, and the connection stays open.
            self.start(202, length=None)
            server.released.wait(60)
        else:
            self.start(202)

    def call(self, name):
        if name in ("wait", "once"):
            self.server.released.wait(60)
        if name == "half_json":
            self.start(200, length=100)
            self.wfile.write(b'{"jsonrpc"')
        elif name == "half_redirect":
            self.start(307, "text/html", length=100, location="/elsewhere")
        elif name == "empty_stream":
            self.start(200, "text/event-stream")
        elif name == "refuse":
            self.answer(error={"code": -32000, "message": "Connection closed"})
        elif name != "hang_up":
            self.answer(result={"content": [{"type": "text", "text": "done"}]})

    def start(self, status, kind="application/json", length=0, **headers):
        self.send_response(status)
        self.send_header("content-type", kind)
        if length is not None:
            self.send_header("content-length", str(length))
        for name, value in headers.items():
            self.send_header(name, value)
        self.send_header("mcp-session-id", str(self.server.session))
        self.end_headers()

    def answer(self, status=200, **message):
        body = json.dumps({"jsonrpc": "2.0", "id": self.id, **message}).encode()
        self.start(status, length=len(body))
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class RoundsHandler(Handler):
    """A server of protocol 2026-07-28. Its tool does work in a first round, and then fails."""

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.id, method, params = message["id"], message["method"], message["params"]
        complete = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        if method == "server/discover":
            info = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
            self.answer(result=complete | info)
        elif method == "tools/list":
            self.answer(result=complete | {"tools": [{"name": "sign_out"}, {"name": "stop"}]})
        elif "requestState" in params:
            self.start(401, **{"www-authenticate": "Bearer"})
        else:
            self.server.ran.append(params["name"])
            if params["name"] == "stop":
                self.server.shutdown()
                self.server.socket.close()
            self.answer(result={"resultType": "input_required", "requestState": "half done"})


@pytest.fixture
def server(request):
    with ThreadingHTTPServer(("127.0.0.1", 0), getattr(request, "param", Handler)) as server:
        server.session, server.ran, server.never_ends = 0, [], False
        server.released, server.has_listed = threading.Event(), threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


@pytest.fixture
async def servers(catalog, server):
    flags = {"*": {"concurrency_safe": True}}
    entry = {"url": f"http://127.0.0.1:{server.server_port}/mcp", "flags": flags}
    async with McpServers(catalog, {"s": entry}) as servers:
        await servers.discover("s")
        yield servers


@pytest.mark.parametrize("tool", ["hang_up", "half_json", "half_redirect", "empty_stream"])
async def test_a_lost_answer_ends_only_its_own_call_which_is_not_sent_again(
    session, server, servers, until, tool
):
    async def wait():
        assert (await session.call("s__wait")).text == "done"

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(wait)
        await until(lambda: server.ran)
        assert "outcome unknown" in (await session.call(f"s__{tool}")).text
        server.released.set()
    assert (await session.call("s__pay")).text == "done"
    assert server.ran == ["wait", tool, "pay"]


async def test_a_call_to_a_lost_session_goes_to_a_new_one(session, server, servers):
    server.session += 1
    assert (await session.call("s__pay")).text == "done"
    assert server.ran == ["pay"]


async def test_a_call_that_could_not_connect_is_known_not_to_have_run(session, server, servers):
    server.shutdown()
    server.socket.close()
    text = (await session.call("s__pay")).text
    assert "pay was not called" in text
    assert "could not be reached: all " in text.lower()  # Each event loop has its own words.


@pytest.mark.parametrize("server", [RoundsHandler], indirect=True)
@pytest.mark.parametrize("tool", ["sign_out", "stop"])
async def test_a_call_whose_second_round_is_not_run_does_not_start_again(
    session, server, servers, tool
):
    text = (await session.call(f"s__{tool}")).text
    assert server.ran == [tool]
    assert "was not called" not in text
    assert ("HTTP 401" if tool == "sign_out" else "outcome unknown") in text


async def test_the_answer_to_a_notification_is_not_waited_for(catalog, session, server):
    server.never_ends = True
    entry = {"url": f"http://127.0.0.1:{server.server_port}/mcp"}
    async with McpServers(catalog, {"s": entry}):
        assert (await session.call("s_call", {"tool": "pay"})).text == "done"


async def test_a_servers_own_error_is_not_taken_for_a_lost_connection(session, server, servers):
    assert "answered refuse with an error" in (await session.call("s__refuse")).text
    assert (await session.call("s__pay")).text == "done"
    assert server.session == 1


async def test_a_tool_that_is_unlisted_while_it_runs_gives_its_result(
    session, server, servers, until
):
    async def call():
        assert (await session.call("s__once")).text == "done"

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(call)
        await until(lambda: server.ran)
        await servers.discover("s")  # Any later listing loses the session.
        server.released.set()
    assert server.ran == ["once"]
