"""What `govern=True` adds to a scripted run of 20 native calls, in each framework.

The model and the tool take no time. The model is scripted in two ways:

- "client": the framework's own OpenAI model and the real `openai` client, with an HTTP transport
  that answers from the script in this process. All of the host's work is measured, and no waiting.
- "stub": an object in place of the framework's model. This leaves out the client's work too.

Each agent is built once, and each governed run has a new session that allows everything.
"""

import asyncio
import json
import logging
import sys
from functools import partial

import httpx2
from openai import AsyncOpenAI

from agentkit import Permissions, Session, ToolCall
from agentkit.testing import ScriptedAgent
from benchmarks._measure import race, report

# The model, the calls in each turn, and the number of tools that the agent has.
CASES = [
    ("client", 1, 1),
    ("client", 20, 1),
    ("client", 1, 100),
    ("stub", 1, 1),
    ("stub", 20, 1),
]


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def unused_tool(number):
    def tool(query: str, limit: int = 10) -> str:
        """Look something up."""

    tool.__name__ = f"look_up_{number}"
    return tool


def scripted_client(agent):
    def respond(request):
        if agent.script:
            calls = [
                {"id": c.id, "type": "function"}
                | {"function": {"name": c.name, "arguments": json.dumps(c.arguments)}}
                for c in agent.script.pop(0)
            ]
            message, reason = {"tool_calls": calls}, "tool_calls"
        else:  # Only the last request is read, since reading is the server's work.
            for each in json.loads(request.content)["messages"]:
                if each["role"] == "tool":
                    agent.results[each["tool_call_id"]] = each["content"].strip('{"result: }')
            message, reason = {"content": "Done."}, "stop"
        choice = {"index": 0, "finish_reason": reason, "message": {"role": "assistant", **message}}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        reply = {"id": "r", "object": "chat.completion", "created": 1, "model": "scripted"}
        return httpx2.Response(200, json={**reply, "choices": [choice], "usage": usage})

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(respond))
    return AsyncOpenAI(base_url="http://model.invalid/v1", api_key="none", http_client=http)


def pydantic_ai(agent, client):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from tests.adapters.drivers.in_pydantic_ai import build

    model = client and OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=client))
    return partial(build(agent).run, "Go.", model=model)


def openai_agents(agent, client):
    from agents import OpenAIChatCompletionsModel, Runner

    from agentkit.adapters.openai_agents import SessionRunner
    from tests.adapters.drivers.in_openai_agents import build, model_of

    built = build(agent)
    runner = agent.session and SessionRunner(built, agent.session, **agent.options)
    model = client and OpenAIChatCompletionsModel("scripted", client)

    def run():
        (runner.agent if runner else built).model = model or model_of(agent)
        return (runner.run if runner else partial(Runner.run, built))("Go.", max_turns=30)

    return run


def langchain(agent, client, middleware=()):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    from agentkit.adapters.langchain import SessionMiddleware
    from tests.adapters.drivers.in_langchain import Model

    model = Model(agent=agent)
    if client:
        clients = {"root_async_client": client, "async_client": client.chat.completions}
        model = ChatOpenAI(model="scripted", api_key="none", use_responses_api=False, **clients)
    if agent.session:
        middleware = [SessionMiddleware(agent.session, **agent.options)]
    graph = create_agent(model, agent.tools, system_prompt="Be brief.", middleware=middleware)
    return partial(graph.ainvoke, {"messages": ["Go."]})


def langchain_with_empty_middleware(agent, client):
    """What LangChain itself spends on wrapping the model and the tools, if that does nothing."""
    from langchain.agents.middleware import AgentMiddleware

    class Empty(AgentMiddleware):
        async def awrap_model_call(self, request, handler):
            return await handler(request)

        awrap_tool_call = awrap_model_call

    return langchain(agent, client, [Empty()])


def google_adk(agent, client):
    from google.adk.integrations.openai import OpenAILlm
    from google.genai import types

    from tests.adapters.drivers.in_google_adk import build

    runner = build(agent)
    if client:
        runner.agent.model = OpenAILlm(model="scripted", client=client)

    async def run():
        chat = await runner.session_service.create_session(app_name="office", user_id="ana")
        message = types.Content(role="user", parts=[types.Part(text="Go.")])
        async for _ in runner.run_async(user_id="ana", session_id=chat.id, new_message=message):
            pass

    return run


def contender(loop, framework, session, model, per_turn, tools):
    tools = [add, *map(unused_tool, range(1, tools))]
    agent = ScriptedAgent(session=session, options={"govern": True}, tools=tools)
    start = framework(agent, scripted_client(agent) if model == "client" else None)
    calls = [ToolCall("add", {"a": number, "b": 1}, f"c{number}") for number in range(20)]

    def run():
        agent.script = [calls[index : index + per_turn] for index in range(0, 20, per_turn)]
        agent.results.clear()
        agent.offered.clear()
        loop.run(start())
        assert list(agent.results.values()) == [str(number) for number in range(1, 21)]

    return run


def main():
    logging.getLogger("google_adk").setLevel(logging.ERROR)  # It warns of the missing token counts.
    permissions = Permissions(default="allow")
    sessions = {"alone": None, "governed": lambda context: Session(use=[permissions])}
    for framework in (pydantic_ai, openai_agents, langchain, google_adk):
        if sys.argv[1:] and framework.__name__ not in sys.argv:
            continue
        for case in CASES:
            model, per_turn, tools = case
            with asyncio.Runner() as loop:
                runs = {k: contender(loop, framework, s, *case) for k, s in sessions.items()}
                if framework is langchain:
                    runs["empty"] = contender(loop, langchain_with_empty_middleware, None, *case)
                times = race(runs, rounds=31 if tools == 1 else 9)
            what = f"{framework.__name__}, {model}, {per_turn} a turn, {tools} tools"
            report(f"{what}: governed / alone", times["governed"] / times["alone"], at_most=1.1)
            report(f"{what}: ms added to a call", (times["governed"] - times["alone"]) * 1e3 / 20)
            if "empty" in times:
                report(f"{what}: empty middleware / alone", times["empty"] / times["alone"])


if __name__ == "__main__":
    main()
