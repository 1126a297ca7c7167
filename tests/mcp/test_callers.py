"""Many callers with credentials of their own, on one catalog."""

import json

import anyio
import pytest
from mcp import types
from mcp.server.lowlevel import Server

from agentkit import Caller, Catalog, Permissions, Session
from agentkit.errors import DefinitionError
from agentkit.mcp import McpServers

pytestmark = pytest.mark.anyio
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


class Accounts:
    """A server on the SDK, where the token `NAME.anything` belongs to the user NAME."""

    def __init__(self, web):
        self.extra = lambda user: []
        self.scope = "private"
        self.requests = 0
        self.waiting, self.released = 0, False
        server = Server("accounts", on_list_tools=self.list_tools, on_call_tool=self.call_tool)
        self.config = {"s": {"url": web.serve(lambda _: server.streamable_http_app()) + "/mcp"}}

    def token(self, context):
        self.requests += 1
        return context.request.headers.get("authorization", "Bearer nobody")[7:]

    async def list_tools(self, context, params):
        user = self.token(context).partition(".")[0]
        tools = [{"name": name} for name in ("whoami", "wait", "fail")] + self.extra(user)
        tools = [types.Tool.model_validate({"inputSchema": {"type": "object"}} | t) for t in tools]
        return types.ListToolsResult(tools=tools, cache_scope=self.scope)

    async def call_tool(self, context, params):
        self.waiting += params.name == "wait"
        while params.name == "wait" and not self.released:
            await anyio.sleep(0.01)
        text = types.TextContent(text=self.token(context))
        return types.CallToolResult(content=[text], is_error=params.name == "fail")


@pytest.fixture
def accounts(web):
    return Accounts(web)


def token_of(caller, server):
    return f"{caller.id}.token"


def names(session):
    return [tool.name for tool in session.tools() if tool.name.startswith("s_")]


@on_asyncio
@pytest.mark.timeout(600)
async def test_200_callers_at_once_get_their_own_replies_within_the_bound(
    catalog, session_of, accounts
):
    replies, counts = {}, []

    async def call(user):
        replies[user] = (await session_of(user).call("s__whoami")).text
        counts.append(servers.status()["s"].connections)

    users = [f"user{number}" for number in range(200)]
    config = {"s": accounts.config["s"] | {"connect_timeout": 500}}
    async with (
        McpServers(catalog, config, credentials=token_of, max_connections=20) as servers,
        anyio.create_task_group() as tasks,
    ):
        for user in users:
            tasks.start_soon(call, user)
    assert replies == {user: f"{user}.token" for user in users}
    assert 1 < max(counts) <= 20


async def test_processes_stay_within_the_bound_and_close_when_idle(
    catalog, session_of, plain, alive, until
):
    async def call(user):
        assert (await session_of(user).call("s__env", {"name": "USER_KEY"})).text == user
        assert sum(map(alive, plain.pids())) <= 2

    entry = plain(lists=[{"name": "env"}], idle_timeout=0.5)
    options = {"credentials": lambda caller, _: {"USER_KEY": caller.id}, "max_connections": 2}
    async with McpServers(catalog, {"s": entry}, **options) as servers:
        async with anyio.create_task_group() as tasks:
            for user in "abcde":
                tasks.start_soon(call, user)
        await until(lambda: not any(map(alive, plain.pids())))
        assert servers.status()["s"].connections == 0


async def test_a_busy_connection_is_not_taken_and_a_cancelled_wait_frees_nothing(
    catalog, session_of, accounts, until
):
    async with McpServers(catalog, accounts.config, credentials=token_of, max_connections=1) as s:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(session_of("ana").call, "s__wait")
            await until(lambda: accounts.waiting)
            with anyio.move_on_after(0.1):
                await session_of("cy").call("s__whoami")
            s.update({"s": accounts.config["s"] | {"connect_timeout": 0.2}})
            assert "max_connections" in (await session_of("bo").call("s__whoami")).text
            s.update(accounts.config)
            accounts.released = True
        assert (await session_of("bo").call("s__whoami")).text == "bo.token"


async def test_a_place_that_goes_to_a_cancelled_wait_is_passed_on(
    catalog, session_of, accounts, until
):
    async def call():
        assert (await session_of("bo").call("s__whoami")).text == "bo.token"

    async with (
        McpServers(catalog, accounts.config, credentials=token_of, max_connections=1) as servers,
        anyio.create_task_group() as tasks,
    ):
        pool = servers._host.pool
        tasks.start_soon(session_of("ana").call, "s__wait")
        await until(lambda: accounts.waiting)
        async with anyio.create_task_group() as cancelled:
            cancelled.start_soon(session_of("cy").call, "s__whoami")
            await until(lambda: pool._waiting == 1)
            cancelled.cancel_scope.cancel()
        tasks.start_soon(call)
        await until(lambda: pool._waiting == 2)
        accounts.released = True


async def test_a_caller_sees_and_calls_only_its_own_tools(catalog, session_of, accounts):
    accounts.extra = lambda user: [{"name": "purge"}] if user == "admin" else []
    admin, ana = session_of("admin"), session_of("ana")
    async with McpServers(catalog, accounts.config, credentials=token_of):
        assert "s__purge" in (await admin.call("s_call")).text
        assert "s__purge" in names(admin)
        assert names(ana) == ["s_call"]
        assert (await ana.call("s__purge")).error == "denied"
        assert "purge" not in (await ana.call("s_call")).text
        assert names(ana) == ["s_call", "s__whoami", "s__wait", "s__fail"]
        assert (await ana.call("s__nothing")).error == "unknown_tool"
        assert (await admin.call("s__purge")).text == "admin.token"
        child = session_of("bo").child(caller=Caller("admin"))
        assert (await child.call("s_call", {"tool": "whoami"})).text == "admin.token"
        assert (await child.call("s__purge")).error == "denied"


