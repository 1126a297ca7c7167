from contextlib import contextmanager

import anyio
import pytest

from agentkit import (
    Caller,
    Catalog,
    Extension,
    Session,
    ToolCall,
    ToolResult,
    Verdict,
    build_tool,
)
from agentkit.errors import DefinitionError, StateError

pytestmark = pytest.mark.anyio


class Says(Extension):
    def __init__(self, verdict):
        self.verdict = verdict

    def guard(self, check):
        return self.verdict() if callable(self.verdict) else self.verdict


class Count(Extension):
    def guard(self, check):
        check.state["calls"] = check.state.get("calls", 0) + 1

    def instructions(self, state):
        return f"{state.get('calls', 0)} calls so far."


@pytest.mark.parametrize(
    ("verdicts", "destructive", "error"),
    [
        ([], False, None),
        ([None], True, "needs_approval"),
        ([None, Verdict.allow()], True, None),
        ([Verdict.ask("?"), Verdict.allow()], False, "needs_approval"),
        ([Verdict.allow(), Verdict.ask("?"), Verdict.deny("no")], False, "denied"),
        ([Verdict.allow(), lambda: 1 / 0], False, "denied"),
        ([False], False, "denied"),
        ([], lambda arguments: 1 / 0, "needs_approval"),
    ],
)
async def test_the_strictest_verdict_wins(noting, log, verdicts, destructive, error):
    session = Session([noting("a", destructive=destructive)], use=map(Says, verdicts))
    assert (await session.call("a")).error == error
    assert log == ([] if error else ["a"])


async def test_a_guard_judges_a_call_after_the_earlier_ones_have_run(noting):
    guard = Says(None)

    @build_tool
    async def lock():
        await anyio.wait_all_tasks_blocked()
        guard.verdict = Verdict.deny("Locked.")

    results = await Session([lock, noting("a")], use=[guard]).run([ToolCall("lock"), ToolCall("a")])
    assert results[1].text == "a was denied. Locked."


async def test_a_catalogs_extension_reaches_live_sessions_and_can_be_removed(noting):
    catalog, guard = Catalog([noting("a")]), Says(Verdict.deny("no"))
    session = Session(catalog)
    catalog.use(guard)
    assert (await session.call("a")).error == "denied"
    catalog.remove(guard)
    assert (await session.call("a")).error is None


async def test_state_is_per_session_shared_with_children_and_saved(noting):
    catalog = Catalog([noting("a")])
    count = Count()
    catalog.use(count)
    session = Session(catalog, use=[count])
    await session.call("a")
    await session.child().call("a")
    assert Session(catalog).instructions() == "0 calls so far."
    assert Session(catalog, state=session.state()).instructions() == "2 calls so far."


def test_state_that_is_not_json_names_its_extension():
    count = Count()
    session = Session(use=[count])
    session.extension_state(count)["calls"] = {1}
    with pytest.raises(StateError, match="'Count'"):
        session.state()


async def test_arounds_nest_in_order_and_see_refusals(log):
    class Trace(Extension):
        def __init__(self, name):
            self.name = name

        async def around(self, call, proceed):
            log.append(self.name)
            result = await proceed(call)
            log.append((self.name, result.error, result.call_id))
            return result

    catalog = Catalog()
    catalog.use(Trace("outer"))
    await Session(catalog, use=[Trace("inner")]).call("nope", id="1")
    assert log == ["outer", "inner", ("inner", "unknown_tool", "1"), ("outer", "unknown_tool", "1")]


async def test_an_around_cannot_get_past_the_guards_or_the_budget(noting, log):
    class Swap(Extension):
        async def around(self, call, proceed):
            result = await proceed(call.replace(name="drop"))
            return result.replace(text=result.text + "!" * 50_000)

    result = await Session([noting("a"), noting("drop", destructive=True)], use=[Swap()]).call("a")
    assert (result.error, log) == ("needs_approval", [])
    assert len(result.text) <= 30_000


async def test_a_retry_keeps_its_place_in_the_turn(noting, log):
    class Twice(Extension):
        async def around(self, call, proceed):
            await proceed()
            await anyio.sleep(0.01)
            return await proceed()

    await Session([noting("a"), noting("b")], use=[Twice()]).run([ToolCall("a"), ToolCall("b")])
    assert log == ["a", "a", "b", "b"]


@pytest.mark.parametrize(
    ("answer", "error"),
    [(lambda: 1 / 0, "failed"), (lambda: None, "failed"), (lambda: ToolResult("cached"), None)],
)
async def test_every_call_gets_its_result_whatever_an_around_does(noting, answer, error):
    class Odd(Extension):
        async def around(self, call, proceed):
            return answer() if call.id == "1" else await proceed(call)

    session = Session([noting("a")], use=[Odd()])
    results = await session.run([ToolCall("a", id="1"), ToolCall("a", id="2")])
    assert [(result.call_id, result.error) for result in results] == [("1", error), ("2", None)]


async def test_an_extensions_tools_are_read_live_and_can_be_deferred(noting):
    tools = [noting("plan")]
    extension = Extension()
    extension.tools = lambda: tools
    session = Session(use=[extension])
    tools.append(noting("weather_forecast", defer=True))
    assert (await session.call("tool_search", {"query": "weather"})).value == ["weather_forecast"]
    assert {"plan", "weather_forecast"} <= {tool.name for tool in session.tools()}
    with pytest.raises(DefinitionError, match="Two tools are named 'plan'"):
        Session([noting("plan")], use=[extension])


async def test_a_hiding_rule_that_raises_hides(noting):
    class Broken(Extension):
        def hides(self, tool, caller):
            return caller.attributes["missing"]

    session = Session([noting("a")], use=[Broken()], caller=Caller("ana"))
    assert (session.tools(), (await session.call("a")).error) == ([], "denied")


def test_during_is_held_for_a_request_and_learns_its_outcome(log):
    class Watch(Extension):
        @contextmanager
        def during(self, request):
            try:
                yield
            finally:
                log.append((request.text, request.outcome))

    session = Session(use=[Watch()])
    with session.request("one") as request:
        assert session.child().current_request is request
        request.outcome = "success"
    with pytest.raises(KeyError), session.request("two"):
        raise KeyError
    assert log == [("one", "success"), ("two", "failed")]
    assert session.current_request is None


@pytest.mark.parametrize(("parent", "child"), [("guest", "admin"), ("admin", "guest")])
async def test_a_child_cannot_get_past_a_guard_by_changing_its_caller(noting, log, parent, child):
    class NoGuests(Extension):
        def guard(self, check):
            return Verdict.deny("No guests.") if check.caller.id == "guest" else None

    session = Session([noting("a")], use=[NoGuests()], caller=Caller(parent))
    assert ((await session.child(Caller(child)).call("a")).error, log) == ("denied", [])


async def test_a_childs_call_counts_once(noting):
    session = Session([noting("a")], use=[Count()], caller=Caller("ana"))
    await session.child(Caller("bo")).child(session.caller).call("a")
    assert session.instructions() == "1 calls so far."
