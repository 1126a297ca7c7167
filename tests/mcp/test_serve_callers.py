"""The gateway for many people: callers, addresses, mounting and replicas."""

import socket
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from itertools import cycle

import anyio
import httpx2
import pytest
import uvicorn
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client
from starlette.applications import Starlette
from starlette.routing import Mount, Route

from agentkit import Caller, Catalog, Extension, ToolContext, build_tool
from agentkit.mcp import McpError, McpServers, asgi_app, serve_http
from agentkit.store import open_store

pytestmark = pytest.mark.anyio
MODES = pytest.mark.parametrize("mode", ["auto", "legacy"])
ACCEPT = {"Accept": "application/json, text/event-stream"}
INFO = {"name": "test", "version": "1"}
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": INFO}


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Notes(Extension):
    """Keeps a count in the session's state."""

    def tools(self):
        return [self.tool]

    def __init__(self):
        def count(context: ToolContext):
            state = context.session.extension_state(self)
            state["count"] = state.get("count", 0) + 1
            return state["count"]

        self.tool = build_tool(count)


@pytest.fixture
def wiped():
    return []


@pytest.fixture
def new_catalog(wiped):
    def whoami(context: ToolContext):
        return context.caller.id

    def wipe(disk: str, context: ToolContext):
        wiped.append((context.caller.id, disk))
        return "wiped"

    return lambda: Catalog(
        [
            build_tool(whoami, read_only=True),
            build_tool(wipe, destructive=True),
            build_tool(lambda: "x" * 5_000, name="long", max_result_chars=1_000),
            build_tool(lambda: "paid", name="payroll", owner_only=True),
        ]
    )


@pytest.fixture
def callers():
    return {"ana": Caller("ana", owner=True), "bo": Caller("bo")}


@pytest.fixture
async def serve(new_catalog, callers):
    async with anyio.create_task_group() as tasks:

        async def start(**options):
            options = {"authenticate": callers.get, "use": [Notes()], **options}
            return await tasks.start(partial(serve_http, new_catalog(), **options))

        yield start
        tasks.cancel_scope.cancel()


async def accept(context, params):
    return types.ElicitResult(action="accept")


@asynccontextmanager
async def connect(url, token, mode="auto", **options):
    headers = {"Authorization": f"Bearer {token}"}
    async with httpx2.AsyncClient(headers=headers, timeout=60, **options) as http:
        transport = streamable_http_client(url, http_client=http)
        async with Client(transport, mode=mode, elicitation_callback=accept) as client:
            yield client


async def text(client, name, arguments=None, **options):
    return (await client.call_tool(name, arguments, **options)).content[0].text


async def post(http, url, token, method="initialize", **headers):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": HELLO}
    headers = {**ACCEPT, "Authorization": f"Bearer {token}", **headers}
    return await http.post(url, json=body, headers=headers)


async def ask(client, disk):
    """Call `wipe`, and return the options that repeat the call with a yes."""
    question = await client.session.call_tool("wipe", {"disk": disk}, allow_input_required=True)
    yes = {key: types.ElicitResult(action="accept") for key in question.input_requests}
    return {"input_responses": yes, "request_state": question.request_state}


def result_id(cut):
    return {"id": cut.partition('id="')[2].partition('"')[0]}


@MODES
async def test_tools_results_and_approvals_are_each_callers_own(serve, wiped, mode):
    url, cookies = await serve(), {"agentkit_client": "the-same"}
    async with (
        connect(url, "ana", mode, cookies=cookies) as ana,
        connect(url, "bo", mode, cookies=cookies) as bo,
    ):
        assert [await text(each, "whoami") for each in (ana, bo)] == ["ana", "bo"]
        assert "payroll" in ana.instructions
        assert "payroll" not in bo.instructions + str(await bo.list_tools())
        assert await text(ana, "payroll") == "paid"
        assert "not available" in await text(bo, "payroll")
        stored = result_id(await text(ana, "long"))
        assert not (await ana.call_tool("read_result", stored)).is_error
        assert (await bo.call_tool("read_result", stored)).is_error
        if mode == "auto":
            assert "No approval" in await text(bo, "wipe", {"disk": "c"}, **await ask(ana, "c"))
        await bo.call_tool("wipe", {"disk": "d"})
    assert wiped == [("bo", "d")]


