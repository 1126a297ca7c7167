"""Runs a `ScriptedAgent` in Pydantic AI."""

import json
import re
import sys
from functools import wraps

import pydantic_ai
from pydantic_ai import ModelMessagesTypeAdapter, RunContext
from pydantic_ai.capabilities import AbstractCapability, NativeTool
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.native_tools import WebSearchTool
from pydantic_ai.toolsets import FunctionToolset

from agentkit import Decision
from agentkit.adapters.pydantic_ai import SessionCapability


def whoami(ctx: RunContext) -> str:
    """Name the user."""
    return ctx.deps["user"]


def asks_for_a_retry(function):
    @wraps(function)
    async def wrapper(**arguments):
        try:
            return await function(**arguments)
        except Exception as error:
            raise pydantic_ai.ModelRetry(str(error)) from error

    return wrapper


def mcp_toolset(server):
    from fastmcp.client.transports import StdioTransport
    from pydantic_ai.mcp import MCPToolset

    transport = StdioTransport(**server, keep_alive=False, log_file=sys.__stderr__)
    return MCPToolset(transport, init_timeout=60)


def build(agent, *, tools=(), toolsets=(), capabilities=(), **options):
    async def respond(messages, info):
        offered = {each.name: each.parameters_json_schema for each in info.function_tools}
        offered |= {each.kind: None for each in info.model_request_parameters.native_tools}
        parts = [part for message in messages for part in message.parts]
        results = {
            part.tool_call_id: part.model_response_str()
            for part in parts
            if isinstance(part, pydantic_ai.ToolReturnPart)
        }
        calls = agent.respond(offered, results, Comparable(parts, info.instructions))
        made = [pydantic_ai.ToolCallPart(c.name, json.dumps(c.arguments), c.id) for c in calls]
        reason = "length" if calls and calls[-1].cut_off else "stop"
        return pydantic_ai.ModelResponse(
            made or [pydantic_ai.TextPart("Done.")], finish_reason=reason
        )

    class Edit(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            return agent.edit(args)

    def report(ctx: RunContext) -> pydantic_ai.ToolReturn:
        """Report."""
        ctx.deps["reported"] = True
        return pydantic_ai.ToolReturn(agent.report, metadata="receipt")

    async def subagent(request: str) -> str:
        """Ask another agent."""
        return (await build(agent.subagent).run(request)).output

    capabilities = [*capabilities]
    capabilities += [SessionCapability(agent.session, **agent.options)] if agent.session else []
    capabilities += [Edit()] if agent.edit else []
    capabilities += [NativeTool(WebSearchTool())] if agent.web_search else []
    extra = [(whoami, agent.whoami), (report, agent.report), (subagent, agent.subagent)]
    own = [
        pydantic_ai.Tool(
            asks_for_a_retry(each) if agent.retries else each,
            max_retries=agent.retries or None,
            requires_approval=each.__name__ in agent.needs_approval,
            sequential=each.__name__ in agent.sequential,
        )
        for each in [*agent.tools, *(function for function, wanted in extra if wanted)]
    ]
    toolsets = [*toolsets, *([mcp_toolset(agent.mcp_server)] if agent.mcp_server else [])]
    if late := [each for each in own if each.name in agent.late]:
        toolsets.append(lambda ctx: FunctionToolset(late) if agent.offered else None)
    return pydantic_ai.Agent(
        FunctionModel(respond),
        instructions="Be brief.",
        tools=[*(each for each in own if each.name not in agent.late), *tools],
        toolsets=toolsets,
        output_type=[str, pydantic_ai.DeferredToolRequests],
        capabilities=capabilities,
        **options,
    )


class Comparable:
    def __init__(self, *given):
        self.given = given

    def __repr__(self):
        return re.sub(r"datetime\.datetime\(.*?\)", "", repr(self.given))

    def __eq__(self, other):
        return repr(self) == repr(other)


async def run(agent, decisions=None, **native):
    options = {"user_prompt": "Go."}
    if decisions is not None:
        answers = pydantic_ai.DeferredToolResults()
        for id in agent.memory["paused"]:
            decision = decisions.get(id, Decision(True))
            answers.metadata[id] = {"by": decision.by, "remember": decision.remember}
            answers.approvals[id] = (
                pydantic_ai.ToolApproved(override_args=decision.arguments)
                if decision.approved
                else pydantic_ai.ToolDenied(decision.feedback)
            )
        history = ModelMessagesTypeAdapter.validate_json(agent.memory["history"])
        options = {"message_history": history, "deferred_tool_results": answers}
    agent.state = {"user": "ana"}
    result = await build(agent, **native).run(deps=agent.state, **options)
    parts = [part for message in result.all_messages() for part in message.parts]
    returned = [part for part in parts if isinstance(part, pydantic_ai.ToolReturnPart)]
    agent.artifacts = [part.metadata for part in returned if part.metadata]
    asked = [] if isinstance(result.output, str) else result.output.approvals
    paused = [call.tool_call_id for call in asked]
    agent.memory.update(history=result.all_messages_json(), paused=paused)
    return paused