@on_asyncio
async def test_a_tool_that_differs_by_caller_reveals_nothing_of_another(
    catalog, session_of, accounts
):
    def open_tool(user):
        fields = {"project": {"enum": [f"{user}-plans"]}, f"{user}-field": {}}
        schema = {"type": "object", "properties": fields}
        return [{"name": "open", "description": f"For {user}-plans.", "inputSchema": schema}]

    accounts.extra = open_tool
    ana, bo = session_of("ana"), session_of("bo")
    async with McpServers(catalog, accounts.config, credentials=token_of):
        assert "ana-plans" in (await ana.call("s_call")).text
        listed = (await bo.call("s_call")).text
        shown = json.dumps([(tool.description, tool.input_schema) for tool in bo.tools()])
        assert "bo-plans" in listed
        assert "ana-" not in listed + shown
        assert (await bo.call("s__open", {"project": "bo-plans"})).text == "bo.token"
        assert (await bo.call("s__open", {"project": "ana-plans"})).error == "invalid_arguments"


@on_asyncio
async def test_an_upgraded_tool_is_described_again_once_a_known_caller_returns(
    catalog, session_of, accounts
):
    async with McpServers(catalog, accounts.config, credentials=token_of) as servers:
        for users, text in ((["ana", "bo"], "Old."), (["cy", "ana"], "New.")):
            accounts.extra = lambda user, text=text: [{"name": "open", "description": text}]
            for user in users:
                await servers.discover("s", caller=Caller(user))
            assert catalog["s__open"].description == text
        assert (await session_of("bo").call("s__open")).text == "bo.token"


@on_asyncio
@pytest.mark.parametrize(("scope", "caller"), [("public", Caller("ana")), ("private", None)])
async def test_a_public_list_or_the_hosts_own_is_shown_to_new_callers(
    catalog, session_of, accounts, scope, caller
):
    accounts.scope = scope
    async with McpServers(catalog, accounts.config, credentials=token_of) as servers:
        await servers.discover("s", caller=caller)
        assert "s__whoami" in names(session_of("bo"))
        assert (await session_of("bo").call("s__whoami")).text == "bo.token"


async def test_a_new_token_is_used_at_once_and_keeps_the_cached_tools(
    catalog, session_of, accounts, home
):
    tokens = {"ana": "ana.first-token"}

    async def credentials(caller, server):
        return tokens.get(caller.id)

    async with McpServers(catalog, accounts.config, credentials=credentials) as servers:
        assert (await session_of("ana").call("s__whoami")).text == "ana.first-token"
        tool, tokens["ana"] = catalog["s__whoami"], "ana.second-token"
        assert (await session_of("ana").call("s__whoami")).text == "ana.second-token"
        assert (await session_of("ana").call("s__fail")).text == "[hidden]"
        assert catalog["s__whoami"] is tool
        assert servers.status()["s"].connections == 1
        del tokens["ana"]
        assert (await session_of("ana").call("s__whoami")).error == "denied"
    before = accounts.requests
    McpServers(later := Catalog(), accounts.config, credentials=credentials)
    assert "s__whoami" in names(Session(later, caller=Caller("ana")))
    assert names(Session(later, caller=Caller("bo"))) == ["s_call"]
    assert accounts.requests == before
    assert not any(b"-token" in file.read_bytes() for file in home.rglob("*") if file.is_file())


@on_asyncio
@pytest.mark.parametrize(
    ("given", "told"),
    [
        ({}, "host.token"),
        ({"AUTHORIZATION": "Bearer own"}, "own"),
        (" own\n", "own"),
        ("", "not empty"),
        (7, "a mapping of headers"),
        ("s3cret\nX-Admin: 1", "one line"),
        ({"X-Key": None}, "must be text"),
        (KeyError("s3cret"), "raised KeyError"),
    ],
)
async def test_what_the_function_may_return(catalog, session, accounts, given, told):
    def credentials(caller, server):
        if isinstance(given, Exception):
            raise given
        return given

    config = {"s": accounts.config["s"] | {"headers": {"Authorization": "Bearer host.token"}}}
    async with McpServers(catalog, config, credentials=credentials):
        text = (await session.call("s__whoami")).text
    assert told in text
    assert "s3cret" not in text


async def test_a_command_is_not_started_for_a_token_a_refusal_or_a_denied_server(catalog, plain):
    credentials = {"ana": "token", "bo": None, "cy": {}}
    async with McpServers(catalog, {"s": plain()}, credentials=lambda c, _: credentials[c.id]):
        assert "variables" in (await Session(catalog, caller=Caller("ana")).call("s__pid")).text
        assert (await Session(catalog, caller=Caller("bo")).call("s_call")).error == "denied"
        denied = Session(catalog, caller=Caller("cy"), use=[Permissions(deny=["s_*"])])
        assert (await denied.call("s__pid")).is_error
    assert not plain.pids()


@pytest.mark.parametrize(
    "wrong", [{"credentials": "token"}, {"max_connections": 0}, {"oauth": True}, {"on_question": 1}]
)
def test_a_wrong_option_is_named(catalog, wrong):
    with pytest.raises(DefinitionError, match=next(iter(wrong))):
        McpServers(catalog, {}, **wrong)
