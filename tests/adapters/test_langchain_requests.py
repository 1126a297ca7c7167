"""What the real `ChatOpenAI` sends and runs under the middleware. Only its HTTP is scripted."""

import asyncio
import itertools
import json

import httpx2
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    ProviderToolSearchMiddleware,
    ToolSearchMiddleware,
)
from langchain.agents.structured_output import ProviderStrategy
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI, custom_tool
from pydantic import BaseModel

from agentkit import Permissions, Session, build_tool
from agentkit.adapters.langchain import SessionMiddleware
from agentkit.plan import PlanMode

WEB = {"type": "web_search"}
IMAGES = {"type": "image_generation"}
RESPONSES = {"use_responses_api": True}


class Answer(BaseModel):
    x: int


class Provider:
    """Answers the first request with `calls`, each a name and a text, and later ones with JSON."""

    def __init__(self, sync):
        self.sync = sync
        self.requests, self.ran, self.calls, self.cut_off = [], [], [], False
        self.ids = (f"c{number}" for number in itertools.count())

        @tool
        def write(path: str, content: str = "") -> str:
            """Write a file."""
            self.ran.append((path, content))
            return "Written."

        self.write = write

    def model(self, name="gpt-4o", **options):
        transport = httpx2.MockTransport(self.respond)
        return ChatOpenAI(
            model=name,
            api_key="unused",
            http_client=httpx2.Client(transport=transport),
            http_async_client=httpx2.AsyncClient(transport=transport),
            **options,
        )

    def run(self, model, tools, session=None, *later, calls=(), govern=True, **options):
        """Gives the graph's output. Without a `session`, agentkit has no part in the run."""
        self.calls, self.requests = [(next(self.ids), *call) for call in calls], []
        first = [SessionMiddleware(session, govern=govern)] if session else []
        graph = create_agent(model, tools, middleware=[*first, *later], **options)
        input = {"messages": ["Go."]}
        return graph.invoke(input) if self.sync else asyncio.run(graph.ainvoke(input))

    def offered(self):
        tools = self.requests[0].get("tools", ())
        return [each.get("function", each).get("name", each["type"]) for each in tools]

    def respond(self, request):
        self.requests.append(body := json.loads(request.content))
        calls, self.calls = self.calls, []
        whole, events = (self.response if "input" in body else self.completion)(calls)
        if not body.get("stream"):
            return httpx2.Response(200, json=whole)
        text = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return httpx2.Response(200, text=text, headers={"content-type": "text/event-stream"})

    def completion(self, calls):
        def reply(kind, **choice):
            return {"id": "r", "object": kind, "model": "m", "choices": [{"index": 0, **choice}]}

        message = {"role": "assistant", "content": None if calls else '{"x": 1}'}
        made, deltas = [], [message]
        for index, (id, name, text) in enumerate(calls):
            call = {"index": index, "id": id, "type": "function"}
            made.append(call | {"function": {"name": name, "arguments": text}})
            start = call | {"function": {"name": name, "arguments": text[:5]}}
            rest = {"index": index, "function": {"arguments": text[5:]}}
            deltas += [{"tool_calls": [start]}, {"tool_calls": [rest]}]
        reason = "stop" if not calls else "length" if self.cut_off else "tool_calls"
        events = [reply("chat.completion.chunk", delta=delta) for delta in deltas]
        events.append(reply("chat.completion.chunk", delta={}, finish_reason=reason))
        whole = message | {"tool_calls": made or None}
        return reply("chat.completion", message=whole, finish_reason=reason), events

    def response(self, calls):
        text = {"type": "output_text", "text": '{"x": 1}', "annotations": []}
        items = [
            {"id": f"item_{id}", "call_id": id, "name": name}
            | (
                {"type": "custom_tool_call", "input": given}
                if name == "code"
                else {"type": "function_call", "arguments": given}
            )
            for id, name, given in calls
        ]
        output = items or [{"type": "message", "id": "m", "role": "assistant", "content": [text]}]
        status = "incomplete" if calls and self.cut_off else "completed"
        whole = {"id": f"r{len(self.requests)}", "model": "m", "output": output, "status": status}
        events = [
            {"type": f"response.output_item.{stage}", "output_index": index, "item": item}
            for index, item in enumerate(items)
            for stage in ("added", "done")
        ]
        return whole, [*events, {"type": f"response.{status}", "response": whole}]


class Override(AgentMiddleware):
    def __init__(self, change):
        self.change = change

    def wrap_model_call(self, request, handler):
        return handler(request.override(**self.change(request)))

    async def awrap_model_call(self, request, handler):
        return await handler(request.override(**self.change(request)))

    def wrap_tool_call(self, request, handler):  # Only such middleware may add tools.
        return handler(request)

    async def awrap_tool_call(self, request, handler):
        return await handler(request)


@pytest.fixture(params=["async", "sync"])
def provider(request):
    return Provider(request.param == "sync")