async def test_a_search_names_the_proxy_tool_until_that_caller_has_a_list(catalog, callers, plain):
    servers = McpServers(catalog, {"s": plain()}, credentials=lambda caller, _: {"KEY": caller.id})
    async with servers, anyio.create_task_group() as tasks:
        url = await tasks.start(partial(serve_http, catalog, authenticate=callers.get))
        await servers.discover("s", caller=callers["ana"])
        async with connect(url, "ana") as ana, connect(url, "bo") as bo:
            found = [await text(each, "tool_search", {"query": "echo"}) for each in (ana, bo)]
        tasks.cancel_scope.cancel()
    assert ["s__echo" in each for each in found] == [True, False]
    assert ["no arguments on: s_call" in each for each in found] == [False, True]


@MODES
async def test_a_change_of_rights_applies_at_once_and_keeps_the_state(serve, callers, mode):
    async with connect(await serve(), "ana", mode) as ana:
        assert (await text(ana, "payroll"), await text(ana, "count")) == ("paid", "1")
        callers["ana"] = Caller("ana")
        assert "not available" in await text(ana, "payroll")
        assert await text(ana, "count") == "2"


async def test_a_session_id_is_of_no_use_to_another_caller(serve, callers):
    url = await serve()
    async with httpx2.AsyncClient(timeout=60) as http:
        session = {"mcp-session-id": (await post(http, url, "ana")).headers["mcp-session-id"]}
        assert (await post(http, url, "bo", "ping", **session)).status_code == 404
        for method in ("GET", "DELETE"):
            headers = {**ACCEPT, **session, "Authorization": "Bearer bo"}
            assert (await http.request(method, url, headers=headers)).status_code == 404
        assert (await post(http, url, "ana", "ping", **session)).status_code == 200
        del callers["ana"]
        assert (await post(http, url, "ana", "ping", **session)).status_code == 401


async def test_a_failing_authenticate_lets_nobody_in(serve, caplog):
    async def authenticate(token):
        return {"yes": True, "none": None}[token]

    url = await serve(authenticate=authenticate)
    async with httpx2.AsyncClient(timeout=60) as http:
        statuses = [(await post(http, url, each)).status_code for each in ("yes", "raise", "none")]
    assert statuses == [500, 500, 401]
    assert "not a Caller or None" in caplog.text


@MODES
async def test_the_text_of_an_unexpected_error_is_only_logged(serve, caplog, monkeypatch, mode):
    def fail(*arguments, **options):
        raise RuntimeError("the password is s3cret")

    async with connect(await serve(), "ana", mode) as client:
        monkeypatch.setattr(Catalog, "__iter__", fail)
        with pytest.raises(MCPError, match=r"^Internal server error$"):
            await client.list_tools()
    assert "s3cret" in caplog.text


async def test_clients_that_leave_without_delete_do_not_fill_the_gateway(new_catalog, callers):
    async def authenticate(token):
        return callers[token]

    url, app = "http://127.0.0.1/mcp", asgi_app(new_catalog(), authenticate=authenticate)
    async with app, httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as http:
        answers = [await post(http, url, token) for token in ["ana", *["bo"] * 1_001]]
        assert {answer.status_code for answer in answers} == {200}

        async def ping(token, number):
            session = {"mcp-session-id": answers[number].headers["mcp-session-id"]}
            return (await post(http, url, token, "ping", **session)).status_code

        assert await ping("ana", 0) == 200  # Hers is the oldest, but she has only one.
        assert [await ping("bo", number) for number in (1, 2, 3, -1)] == [404, 404, 200, 200]


