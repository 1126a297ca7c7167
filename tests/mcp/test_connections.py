"""When a server starts and ends, and what becomes of calls meanwhile."""

import asyncio
import os
import signal
import sys

import anyio
import pytest

from agentkit.mcp import McpError, McpServers

pytestmark = pytest.mark.anyio
SECRET = {"API_TOKEN": "hunter2-sesame"}


async def test_a_server_starts_at_the_first_call_and_ends_with_the_block(
    catalog, session, plain, alive
):
    async with McpServers(catalog, {"s": plain.knowing("echo")}) as servers:
        assert "s__echo" in catalog
        assert not plain.pids()
        assert (await session.call("s__echo", {"text": "hi"})).text == "hi"
        assert servers.status()["s"].connected
    assert not alive(*plain.pids())
    assert plain.count("end") == 1  # it was left to end by itself
    assert not servers.status()["s"].connected


async def test_a_call_outside_the_block_says_what_to_do(catalog, session, plain):
    servers = McpServers(catalog, {"s": plain.knowing("pid")})
    assert "async with" in (await session.call("s__pid")).text
    for _ in range(2):
        async with servers:
            assert not (await session.call("s__pid")).is_error
            with pytest.raises(McpError, match="already"):
                await servers.__aenter__()


async def test_an_error_in_the_block_comes_out_unwrapped(catalog, session, plain, alive):
    async def fail():
        async with McpServers(catalog, {"s": plain.knowing("pid")}):
            await session.call("s__pid")
            raise KeyError

    with pytest.raises(KeyError):
        await fail()
    assert not alive(*plain.pids())


async def test_servers_close_in_any_order(catalog, session, plain, alive):
    first = await McpServers(catalog, {"a": plain.knowing("pid")}).__aenter__()
    second = await McpServers(catalog, {n: plain.knowing("pid") for n in "bc"}).__aenter__()
    a, b, c = [int((await session.call(f"{name}__pid")).text) for name in "abc"]
    await first.__aexit__(None, None, None)
    await second.disconnect("b")
    assert [alive(a), alive(b), alive(c)] == [False, False, True]
    assert (await session.call("c__pid")).text == str(c)
    await second.__aexit__(None, None, None)
    assert not alive(c)


async def test_a_failed_connect_shows_stderr_and_is_tried_again(catalog, session, plain):
    entry = plain.knowing("pid", quirk="fail", env=SECRET, args=["--api-key", "k3y-of-args"])
    async with McpServers(catalog, {"s": entry}) as servers:
        result = await session.call("s__pid")
        assert result.error == "failed"
        assert "cannot log in with [hidden] ['--api-key', '[hidden]']" in result.text
        assert "code 1" in result.text
        assert "cannot log in" in servers.status()["s"].error
        assert len(plain.pids()) == 1
        (plain.folder / "log.mended").touch()
        assert not (await session.call("s__pid")).is_error
        assert servers.status()["s"].error is None


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"command": "no-such-program"}, "not found"),
        ({"command": "npx -y no-such-program"}, 'in "args"'),
        ({"command": sys.executable, "cwd": "/no/such/folder"}, "/no/such/folder"),
        ({"command": sys.executable, "env": {"A": "${NOT_SET_ANYWHERE}"}}, "NOT_SET_ANYWHERE"),
    ],
)
async def test_a_server_that_cannot_start_fails_alone(catalog, session, plain, entry, words):
    async with McpServers(catalog, {"bad": entry, "good": plain.knowing("pid")}):
        assert words in (await session.call("bad_call")).text
        assert not (await session.call("good__pid")).is_error


async def test_a_hanging_connect_times_out(catalog, session, plain, alive):
    entry = plain.knowing("pid", quirk="mute", connect_timeout=0.5)
    async with McpServers(catalog, {"s": entry}):
        assert "connect_timeout" in (await session.call("s__pid")).text
        assert not any(map(alive, plain.pids()))


async def test_a_hanging_call_times_out_and_is_cancelled(catalog, session, plain, until):
    async with McpServers(catalog, {"s": plain.knowing("hang", timeout=0.2)}):
        assert (await session.call("s__hang")).error == "timeout"
        await until(lambda: plain.count("notifications/cancelled"))


