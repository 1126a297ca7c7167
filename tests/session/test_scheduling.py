import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack

import anyio
import pytest

from agentkit import Catalog, Extension, Session, ToolCall, ToolContext, ToolResult, build_tool

pytestmark = pytest.mark.anyio


def calls(*names):
    return [ToolCall(name, id=str(index)) for index, name in enumerate(names)]


async def test_safe_calls_overlap_up_to_the_limit(gate, log, start):
    gates = [gate(name, concurrency_safe=True) for name in "abc"]
    session = Session([each.tool for each in gates], max_concurrency=2)
    async with anyio.create_task_group() as group:
        box = start(group, session.run, calls(*"abc"))
        await anyio.wait_all_tasks_blocked()
        assert sorted(log) == ["a starts", "b starts"]
        gates[1].release.set()
        await gates[2].entered.wait()
        for each in gates:
            each.release.set()
    assert [(result.call_id, result.text) for result in box[0]] == list(
        zip("012", "abc", strict=True)
    )


async def test_an_unsafe_call_waits_for_those_before_and_holds_up_those_after(
    gate, noting, log, start
):
    read = gate("read", concurrency_safe=True)
    session = Session([read.tool, noting("write"), noting("look", concurrency_safe=True)])
    async with anyio.create_task_group() as group:
        start(group, session.run, calls("read", "write", "look"))
        await anyio.wait_all_tasks_blocked()
        read.release.set()
    assert log == ["read starts", "read ends", "write", "look"]


async def test_two_edits_of_one_file_run_in_order_and_both_survive(tmp_path):
    file = tmp_path / "notes"
    file.write_text("")

    @build_tool
    async def append(text: str):
        old = file.read_text()
        await anyio.sleep(0.01)
        file.write_text(old + text)

    await Session([append]).run([ToolCall("append", {"text": text}) for text in "abc"])
    assert file.read_text() == "abc"


async def test_parallel_calls_run_in_order_of_arrival_even_if_an_extension_delays_one(noting, log):
    class Slow(Extension):
        async def around(self, call, proceed):
            if call.name == "first":
                await anyio.sleep(0.05)
            return await proceed(call)

    session = Session([noting("first"), noting("second")], use=[Slow()])
    async with anyio.create_task_group() as group:
        group.start_soon(session.call, "first")
        await anyio.wait_all_tasks_blocked()
        group.start_soon(session.call, "second")
    assert log == ["first", "second"]


async def test_a_safety_predicate_that_raises_means_alone(gate, noting, log, start):
    unsure = gate("unsure", concurrency_safe=lambda arguments: arguments["missing"])
    session = Session([unsure.tool, noting("look", concurrency_safe=True)])
    async with anyio.create_task_group() as group:
        start(group, session.run, calls("unsure", "look"))
        await anyio.wait_all_tasks_blocked()
        unsure.release.set()
    assert log == ["unsure starts", "unsure ends", "look"]


async def test_sync_functions_run_off_the_loop_and_overlap_past_the_default_thread_limit():
    barrier = threading.Barrier(50, timeout=60)
    meet = build_tool(lambda: barrier.wait(), name="meet", concurrency_safe=True)
    results = await Session([meet], max_concurrency=50).run(calls(*["meet"] * 50))
    assert sorted(result.value for result in results) == list(range(50))


async def test_a_tool_removed_while_its_call_waits_does_not_run(noting, log):
    @build_tool
    async def unplug():
        await anyio.wait_all_tasks_blocked()
        catalog.remove("write")

    catalog = Catalog([unplug, noting("write")])
    results = await Session(catalog).run(calls("unplug", "write"))
    assert results[1].error == "unknown_tool"
    assert log == []


async def test_an_unsafe_tool_can_call_unsafe_tools(noting, log):
    @build_tool
    async def both(context: ToolContext):
        return [result.text for result in await context.session.run(calls("a", "b"))]

    results = await Session([both, noting("a"), noting("b"), noting("c")]).run(calls("both", "c"))
    assert results[0].value == ["a done", "b done"]
    assert log == ["a", "b", "c"]


