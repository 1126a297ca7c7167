"""What `govern=True` adds to a scripted run of 20 native calls, in each framework.

The model and the tool take no time, so this is the worst case. Each agent is built once, and each
governed run has a new session that allows everything.
"""

import asyncio
import logging
import sys
from functools import partial

from agentkit import Permissions, Session, ToolCall
from agentkit.testing import ScriptedAgent
from benchmarks._measure import race, report


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def pydantic_ai(agent):
    from tests.adapters.drivers.in_pydantic_ai import build

    return partial(build(agent).run, "Go.")


def openai_agents(agent):
    from agents import Runner

    from agentkit.adapters.openai_agents import SessionRunner
    from tests.adapters.drivers.in_openai_agents import build, model_of

    built = build(agent)
    runner = agent.session and SessionRunner(built, agent.session, **agent.options)

    def run():
        (runner.agent if runner else built).model = model_of(agent)
        return (runner.run if runner else partial(Runner.run, built))("Go.", max_turns=30)

    return run


def langchain(agent, **options):
    from tests.adapters.drivers.in_langchain import build

    return partial(build(agent, **options).ainvoke, {"messages": ["Go."]})


def langchain_with_empty_middleware(agent):
    """What LangChain itself spends on the hooks that the adapter needs, when they do nothing."""
    from langchain.agents.middleware import AgentMiddleware

    class Empty(AgentMiddleware):
        async def awrap_model_call(self, request, handler):
            return await handler(request)

        async def abefore_model(self, state, runtime):
            return None

        awrap_tool_call, aafter_agent = awrap_model_call, abefore_model

    return langchain(agent, middleware=[Empty()])


def google_adk(agent):
    from google.genai import types

    from tests.adapters.drivers.in_google_adk import build

    runner = build(agent)

    async def run():
        chat = await runner.session_service.create_session(app_name="office", user_id="ana")
        message = types.Content(role="user", parts=[types.Part(text="Go.")])
        async for _ in runner.run_async(user_id="ana", session_id=chat.id, new_message=message):
            pass

    return run


def unused_tool(number):
    def tool(query: str, limit: int = 10) -> str:
        """Look something up."""

    tool.__name__ = f"look_up_{number}"
    return tool


def contender(loop, framework, session, per_turn, tools=1):
    tools = [add, *map(unused_tool, range(1, tools))]
    agent = ScriptedAgent(session=session, options={"govern": True}, tools=tools)
    start = framework(agent)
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
        for per_turn, shape in ((1, "20 turns of 1 call"), (20, "1 turn of 20 calls")):
            with asyncio.Runner() as loop:
                runs = {k: contender(loop, framework, s, per_turn) for k, s in sessions.items()}
                if framework is langchain:
                    runs["empty"] = contender(loop, langchain_with_empty_middleware, None, per_turn)
                times = race(runs)
            what = f"{framework.__name__}, {shape}"
            report(f"{what}: governed / alone", times["governed"] / times["alone"], at_most=1.1)
            report(f"{what}: ms added to a call", (times["governed"] - times["alone"]) * 1e3 / 20)
            if "empty" in times:
                report(f"{what}: empty middleware / alone", times["empty"] / times["alone"])


if __name__ == "__main__":
    main()