async def test_an_interrupt_reaches_the_server(catalog, session, plain, until):
    async def interrupt():
        await until(lambda: plain.count("tools/call hang"))
        session.interrupt()

    async with (
        McpServers(catalog, {"s": plain.knowing("hang")}),
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(interrupt)
        assert (await session.call("s__hang")).error == "interrupted"
        await until(lambda: plain.count("notifications/cancelled"))
        assert (await session.call("s__pid")).text == str(*plain.pids())


@pytest.mark.parametrize("quirk", ["", "launcher"])
async def test_a_call_cut_by_a_crash_is_not_sent_again(catalog, session, plain, quirk):
    async with McpServers(catalog, {"s": plain.knowing("die", quirk=quirk, env=SECRET)}):
        result = await session.call("s__die")
        assert result.error == "failed"
        assert "outcome unknown" in result.text
        assert "out of luck with [hidden]" in result.text
        assert not (await session.call("s__pid")).is_error
    assert plain.count("tools/call die") == 1


@pytest.mark.parametrize("text", ["Connection closed", "SSE stream ended without a response"])
async def test_a_servers_own_error_is_not_taken_for_its_end(catalog, session, plain, text):
    async with McpServers(catalog, {"s": plain.knowing("refuse")}):
        result = await session.call("s__refuse", {"error": {"code": -32000, "message": text}})
        assert f"answered refuse with an error: {text}" in result.text
        assert (await session.call("s__pid")).text == str(plain.pids()[0])


@pytest.mark.skipif(sys.platform != "linux", reason="needs a pipe that tells what is unread")
async def test_a_call_that_a_dying_server_never_read_goes_to_the_next(catalog, session, plain):
    async def kill():
        await anyio.wait_all_tasks_blocked()
        os.kill(pid, signal.SIGKILL)

    async with McpServers(catalog, {"s": plain.knowing("pid")}), anyio.create_task_group() as tasks:
        pid = int((await session.call("s__pid")).text)
        os.kill(pid, signal.SIGSTOP)
        os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOWAIT)
        tasks.start_soon(kill)
        assert (await session.call("s__append", {"text": "once"})).text == "once"
    assert plain.count("tools/call append") == 1


async def test_an_idle_server_closes_but_a_busy_one_does_not(catalog, session, plain, until, alive):
    async with McpServers(catalog, {"s": plain.knowing("hang", idle_timeout=0.05, timeout=0.5)}):
        assert (await session.call("s__hang")).error == "timeout"
        await until(lambda: not alive(*plain.pids()))
        assert not (await session.call("s__pid")).is_error


async def test_a_launchers_children_do_not_survive(catalog, session, plain, until, alive):
    async with McpServers(catalog, {"s": plain.knowing("pid", quirk="launcher")}):
        await session.call("s__pid")
        assert alive(*plain.pids("helper"))
    await until(lambda: not alive(*plain.pids("helper")))


async def test_cancelling_the_host_ends_a_server_that_is_connecting(
    catalog, session, plain, until, alive
):
    async def host():
        async with McpServers(catalog, {"s": plain.knowing("pid", quirk="mute")}):
            await session.call("s__pid")

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(host)
        await until(plain.pids)
        tasks.cancel_scope.cancel()
    assert not alive(*plain.pids())


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_asyncios_own_cancellation_leaves_no_child(catalog, session, plain, until, alive):
    async def host():
        async with McpServers(catalog, {"s": plain.knowing("hang", quirk="launcher")}):
            await session.call("s__hang")

    task = asyncio.create_task(host())
    await until(lambda: plain.count("tools/call hang"))
    await until(lambda: not task.cancel())
    assert task.cancelled()
    assert not alive(*plain.pids())


async def test_a_cancelled_first_caller_leaves_the_connection_to_others(
    catalog, session, plain, until
):
    async with McpServers(catalog, {"s": plain.knowing("pid")}):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(session.call, "s__pid")
            await until(plain.pids)
            tasks.cancel_scope.cancel()
        assert (await session.call("s__pid")).text == str(*plain.pids())


@pytest.mark.parametrize("quirk", ["strict", "banner", "unlisted"])
async def test_a_rough_server_can_still_be_called(catalog, session, plain, quirk):
    async with McpServers(catalog, {"s": plain.knowing("echo", quirk=quirk)}):
        assert (await session.call("s__echo", {"text": "hi"})).text == "hi"


async def test_messages_larger_than_a_pipe_pass(catalog, session, plain):
    text = "é" * 1_000_000
    async with McpServers(catalog, {"s": plain.knowing("echo")}):
        assert (await session.call("s__echo", {"text": text})).value == text


def test_a_synchronous_host_can_call(catalog, session, plain, alive):
    with session.blocking(McpServers(catalog, {"s": plain.knowing("echo")})) as blocking:
        assert blocking.call("s__echo", {"text": "hi"}).text == "hi"
    assert not alive(*plain.pids())