def denying(*rules):
    return Session(use=[Permissions(allow=["*"], deny=list(rules))])


def planning():
    return Session(use=[PlanMode(start=True)])


def label(labels: dict[str, str], colour: str = "red") -> str:
    """Set labels."""
    return f"{labels} in {colour}"


@pytest.mark.parametrize("govern", [True, False])
@pytest.mark.parametrize("given", ["plainly", "bound", "by later middleware"])
def test_the_sessions_tools_work_beside_a_response_format(provider, govern, given):
    model = provider.model(extra_body={"top_k": 3})
    later = [Override(lambda _, model=model: {"model": model})] * (given == "by later middleware")
    output = provider.run(
        model.bind(seed=1) if given == "bound" else model,
        [provider.write],
        Session([build_tool(label)]),
        *later,
        calls=[("label", '{"labels": {"a": "b"}}')],
        govern=govern,
        response_format=ProviderStrategy(Answer) if given == "bound" else Answer,
    )
    assert output["structured_response"] == Answer(x=1)
    assert output["messages"][2].text == "{'a': 'b'} in red"
    write, ours, _ = (each["function"] for each in provider.requests[0]["tools"])
    assert write["strict"]
    assert ours["parameters"]["required"] == ["labels"]
    assert provider.requests[0]["top_k"] == 3


def test_the_sessions_tools_work_beside_the_models_own_response_format(provider):
    model = provider.model(model_kwargs={"response_format": {"type": "json_object"}})
    provider.run(model, [], Session([build_tool(label)]))
    assert provider.offered() == ["label", "read_result"]


@pytest.mark.parametrize("options", [{"streaming": True}, RESPONSES, {"truncation": "auto"}])
def test_a_response_format_does_not_change_how_the_sessions_tools_are_sent(provider, options):
    sent = []
    for format in (None, Answer):
        session = Session([build_tool(label)])
        provider.run(provider.model(**options), [], session, govern=False, response_format=format)
        sent.append(provider.requests[0]["tools"])
    assert sent[0] == sent[1]


@pytest.mark.parametrize(
    ("session", "runs", "told"),
    [
        (lambda: Session(max_turn_chars=1000), True, "read_result"),
        (lambda: denying("code"), False, "not available"),
        (planning, False, "lan mode"),
    ],
)
def test_a_custom_tool_is_governed_and_answers_in_its_own_form(provider, session, runs, told):
    @custom_tool
    def code(source: str) -> str:
        """Run code."""
        provider.ran.append(source)
        return "line\n" * 5000

    provider.run(provider.model(**RESPONSES), [code], session(), calls=[("code", "1 + 1")])
    answer = provider.requests[1]["input"][-1]
    assert (answer["type"], provider.ran) == ("custom_tool_call_output", ["1 + 1"] * runs)
    assert told in answer["output"]
    assert len(answer["output"]) <= 1000
    assert answer["output"].count("line\n") > 10 or not runs


@pytest.mark.parametrize("api", [{}, RESPONSES])
@pytest.mark.parametrize("text", ['{"path":"p","content":"hal', '{"path":"p"}{"path":"q"}'])
def test_streamed_json_is_never_completed(provider, api, text):
    model, calls = provider.model(streaming=True, **api), [("write", text)]
    output = provider.run(model, [provider.write], Session(), calls=calls)
    assert not provider.ran
    assert "not valid JSON" in output["messages"][2].text


def test_streamed_calls_with_one_id_are_told_apart(provider):
    provider.ids = itertools.repeat("same")
    calls = [("write", '{"path": "a", "content": "hal'), ("write", '{"path": "b"}')]
    provider.run(provider.model(streaming=True), [provider.write], Session(), calls=calls)
    assert provider.ran == [("b", "")]


def test_a_streamed_call_with_a_slip_runs_whole_and_in_its_place(provider):
    calls = [("write", "{'path': 'a', 'content': 'x'}"), ("write", '{"path": "b"}')]
    provider.run(provider.model(streaming=True), [provider.write], Session(), calls=calls)
    assert provider.ran == [("a", "x"), ("b", "")]


@pytest.mark.parametrize(
    ("options", "ran"), [({}, []), ({"streaming": True}, [("a", "")]), (RESPONSES, [("a", "")])]
)
def test_no_call_runs_that_may_be_the_one_that_was_cut_off(provider, options, ran):
    provider.cut_off = True
    calls = [("write", "```json\n{'path': 'a'}\n```"), ("write", '{"path": "b"}')]
    provider.run(provider.model(**options), [provider.write], Session(), calls=calls)
    assert provider.ran == ran


def bound(provider, how, tools, **options):
    if how == "bind_tools":
        return provider.model(**RESPONSES).bind_tools(tools, **options)
    return provider.model(**RESPONSES, model_kwargs={"tools": tools, **options})


