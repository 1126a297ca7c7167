"""Slips in a tool's name, lists that are kept between steps, and the bound on threads."""

import threading

import anyio
import pytest

from agentkit import Catalog, Extension, Permissions, Session, ToolCall, ToolContext, build_tool
from agentkit._util import threads
from agentkit.testing import CallRecorder

pytestmark = pytest.mark.anyio


def named(*names, **options):
    async def run() -> None:
        pass

    tool = build_tool(run, **{"read_only": True} | options)
    return [tool.replace(name=name) for name in names]


@pytest.mark.parametrize(
    "typed",
    ["functions.read_file", "Read_File", "readFile", "read-file", " read_file\n", "read_file()"],
)
async def test_a_name_with_one_reading_runs_under_its_real_name(typed):
    seen = CallRecorder()
    session = Session(named("read_file", "write_file"), use=[Permissions(ask="read_file"), seen])
    assert (await session.call(typed)).error == "needs_approval"
    (request,) = session.pending()
    assert request.call.name == seen.calls[0].name == "read_file"
    assert (await session.resume({request.id: True}))[0].error is None


@pytest.mark.parametrize(
    ("typed", "error"),
    [("BASH", "unknown_tool"), ("Bash", "denied"), ("functions.Bash", "unknown_tool")],
)
async def test_a_hidden_tools_name_is_never_redirected(typed, error):
    session = Session(named("bash", "Bash"), only=["bash"])
    assert (await session.call(typed)).error == error


@pytest.mark.parametrize("typed", ["READFILE", "read_fil", "file", "", "functions."])
async def test_a_name_with_two_readings_or_none_does_not_run(typed):
    assert (await Session(named("read_file", "readFile")).call(typed)).error == "unknown_tool"


async def test_a_call_that_was_cut_off_does_not_run():
    (result,) = await Session(named("write")).run([ToolCall("write", cut_off=True)])
    assert result.error == "invalid_arguments"
    assert "cut off" in result.text


async def test_a_typo_among_many_tools_gets_the_nearest_visible_name():
    tools = named(*(f"server{n}__list_items" for n in range(500)), "get_forecast", "set_forecast")
    session = Session(tools, use=[Permissions(deny="set_*")])
    text = (await session.call("get_forcast")).text
    assert "Did you mean get_forecast?" in text


def test_a_pattern_of_only_that_matches_nothing_is_warned_of_once(caplog):
    session = Session(named("bash", tags=["shell"]), only=["Bash", "shell", "b*"])
    session.tools()
    session.child().tools()
    (message,) = caplog.messages
    assert "only='Bash' matches no tool or tag. Did you mean 'bash'?" in message


def test_kept_lists_follow_the_catalog_and_every_change_of_what_is_hidden():
    class Hides(Permissions):
        hidden = ()

        def hides(self, tool, caller):
            return tool.name in self.hidden

    catalog, hides = Catalog(named("one", "two", defer=True)), Hides()
    session = Session(catalog, use=[hides])
    assert "one, two." in session.instructions()
    catalog.add(*named("three", defer=True))
    assert "one, two, three." in session.instructions()
    hides.hidden = ("one", "two", "three")
    assert (session.instructions(), session.deferred()) == ("", [])
    assert [tool.name for tool in session.tools()] == ["read_result"]


def test_an_extension_with_a_revision_is_not_asked_about_every_tool_at_each_step():
    asked = []

    class Hides(Extension):
        hides_revision = 1

        def hides(self, tool, caller):
            asked.append(tool.name)
            return self.hides_revision == 2

    session = Session(named(*map(str, range(100)), defer=True), use=[hides := Hides()])
    session.instructions()
    asked.clear()
    assert (len(session.tools()), "100 more tools" in session.instructions()) == (2, True)
    assert len(asked) < 10
    hides.hides_revision = 2
    assert session.instructions() == ""


async def test_threads_are_bounded_and_nested_calls_still_finish(monkeypatch):
    monkeypatch.setattr(threads, "MAX_THREADS", 3)
    lock, running, most, texts = threading.Lock(), [], [], []
    together = threading.Barrier(3)

    @build_tool(timeout=60)
    def outer(context: ToolContext) -> str:
        with lock:
            running.append(1)
            most.append(len(running))
        together.wait(30)
        with context.session.blocking() as session:
            text = session.call("inner").text
        running.pop()
        return text

    async def call():
        texts.append((await Session(catalog).call("outer")).text)

    catalog = Catalog([outer, build_tool(lambda: "done", name="inner")])
    async with anyio.create_task_group() as group:
        for _ in range(12):
            group.start_soon(call)
    assert (texts, max(most)) == (["done"] * 12, 3)


def test_a_hides_that_is_set_on_an_instance_is_asked_each_time():
    def look() -> str:
        """Look."""

    extension, hidden = Extension(), set()
    session = Session([build_tool(look)], use=[extension])
    assert "look" in [tool.name for tool in session.tools()]
    extension.hides = lambda tool, caller: tool.name in hidden
    for is_hidden in (False, True):
        hidden |= {"look"} if is_hidden else set()
        assert ("look" in [tool.name for tool in session.tools()]) is not is_hidden
