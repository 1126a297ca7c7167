import json

import anyio
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from agentkit import Session, ToolCall, ToolContext, build_tool
from agentkit.adapters.otel import Telemetry

pytestmark = pytest.mark.anyio


@build_tool(read_only=True, concurrency_safe=True)
def greet(name: str) -> str:
    """Greet someone."""
    if name.startswith("!"):
        raise ValueError(name)
    return f"Hello, {name}."


@pytest.fixture
def exporter():
    return InMemorySpanExporter()


@pytest.fixture
def provider(exporter):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider


async def test_a_span_follows_the_conventions(provider, exporter):
    await Session([greet], use=[Telemetry(provider)], id="s").call("greet", {"name": "a"}, id="1")
    (span,) = exporter.get_finished_spans()
    assert (span.name, span.kind) == ("execute_tool greet", SpanKind.INTERNAL)
    assert span.status.status_code is StatusCode.UNSET
    assert dict(span.attributes) == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "greet",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.description": "Greet someone.",
        "gen_ai.tool.call.id": "1",
        "gen_ai.conversation.id": "s",
    }


@pytest.mark.parametrize(
    ("name", "arguments", "error"),
    [
        ("greet", {"name": "secret"}, None),
        ("greet", {"name": "!secret"}, "failed"),
        ("greet", {"name": ["secret"]}, "invalid_arguments"),
        ("greet", '{"name": secret', "invalid_arguments"),
        ("gret", {"name": "secret"}, "unknown_tool"),
    ],
)
async def test_arguments_are_nowhere_unless_asked(provider, exporter, name, arguments, error):
    await Session([greet], use=[Telemetry(provider)]).call(name, arguments)
    (span,) = exporter.get_finished_spans()
    assert "secret" not in span.to_json()
    assert span.attributes.get("error.type") == error
    assert span.status.is_ok == (error is None)
    assert span.name == ("execute_tool greet" if name == "greet" else "execute_tool")


async def test_arguments_and_results_are_recorded_when_asked(provider, exporter):
    session = Session(
        [greet], use=[Telemetry(provider, record_arguments=True, record_results=True)]
    )
    for name in ("東京", "!a", "x" * 100_000, "!" * 100_000):
        await session.call("greet", {"name": name})
    good, bad, long, long_error = exporter.get_finished_spans()
    assert json.loads(good.attributes["gen_ai.tool.call.arguments"]) == {"name": "東京"}
    assert good.attributes["gen_ai.tool.call.result"] == "Hello, 東京."
    assert (bad.status.description, bad.events[0].name) == ("ValueError: !a", "exception")
    assert len(long.attributes["gen_ai.tool.call.result"]) == 30_000
    assert max(map(len, long_error.events[0].attributes.values())) == 30_000


async def test_spans_nest_as_calls_do(provider, exporter):
    @build_tool
    async def outer(context: ToolContext) -> str:
        await context.session.child().run([ToolCall("greet", {"name": name}) for name in "ab"])
        return "Done."

    with provider.get_tracer("host").start_as_current_span("turn"):
        await Session([greet, outer], use=[Telemetry(provider)]).call("outer")
    a, b, middle, turn = exporter.get_finished_spans()
    assert a.parent.span_id == b.parent.span_id == middle.context.span_id
    assert middle.parent.span_id == turn.context.span_id


async def test_a_pause_is_no_error(provider, exporter):
    session = Session([greet.replace(read_only=False, destructive=True)], use=[Telemetry(provider)])
    await session.call("greet", {"name": "a"})
    await session.resume({session.pending()[0].id: False})
    paused, rejected = exporter.get_finished_spans()
    assert (paused.status.is_ok, paused.attributes["agentkit.needs_approval"]) == (True, True)
    assert rejected.attributes["error.type"] == "denied"


async def test_a_cancelled_call_ends_its_span(provider, exporter):
    @build_tool(interrupt="cancel")
    async def wait() -> None:
        scope.cancel()
        await anyio.sleep_forever()

    with anyio.CancelScope() as scope:
        await Session([wait], use=[Telemetry(provider)]).call("wait")
    (span,) = exporter.get_finished_spans()
    assert span.attributes["error.type"].startswith("Cancelled")