@pytest.mark.parametrize("how", ["bind_tools", "model_kwargs"])
class TestToolsBoundToTheModel:
    @pytest.mark.parametrize("ours", [[], [label]])
    @pytest.mark.parametrize("own", ["none", "given", "late"])
    def test_are_sent_as_langchain_sends_them(self, provider, how, ours, own):
        model = bound(provider, how, [WEB], tool_choice="auto", parallel_tool_calls=False)
        tools = [provider.write] * (own == "given")
        later = [Override(lambda r: {"tools": [*r.tools, provider.write]})] * (own == "late")
        provider.run(model, tools, None, *later)
        (plain,) = provider.requests
        provider.run(model, tools, Session(map(build_tool, ours)), *later)
        (sent,) = provider.requests
        theirs = [each for each in sent["tools"] if each.get("name") in (None, "write")]
        assert sent | {"tools": theirs} == plain
        assert ("read_result" in provider.offered()) == bool(ours or own != "none")

    @pytest.mark.parametrize(
        ("session", "kept"),
        [(lambda: denying("*"), []), (lambda: denying("web_*"), [IMAGES]), (planning, [])],
    )
    @pytest.mark.parametrize("late", [False, True])
    def test_are_left_out_when_forbidden(self, provider, how, session, kept, late):
        model = bound(provider, how, [WEB, IMAGES])
        later = [Override(lambda _: {"model": model})] * late
        provider.run(provider.model() if late else model, [], session(), *later)
        assert [
            each for each in provider.requests[0].get("tools", ()) if "name" not in each
        ] == kept

    def test_do_not_take_the_place_of_hidden_tools(self, provider, how):
        provider.run(bound(provider, how, [WEB]), [provider.write], denying("*"))
        assert provider.offered() == []


def test_tools_that_cannot_be_judged_are_warned_of(provider, caplog):
    model = bound(provider, "bind_tools", [WEB]).with_fallbacks([provider.model()])
    provider.run(model, [], denying("*"))
    provider.run(provider.model(extra_body={"tools": [WEB]}), [], denying("*"))
    assert "RunnableWithFallbacks" in caplog.text
    assert "extra_body" in caplog.text


@pytest.mark.parametrize("how", ["model_kwargs", "bind", "model_settings"])
def test_a_request_with_no_tools_has_no_options_about_them(provider, how):
    options = {"parallel_tool_calls": False, "tool_choice": "required"}
    model = provider.model(model_kwargs=options if how == "model_kwargs" else {})
    model = model.bind(**options) if how == "bind" else model
    later = [Override(lambda _: {"model_settings": options})] * (how == "model_settings")
    provider.run(model, [provider.write], denying("*"), *later)
    assert [key for key in provider.requests[0] if "tool" in key] == []


def test_options_about_tools_come_back_with_a_later_tool(provider):
    model = provider.model(model_kwargs={"parallel_tool_calls": False})
    later = Override(lambda request: {"tools": [*request.tools, tool(label)]})
    provider.run(model, [provider.write], denying("write", "read_result"), later)
    assert provider.requests[0]["parallel_tool_calls"] is False


def test_the_providers_tool_search_stays_in_plan_mode(provider):
    search = ProviderToolSearchMiddleware(searchable_tools=["write"])
    provider.run(provider.model("gpt-5.4", **RESPONSES), [provider.write], planning(), search)
    assert {"type": "tool_search"} in provider.requests[0]["tools"]


def test_the_providers_tool_search_goes_with_the_last_tool_that_it_could_find(provider):
    provider.write.extras = {"defer_loading": True}
    tools = [provider.write, tool(label), {"type": "tool_search"}]
    provider.run(provider.model(**RESPONSES), tools, denying("write"))
    assert provider.offered() == ["label", "read_result"]


@pytest.mark.filterwarnings("ignore:.*is in beta")
def test_langchains_own_search_does_not_show_a_hidden_tool(provider):
    search = ToolSearchMiddleware(searchable_tools=["write", "label"], search_tool_name="find")
    calls = [("find", '{"query": "write label"}')]
    tools = [provider.write, tool(label)]
    output = provider.run(provider.model(), tools, denying("write"), search, calls=calls)
    assert output["messages"][2].artifact == ["label"]


@pytest.mark.parametrize("options", [{}, RESPONSES, {**RESPONSES, "output_version": "v1"}])
def test_the_history_has_no_name_that_openai_refuses(provider, options):
    calls = [("functions.write", '{"path": "a"}'), ("multi_tool_use.parallel", "{}")]
    provider.run(provider.model(**options), [provider.write], Session(), calls=calls)
    sent = provider.requests[1]
    made = sent.get("input") or [each["function"] for each in sent["messages"][1]["tool_calls"]]
    assert [each["name"] for each in made if "name" in each] == ["write", "multi_tool_use_parallel"]
    assert provider.ran == [("a", "")]
