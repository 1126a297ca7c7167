"""Runs a `ScriptedAgent` in the OpenAI Agents SDK."""

import json
from dataclasses import dataclass

import agents
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from agentkit.adapters.openai_agents import SessionRunner

agents.set_tracing_disabled(True)


def whoami(context: agents.RunContextWrapper) -> str:
    """Name the user."""
    return context.context["user"]


@dataclass
class Request:
    request: str


def model_of(agent):
    def respond(request):
        offered = {t.name: getattr(t, "params_json_schema", None) for t in request.tools}
        results = {
            item["call_id"]: str(item.get("output"))
            for item in request.input
            if item.get("type", "").endswith("_output")
        }
        items = []
        for call in agent.respond(offered, results, (request.system_instructions, request.input)):
            if not hasattr(call, "cut_off"):  # It is one of the SDK's own items.
                items.append(call)
                continue
            items.append(function_call(call.name, json.dumps(call.arguments), call_id=call.id))
            if call.cut_off:
                items[-1].status = "incomplete"
        return items or [assistant_message("Done.")]

    return ScriptedModel([ModelStep.respond(respond)] * 30)


def build(agent, *, name="helper", tools=(), **options):
    def report(context: agents.RunContextWrapper) -> str:
        """Report."""
        context.context["reported"] = True
        return agent.report

    own = [
        agents.function_tool(
            each,
            needs_approval=each.__name__ in agent.needs_approval,
            is_enabled=(lambda *_: bool(agent.offered)) if each.__name__ in agent.late else True,
        )
        for each in [*agent.tools, *[whoami] * agent.whoami]
    ]
    if agent.report:
        own.append(
            agents.function_tool(report, custom_data_extractor=lambda _: {"artifact": "receipt"})
        )
    if agent.subagent:
        own.append(
            build(agent.subagent, name="subagent").as_tool(
                "subagent", "Ask another agent.", parameters=Request
            )
        )
    if agent.handoff:
        options["handoffs"] = [build(agent.handoff, name="desk")]
    if agent.return_direct:
        options["tool_use_behavior"] = {"stop_at_tool_names": list(agent.return_direct)}
    tools = [*own, *tools, *[agents.WebSearchTool()] * agent.web_search]
    return agents.Agent(
        name, instructions="Be brief.", model=model_of(agent), tools=tools, **options
    )


async def run(agent, decisions=None, **native):
    if agent.mcp_server is None:
        return await run_connected(agent, decisions, **native)
    from agents.mcp import MCPServerStdio

    async with MCPServerStdio(agent.mcp_server, client_session_timeout_seconds=60) as server:
        return await run_connected(agent, decisions, mcp_servers=[server], **native)


async def run_connected(agent, decisions, run_config=None, **native):
    built = build(agent, **native)
    if agent.sequential:
        alone = agents.ToolExecutionConfig(max_function_tool_concurrency=1)
        run_config = agents.RunConfig(tool_execution=alone)
    options = {"context": {"user": "ana"}, "max_turns": 30, "run_config": run_config}
    if agent.session is None:
        await agents.Runner.run(built, "Go.", **options)
        return []
    runner, input = SessionRunner(built, agent.session, **agent.options), "Go."
    if decisions is not None:
        input = await agents.RunState.from_string(runner.agent, agent.memory["state"])
        paused = [each.call_id for each in input.get_interruptions()]
        options["decisions"] = dict.fromkeys(paused, True) | decisions
    result = await runner.run(input, **options)
    data = [getattr(item, "custom_data", None) for item in result.new_items]
    agent.artifacts = [each["artifact"] for each in data if each]
    agent.state = result.context_wrapper.context
    agent.memory["state"] = result.interruptions and result.to_state().to_string()
    return [each.call_id for each in result.interruptions]