async def test_an_unsafe_call_inside_a_safe_one_is_denied(noting, log):
    @build_tool(concurrency_safe=True)
    async def outer(context: ToolContext):
        return [result.error for result in await context.session.run(calls("write", "look"))]

    session = Session([outer, noting("write"), noting("look", concurrency_safe=True)])
    assert (await session.call("outer")).value == ["denied", None]
    assert log == ["look"]


async def test_nested_calls_do_not_compete_with_their_parents_for_the_limit(noting):
    @build_tool(concurrency_safe=True)
    async def outer(context: ToolContext):
        return await context.session.call("look")

    session = Session([outer, noting("look", concurrency_safe=True)], max_concurrency=1)
    assert [result.text for result in await session.run(calls("outer", "outer"))] == [
        "look done"
    ] * 2


async def test_endless_recursion_is_refused():
    @build_tool(interrupt="cancel")
    async def again(context: ToolContext):
        return await context.session.call("again")

    assert "nested more than 32 deep" in (await Session([again]).call("again")).text


async def test_a_sync_tool_makes_nested_calls_on_the_same_loop():
    @build_tool
    async def thread():
        return threading.get_ident()

    @build_tool
    def outer(context: ToolContext):
        with context.session.child().blocking() as child:
            return child.call("thread").value

    assert (await Session([thread, outer]).call("outer")).value == threading.get_ident()


async def test_an_extension_can_call_tools_before_and_after_it_proceeds(noting, log):
    class Hooks(Extension):
        async def around(self, call, proceed):
            if call.name != "edit":
                return await proceed(call)
            await proceed.session.call("backup")
            result = await proceed(call)
            await proceed.session.call("lint")
            return result

    session = Session([noting(name) for name in ("edit", "backup", "lint", "x")], use=[Hooks()])
    await session.run(calls("x", "edit", "x"))
    assert log == ["x", "backup", "edit", "lint", "x"]


async def test_a_child_shares_its_parents_line(gate, noting, log, start):
    slow = gate("slow")
    session = Session([slow.tool, noting("write")])
    async with anyio.create_task_group() as group:
        start(group, session.call, "slow")
        await slow.entered.wait()
        start(group, session.child().call, "write")
        await anyio.wait_all_tasks_blocked()
        slow.release.set()
    assert log == ["slow starts", "slow ends", "write"]


async def test_separate_sessions_do_not_wait_for_each_other(gate, noting, start):
    slow = gate("slow")
    catalog = Catalog([slow.tool, noting("write")])
    async with anyio.create_task_group() as group:
        start(group, Session(catalog).call, "slow")
        await slow.entered.wait()
        assert (await Session(catalog).call("write")).text == "write done"
        slow.release.set()


@pytest.mark.parametrize("contexts", [(), (AsyncExitStack(),)], ids=["same loop", "own loop"])
async def test_a_sync_tool_can_share_its_blocking_session_with_a_pool(noting, contexts):
    @build_tool(timeout=20)
    def fan_out(context: ToolContext):
        with context.session.blocking(*contexts) as session, ThreadPoolExecutor(2) as pool:
            return [result.text for result in pool.map(session.call, "ab")]

    result = await Session([fan_out, noting("a"), noting("b")]).call("fan_out")
    assert result.value == ["a done", "b done"]


async def test_a_call_that_an_extension_stops_waiting_for_keeps_its_turn(gate, noting, log, start):
    slow = gate("slow")

    class Impatient(Extension):
        async def around(self, call, proceed):
            if call.name != "slow":
                return await proceed(call)
            group.start_soon(proceed)
            await slow.entered.wait()
            return ToolResult("Still running.")

    session = Session([slow.tool, noting("next")], use=[Impatient()])
    async with anyio.create_task_group() as group:
        assert (await session.call("slow")).text == "Still running."
        start(group, session.call, "next")
        await anyio.wait_all_tasks_blocked()
        slow.release.set()
    assert log == ["slow starts", "slow ends", "next"]