async def test_another_address_takes_only_its_allowed_hosts(serve):
    url = await serve(host="127.0.0.2", allowed_hosts=["Tools.test", "other.test:8000"])
    assert url.startswith("http://127.0.0.2:")
    cases = [
        ({}, 200),
        ({"Host": "tools.test"}, 200),
        ({"Host": "tools.test", "Origin": "https://tools.test"}, 200),
        ({"Host": "other.test:8000"}, 200),
        ({"Host": "other.test:8001"}, 421),
        ({"Host": "tools.test.example.test"}, 421),
        ({"Host": "tools.test", "Origin": "https://tools.test:444"}, 403),
        ({"Host": "tools.test", "Origin": "https://example.test"}, 403),
    ]
    async with httpx2.AsyncClient(timeout=60, trust_env=False) as http:
        for headers, status in cases:
            assert (await post(http, url, "ana", **headers)).status_code == status, headers


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "Give token or authenticate"),
        ({"authenticate": print, "token": "t" * 16}, "leave out token"),
        ({"authenticate": print, "caller": Caller("ana")}, "leave out token and caller"),
        ({"authenticate": {"t": Caller("ana")}}, "must be a function"),
        # The port is impossible, so nothing is bound even if this check should break.
        ({"authenticate": print, "host": "0.0.0.0", "port": -1}, "allowed_hosts"),
        ({"authenticate": print, "allowed_hosts": ["https://a.test"]}, "no scheme"),
    ],
)
async def test_wrong_options_are_refused(options, words):
    with pytest.raises(McpError, match=words):
        await serve_http(Catalog(), **options)


@MODES
@pytest.mark.parametrize("place", ["route", "mount", "alone"])
async def test_the_application_runs_in_a_web_service(new_catalog, callers, until, mode, place):
    app = asgi_app(new_catalog(), authenticate=callers.get)
    routes = {"route": Route("/api/tools/", app), "mount": Mount("/api/tools", app)}
    service = Starlette(routes=[routes[place]]) if place in routes else app
    server = uvicorn.Server(uvicorn.Config(service, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/api/tools/"
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(server.serve, [listener])
            await until(lambda: server.started)
            async with connect(url, "bo", mode) as bo, httpx2.AsyncClient() as http:
                assert await text(bo, "wipe", {"disk": "c"}) == "wiped"
                assert (await post(http, url, "bo", Host="any.test")).status_code == 200
                rebound = {"Host": "any.test", "Origin": "http://any.test"}
                assert (await post(http, url, "bo", **rebound)).status_code == 403
            server.should_exit = True
    await app.__aexit__()


class RoundRobin(httpx2.AsyncHTTPTransport):
    """Sends each HTTP request to the next replica, as a load balancer does."""

    def __init__(self, urls):
        super().__init__()
        self.ports = cycle(httpx2.URL(url).port for url in urls)

    async def handle_async_request(self, request):
        url, request.url = request.url, request.url.copy_with(port=next(self.ports))
        try:
            return await super().handle_async_request(request)
        finally:
            request.url = url


@pytest.fixture
async def replicas(serve, tmp_path):
    async with AsyncExitStack() as stack:
        stores = [stack.enter_context(open_store(tmp_path / "store.db")) for _ in range(3)]
        urls = [await serve(store=store) for store in stores]
        yield lambda token: connect(urls[0], token, transport=RoundRobin(urls))


async def test_replicas_share_state_results_and_approvals(replicas, wiped):
    async with replicas("ana") as ana, replicas("bo") as bo:
        assert [await text(ana, "count") for _ in range(4)] == ["1", "2", "3", "4"]
        assert await text(bo, "count") == "1"
        stored = result_id(await text(ana, "long"))
        assert "xxx" in await text(ana, "read_result", stored)
        assert (await bo.call_tool("read_result", stored)).is_error
        yes = await ask(ana, "c")
        assert "No approval" in await text(bo, "wipe", {"disk": "c"}, **yes)
        assert "No approval" in await text(ana, "wipe", {"disk": "d"}, **yes)
        assert await text(ana, "wipe", {"disk": "c"}, **yes) == "wiped"
    assert wiped == [("ana", "c")]


async def test_overlapping_approvals_are_all_kept_and_each_runs_once(replicas, wiped):
    disks = list("abcdef")

    async def answer_on_every_replica(disk):
        yes = await ask(ana, disk)
        async with anyio.create_task_group() as tasks:
            for _ in range(3):
                tasks.start_soon(partial(ana.call_tool, "wipe", {"disk": disk}, **yes))

    async with replicas("ana") as ana, anyio.create_task_group() as tasks:
        for disk in disks:
            tasks.start_soon(answer_on_every_replica, disk)
    assert sorted(disk for _, disk in wiped) == disks
