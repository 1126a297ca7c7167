"""Runs a `ScriptedAgent` in Google ADK."""

import json
from functools import partial

from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.events import Event
from google.adk.models import BaseLlm, LlmResponse
from google.adk.plugins import ReflectAndRetryToolPlugin
from google.adk.runners import InMemoryRunner
from google.adk.tools import AgentTool, FunctionTool, ToolContext, google_search
from google.adk.tools.base_toolset import BaseToolset
from google.genai import types

from agentkit import Decision
from agentkit.adapters.google_adk import SessionPlugin

CONFIRM = "adk_request_confirmation"


def whoami(tool_context: ToolContext) -> str:
    """Name the user."""
    return tool_context.user_id


class LateTools(BaseToolset):
    def __init__(self, agent, tools):
        super().__init__(disable_invocation_cache=True)
        self.agent, self.tools = agent, tools

    async def get_tools(self, readonly_context=None):
        return self.tools if self.agent.offered else []


def mcp_toolset(server):
    from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams

    return McpToolset(connection_params=StdioConnectionParams(server_params=server, timeout=60))


def function_call(call):
    if call.name == "transfer_to_desk":  # ADK has one tool for all transfers.
        call = call.replace(name="transfer_to_agent", arguments={"agent_name": "desk"})
    return types.FunctionCall(name=call.name, args=call.arguments, id=call.id)


class Model(BaseLlm):
    model: str = "gemini-2.5-flash"  # ADK gives its search only to a Gemini model.
    agent: object

    async def generate_content_async(self, llm_request, stream=False):
        tools, config = llm_request.config.tools or (), llm_request.config
        offered = {each.name: each for tool in tools for each in tool.function_declarations or ()}
        offered |= {"web_search": None} if any(tool.google_search for tool in tools) else {}
        parts = [part for content in llm_request.contents for part in content.parts]
        results = {
            each.id: " ".join(
                value if isinstance(value, str) else json.dumps(value)
                for value in each.response.values()
            )
            for each in filter(None, (part.function_response for part in parts))
        }
        calls = self.agent.respond(offered, results, (config.system_instruction, parts))
        made = map(function_call, calls)
        parts = [types.Part(function_call=each) for each in made] or [types.Part(text="Done.")]
        reason = "MAX_TOKENS" if calls and calls[-1].cut_off else "STOP"
        yield LlmResponse(content=types.Content(role="model", parts=parts), finish_reason=reason)


def llm_agent(agent, *, name="helper", tools=(), **options):
    def edit(tool, args, tool_context):
        args.update(agent.edit(args))

    def ends_the_run(function):
        async def write(text: str, tool_context: ToolContext) -> str:
            tool_context.actions.skip_summarization = True
            return await function(text)

        return write

    async def report(tool_context: ToolContext) -> dict:
        """Report."""
        tool_context.state["reported"] = True
        await tool_context.save_artifact("report", types.Part(text="receipt"))
        return {"text": agent.report}

    own = [
        FunctionTool(
            ends_the_run(each) if each.__name__ in agent.return_direct else each,
            require_confirmation=each.__name__ in agent.needs_approval,
        )
        for each in [*agent.tools, *[whoami] * agent.whoami, *[report] * bool(agent.report)]
    ]
    if late := [each for each in own if each.name in agent.late]:
        own = [*(each for each in own if each not in late), LateTools(agent, late)]
    if agent.mcp_server:
        own.append(mcp_toolset(agent.mcp_server))
    if agent.subagent:
        own.append(AgentTool(llm_agent(agent.subagent, name="subagent")))
    if agent.handoff:
        options["sub_agents"] = [llm_agent(agent.handoff, name="desk")]
    return LlmAgent(
        name=name,
        model=Model(agent=agent),
        instruction="Be brief.",
        tools=[*own, *tools, *[google_search] * agent.web_search],
        before_tool_callback=edit if agent.edit else None,
        **options,
    )


def build(agent, **native):
    root = llm_agent(agent, **native)
    plugins = [SessionPlugin(agent.session, **agent.options)] if agent.session else []
    plugins += [ReflectAndRetryToolPlugin(max_retries=agent.retries)] if agent.retries else []
    return InMemoryRunner(app=App(name="office", root_agent=root, plugins=plugins))


async def run(agent, decisions=None, **native):
    runner, parts = build(agent, **native), [types.Part(text="Go.")]
    service, chat = runner.session_service, {"user_id": "ana", "session_id": "1"}
    session = await service.create_session(app_name="office", **chat)
    if decisions is not None:
        for event in agent.memory["events"]:
            await service.append_event(session, Event.model_validate_json(event))
        parts = []
        for id, question in agent.memory["paused"].items():
            decision = decisions.get(id, Decision(True))
            keys = ("feedback", "arguments", "by", "remember")
            payload = {key: getattr(decision, key) for key in keys}
            answer = {"confirmed": decision.approved, "payload": payload}
            response = types.FunctionResponse(id=question, name=CONFIRM, response=answer)
            parts.append(types.Part(function_response=response))
    message = types.Content(role="user", parts=parts)
    paused = {
        call.args["originalFunctionCall"]["id"]: call.id
        async for event in runner.run_async(new_message=message, **chat)
        for call in event.get_function_calls()
        if call.name == CONFIRM
    }
    if agent.mcp_server:
        await runner.close()
    session = await service.get_session(app_name="office", **chat)
    load = partial(runner.artifact_service.load_artifact, app_name="office", **chat)
    saved = [name for event in session.events for name in event.actions.artifact_delta]
    agent.artifacts = [(await load(filename=name)).text for name in saved]
    agent.state = session.state
    events = [event.model_dump_json() for event in session.events]
    agent.memory.update(events=events, paused=paused)
    return list(paused)
