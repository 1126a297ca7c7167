import anyio
import pytest

from agentkit import Catalog, Decision, Extension, Session, ToolContext, ToolError, build_tool
from agentkit.errors import DefinitionError
from agentkit.testing import CallRecorder, ScriptedApprover, fake_tools

pytestmark = pytest.mark.anyio

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


@pytest.mark.parametrize(
    "definitions",
    [
        [{"name": "weather", "description": "Sky.", "inputSchema": SCHEMA}],
        {"tools": [{"name": "weather", "description": "Sky.", "inputSchema": SCHEMA}]},
        [{"name": "weather", "description": "Sky.", "input_schema": SCHEMA}],
        [{"type": "function", "name": "weather", "description": "Sky.", "parameters": SCHEMA}],
        [{"function": {"name": "weather", "description": "Sky.", "parameters": SCHEMA}}],
        Catalog(
            [
                build_tool(
                    lambda city: 1 / 0, name="weather", description="Sky.", input_schema=SCHEMA
                )
            ]
        ),
    ],
)
async def test_a_fake_validates_as_its_definition_does(definitions):
    (tool,) = fake_tools(definitions, defer=True)
    assert (tool.description, tool.input_schema, tool.defer) == ("Sky.", SCHEMA, True)
    session = Session([tool])
    assert (await session.call("weather")).error == "invalid_arguments"
    assert (await session.call("weather", {"city": "Oslo"})).text == "weather was called."


async def test_a_fake_of_a_real_tool_keeps_its_flags_and_never_runs_it():
    @build_tool(destructive=lambda arguments: arguments["name"] == "all")
    def wipe(name: str, context: ToolContext):
        raise AssertionError

    session = Session(fake_tools([wipe], {"wipe": lambda name: f"wiped {name}"}))
    assert (await session.call("wipe", {"name": "one"})).text == "wiped one"
    assert (await session.call("wipe", {"name": "one", "x": 1})).error == "invalid_arguments"
    assert (await session.call("wipe", {"name": "all"})).error == "needs_approval"


async def test_answers_are_values_exceptions_and_functions_in_turn():
    async def later(city):
        return city

    script = iter([{"c": 3}, ToolError("Busy."), TimeoutError, lambda city: city * 2, later])
    session = Session(fake_tools([{"name": "w", "inputSchema": SCHEMA}], {"w": script}))
    texts = [(await session.call("w", {"city": "a"})).text for _ in range(6)]
    assert texts[:5] == ['{"c":3}', "Busy.", "TimeoutError", "aa", "a"]
    assert "no answer left" in texts[5]


def test_mistakes_in_a_script_are_named():
    with pytest.raises(DefinitionError, match="Did you mean 'weather'"):
        fake_tools([{"name": "weather"}], {"wether": 1})
    with pytest.raises(DefinitionError, match="neither a tool nor a definition"):
        fake_tools(["weather"])
    with pytest.raises(DefinitionError, match="not a decision"):
        ScriptedApprover("yes")


def test_real_annotations_become_flags(dataset):
    rows = dataset("github/tools")
    tools = fake_tools(rows)
    assert [tool.read_only for tool in tools] == [
        row["annotations"].get("readOnlyHint", False) for row in rows
    ]
    assert {tool.name: tool for tool in tools}["delete_file"].destructive


async def test_an_approver_follows_its_script_and_then_denies():
    approver = ScriptedApprover(True, Decision(False, "Not that."))
    session = Session(fake_tools([{"name": "wipe"}], destructive=True), approve=approver)
    assert not (await session.call("wipe", {"n": 1})).is_error
    with pytest.raises(AssertionError, match="Expected 2 requests for approval, but got 1"):
        approver.assert_done()
    assert "Not that." in (await session.call("wipe", {"n": 2})).text
    approver.assert_done()
    assert (await session.call("wipe", {"n": 3})).error == "denied"
    with pytest.raises(AssertionError, match=r"wipe \{'n': 3}"):
        approver.assert_done()


@pytest.fixture
async def recorder():
    recorder = CallRecorder()
    tools = fake_tools([{"name": "read"}, {"name": "write"}], {"write": OSError("full")})
    session = Session(tools + fake_tools([{"name": "wipe"}], destructive=True), use=[recorder])
    await session.call("read", '{"path": "a", "limit": 1}')
    await session.call("write", {"path": "b"})
    await session.call("read", "{broken")
    await session.call("wipe")
    return recorder


async def test_assertions_that_hold_pass(recorder):
    recorder.assert_called("read", {"path": "a"}, times=1)
    recorder.assert_called("write")
    recorder.assert_called("wipe", error="needs_approval")
    recorder.assert_not_called("wipe")
    recorder.assert_not_called("read", {"path": "b"})
    recorder.assert_order("read", "write")
    recorder.clear()
    with pytest.raises(AssertionError, match="Nothing was called"):
        recorder.assert_called("read")


@pytest.mark.parametrize(
    "check",
    [
        lambda r: r.assert_called("wipe"),
        lambda r: r.assert_called("read", {"path": "b"}),
        lambda r: r.assert_called("read", {"other": None}),
        lambda r: r.assert_called("read", times=2),
        lambda r: r.assert_called("read", error="denied"),
        lambda r: r.assert_not_called("write"),
        lambda r: r.assert_order("write", "read"),
    ],
)
async def test_an_assertion_that_fails_shows_the_calls(recorder, check):
    with pytest.raises(AssertionError) as caught:
        check(recorder)
    lines = str(caught.value).splitlines()
    assert lines[1] == "  1. read(path='a', limit=1) -> 'read was called.'"
    assert lines[2] == "  2. write(path='b') -> failed: 'OSError: full'"
    assert lines[3].startswith("  3. read('{broken') -> invalid_arguments")


async def test_nested_cancelled_and_crashed_calls_are_recorded_in_the_order_of_their_start():
    @build_tool(interrupt="cancel")
    async def outer(context: ToolContext):
        await context.session.call("inner")
        scope.cancel()
        await anyio.sleep_forever()

    class Crash(Extension):
        async def around(self, call, proceed):
            return await proceed(call) if call.name == "outer" else 1 / 0

    recorder = CallRecorder()
    with anyio.CancelScope() as scope:
        await Session([outer], use=[recorder, Crash()]).call("outer")
    ends = [(call.name, call.result.error) for call in recorder.calls]
    assert ends == [("outer", "interrupted"), ("inner", "failed")]
