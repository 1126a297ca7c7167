"""The real clients, talking to a scripted model on a loopback server."""

import json
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer

import anthropic
import openai
import pydantic
import pytest
from openai.types.chat import ChatCompletionMessageParam, ChatCompletionToolParam
from openai.types.responses import FunctionToolParam, ToolSearchToolParam
from openai.types.responses import response_input_item_param as items

from agentkit import Session, build_tool
from agentkit.adapters.anthropic import Messages
from agentkit.adapters.openai import ChatCompletions, Responses
from tests.adapters.world import World


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append(
            json.loads(self.rfile.read(int(self.headers["content-length"])))
        )
        body = json.dumps(self.server.reply).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def conforms(kind, value):
    """`value` is of the SDK's type, and has no key that the type lacks."""

    def drained(node):
        if isinstance(node, dict):
            return {key: drained(item) for key, item in node.items()}
        return [drained(item) for item in node] if isinstance(node, list | Iterator) else node

    adapter = pydantic.TypeAdapter(list[kind])
    assert drained(adapter.validate_python(value)) == value


class Conversation:
    """A host's loop. `turn` has the model make the given (name, arguments) calls."""

    def __init__(self, server, client, session, **options):
        self.server, self.client, self.session = server, client, session
        self.format = self.Format(session, **options)
        self.history = [{"role": "user", "content": "Go."}]

    def ask(self, *calls):
        numbered = [(f"c{len(self.history)}_{n}", *call) for n, call in enumerate(calls)]
        self.server.reply = self.script(numbered)
        tools = self.format.tools()
        reply = self.send(tools)
        assert self.server.requests[-1]["tools"] == tools
        # SDK objects and plain dicts give the same.
        assert self.format.calls(reply) == self.format.calls(self.server.reply)
        return reply

    async def turn(self, *calls):
        reply = self.ask(*calls)
        self.results = await self.session.run(self.format.calls(reply))
        added = self.format.results(reply, self.results)
        conforms(self.Item, added)
        self.history += added
        return added

    def offered(self):
        tools = self.format.tools()
        conforms(self.Tool, tools)
        return [tool.get("function", tool).get("name", tool.get("type")) for tool in tools]


class OnMessages(Conversation):
    Format, Tool, Item = Messages, anthropic.types.ToolParam, anthropic.types.MessageParam

    def script(self, calls):
        uses = [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in calls]
        content = [{"type": "text", "text": "On it."}, *uses]
        return {"id": "m", "type": "message", "role": "assistant", "content": content}

    def send(self, tools):
        reply = self.client.messages.create(
            model="scripted", max_tokens=9, tools=tools, messages=self.history
        )
        self.history.append({"role": "assistant", "content": reply.content})
        return reply


class OnChat(Conversation):
    Format, Tool, Item = ChatCompletions, ChatCompletionToolParam, ChatCompletionMessageParam

    def script(self, calls):
        message = {"role": "assistant", "content": "On it."}
        for call_id, name, arguments in calls:
            function = {"name": name, "arguments": json.dumps(arguments)}
            call = {"id": call_id, "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        return {"id": "c", "choices": [{"index": 0, "message": message}]}

    def send(self, tools):
        reply = self.client.chat.completions.create(
            model="scripted", tools=tools, messages=self.history
        )
        self.history.append(reply.choices[0].message)
        return reply


class OnResponses(Conversation):
    Format, Tool = Responses, FunctionToolParam | ToolSearchToolParam
    Item = items.ResponseInputItemParam

    def script(self, calls):
        native = any(tool["type"] == "tool_search" for tool in self.format.tools())
        output = [{"type": "reasoning", "id": "rs", "summary": []}]
        for call_id, name, arguments in calls:
            item = {"type": "function_call", "name": name, "arguments": json.dumps(arguments)}
            if native and name == "tool_search":
                item = {"type": "tool_search_call", "execution": "client", "arguments": arguments}
            output.append({"id": f"i{call_id}", "call_id": call_id, "status": "completed", **item})
        return {"id": "r", "output": output}

    def send(self, tools):
        reply = self.client.responses.create(model="scripted", tools=tools, input=self.history)
        self.history += reply.output
        return reply


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    for name in ("LANGSMITH", "LANGCHAIN"):
        monkeypatch.setenv(f"{name}_TRACING_V2", "false")
    monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")


@pytest.fixture
def talk(monkeypatch):
    """`talk("messages", session, **options)` starts a conversation in that format."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        url = f"http://127.0.0.1:{server.server_port}"
        clients = []

        def start(kind, session, **options):
            make = anthropic.Anthropic if kind == "messages" else openai.OpenAI
            clients.append(make(base_url=url, api_key="unused", max_retries=0))
            on = {"messages": OnMessages, "chat": OnChat, "responses": OnResponses}[kind]
            return on(server, clients[-1], session, **options)

        yield start
        for client in clients:
            client.close()
        server.shutdown()
        thread.join()


@pytest.fixture
def echo():
    """`echo(name, schema)` is a tool that answers with its name and arguments."""

    def make(name, schema=None, description="Echo.", **options):
        async def handler(**arguments):
            return {"tool": name, "arguments": arguments}

        schema = {"type": "object"} if schema is None else schema
        return build_tool(
            handler, name=name, description=description, input_schema=schema, **options
        )

    return make


@pytest.fixture(params=["pydantic_ai", "openai_agents", "langchain"])
def kind(request):
    from tests.adapters.frameworks import HOSTS  # slow, and only for the tests that need it

    return HOSTS[request.param]


@pytest.fixture(params=["async", "sync", "stream"])
def mode(request):
    return request.param


@pytest.fixture
def world(kind):
    return World(kind.user_of)


@pytest.fixture
def start(kind, mode, world):
    return lambda **options: kind(world.open, **{"save": world.save, "mode": mode} | options)


@pytest.fixture
def host(start):
    return start()


@pytest.fixture
def session(world):
    return Session(world.catalog, max_turn_chars=10_000)
