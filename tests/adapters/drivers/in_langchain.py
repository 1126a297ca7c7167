"""Runs a `ScriptedAgent` in LangChain."""

import asyncio
import sys

from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    HumanInTheLoopMiddleware,
    ToolRetryMiddleware,
)
from langchain.tools import ToolRuntime
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from agentkit import Decision
from agentkit.adapters.langchain import SessionMiddleware


def whoami(runtime: ToolRuntime) -> str:
    """Name the user."""
    return runtime.context["user"]


def transfer_to_desk(runtime: ToolRuntime) -> Command:
    """Hand over to the desk."""
    answer = ToolMessage("Transferred.", tool_call_id=runtime.tool_call_id)
    update = {"messages": [runtime.state["messages"][-1], answer]}
    return Command(goto="desk", update=update, graph=Command.PARENT)


class ReportState(AgentState):
    reported: bool


class AddsLate(AgentMiddleware):
    def __init__(self, agent, tools):
        self.agent, self.late = agent, {each.name: each for each in tools}

    async def awrap_model_call(self, request, handler):
        late = self.late.values() if self.agent.offered else ()
        return await handler(request.override(tools=[*request.tools, *late]))

    async def awrap_tool_call(self, request, handler):
        late = self.late.get(request.tool_call["name"])
        return await handler(request.override(tool=late) if late else request)


class Model(BaseChatModel):
    agent: object

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self.bind(tools=tools)

    def _generate(self, messages, stop=None, run_manager=None, tools=(), **options):
        offered = {t.name: t.description for t in tools if not isinstance(t, dict)}
        dicts = [t for t in tools if isinstance(t, dict)]
        offered |= {t.get("function", {}).get("name", t["type"]): t for t in dicts}
        results = {m.tool_call_id: m.text for m in messages if isinstance(m, ToolMessage)}
        calls = self.agent.respond(offered, results, [vars(m) | {"id": None} for m in messages])
        reply = AIMessage(
            "" if calls else "Done.",
            tool_calls=[{"name": c.name, "args": c.arguments, "id": c.id} for c in calls],
            response_metadata={"finish_reason": "length"} if calls and calls[-1].cut_off else {},
        )
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages, stop=None, run_manager=None, **options):
        return self._generate(messages, **options)


def build(agent, *, tools=(), middleware=(), checkpointer=None, **options):
    class Edit(AgentMiddleware):
        async def awrap_tool_call(self, request, handler):
            call = request.tool_call | {"args": agent.edit(request.tool_call["args"])}
            return await handler(request.override(tool_call=call))

    def report(runtime: ToolRuntime) -> Command:
        """Report."""
        answer = ToolMessage(agent.report, artifact="receipt", tool_call_id=runtime.tool_call_id)
        return Command(update={"reported": True, "messages": [answer]})

    async def subagent(request: str) -> str:
        """Ask another agent."""
        return (await build(agent.subagent).ainvoke({"messages": [request]}))["messages"][-1].text

    first = [SessionMiddleware(agent.session, **agent.options)] if agent.session else []
    middleware = [*first, *middleware, *([Edit()] if agent.edit else [])]
    if agent.needs_approval:
        middleware.append(HumanInTheLoopMiddleware(dict.fromkeys(agent.needs_approval, True)))
    if agent.retries:
        middleware.append(
            ToolRetryMiddleware(max_retries=agent.retries, initial_delay=0, on_failure="error")
        )
    if agent.report:
        options["state_schema"] = ReportState
    extra = [(whoami, agent.whoami), (report, agent.report), (subagent, agent.subagent)]
    extra.append((transfer_to_desk, agent.handoff))
    own = [
        tool(each, return_direct=each.__name__ in agent.return_direct)
        for each in [*agent.tools, *(function for function, wanted in extra if wanted)]
    ]
    if agent.late:
        middleware.append(AddsLate(agent, [each for each in own if each.name in agent.late]))
        own = [each for each in own if each.name not in agent.late]
    tools = [*own, *tools, *[{"type": "web_search"}] * agent.web_search]
    options |= {"system_prompt": "Be brief.", "middleware": middleware}
    if agent.handoff is None:
        return create_agent(Model(agent=agent), tools, checkpointer=checkpointer, **options)
    both = StateGraph(AgentState)
    both.add_node("helper", create_agent(Model(agent=agent), tools, **options))
    both.add_node("desk", build(agent.handoff))
    return both.add_edge(START, "helper").compile(checkpointer)


def answer(name, decision):
    if not decision.approved:
        return {"type": "reject", "message": decision.feedback}
    extra = {"by": decision.by, "remember": decision.remember}
    if decision.arguments is None:
        return {"type": "approve", **extra}
    return {"type": "edit", "edited_action": {"name": name, "args": decision.arguments}, **extra}


async def run(agent, decisions=None, **native):
    if agent.mcp_server is None:
        return await run_connected(agent, decisions, **native)
    from fastmcp.client.transports import StdioTransport
    from langchain.mcp import MCPAdapter

    transport = StdioTransport(**agent.mcp_server, keep_alive=False, log_file=sys.__stderr__)
    async with MCPAdapter(transport) as server:
        return await run_connected(agent, decisions, tools=await server.list_tools(), **native)


async def run_connected(agent, decisions, sync=False, **native):
    saver, input, memory = InMemorySaver(), {"messages": ["Go."]}, agent.memory
    if decisions is not None:
        saver.storage["1"].update(memory["storage"])
        saver.writes.update(memory["writes"])
        saver.blobs.update(memory["blobs"])
        answers = [answer(name, decisions.get(id, Decision(True))) for id, name in memory["paused"]]
        input = Command(resume={"decisions": answers})
    graph = build(agent, checkpointer=saver, **native)
    options = {"config": {"configurable": {"thread_id": "1"}}, "context": {"user": "ana"}}
    if agent.sequential:
        options["config"]["max_concurrency"] = 1
    output = await (
        asyncio.to_thread(graph.invoke, input, **options)
        if sync
        else graph.ainvoke(input, **options)
    )
    agent.state = output
    agent.artifacts = [m.artifact for m in output["messages"] if getattr(m, "artifact", None)]
    calls = [m for m in output["messages"] if isinstance(m, AIMessage)][-1].tool_calls
    paused = [
        next(
            (c["id"], c["name"])
            for c in calls
            if c["args"] == asked["args"] or (not c["args"] and c["name"] == asked["name"])
        )
        for pause in output.get("__interrupt__", ())
        for asked in pause.value["action_requests"]
    ]
    memory.update(storage=dict(saver.storage["1"]), writes=dict(saver.writes))
    memory.update(blobs=dict(saver.blobs), paused=paused, output=output)
    return [id for id, _ in paused]
