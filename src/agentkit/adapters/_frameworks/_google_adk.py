"""One run in Google ADK: the tools of each model request, and their calls."""

import asyncio
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

from agentkit._util.errors import needs_extra
from agentkit.adapters import kit
from agentkit.adapters._frameworks import _google_adk_convert as convert
from agentkit.adapters._frameworks import _google_adk_tasks as tasks
from agentkit.adapters._frameworks import _google_adk_workflows as workflows
from agentkit.adapters._frameworks._google_adk_agents import AgentTools, callers
from agentkit.session import Decision
from agentkit.tools import ErrorKind, ToolCall, ToolResult

with needs_extra("google-adk"):
    from google.adk.code_executors import BuiltInCodeExecutor
    from google.adk.models.llm_request import LlmRequest
    from google.adk.models.llm_response import LlmResponse
    from google.adk.tools.base_tool import BaseTool
    from google.adk.tools.tool_confirmation import ToolConfirmation
    from google.adk.tools.tool_context import ToolContext
    from google.genai import types


class AdkRun:
    """The agents of one invocation share this. Several of them may run at a time.

    Attributes:
        paused: A call has asked for confirmation, which ends the run.
    """

    def __init__(self, run: kit.AgentRun, governs: bool) -> None:
        self.run = run
        self.paused = False
        self._governs = governs
        self._requests: dict[str, LlmRequest] = {}  # Each agent's latest request, by its name.
        self._tools = AgentTools(run)
        self._turns: dict[str, kit.Turn] = {}  # The turn of each call that has not started, by id.
        self._refused_tasks: dict[str | None, ToolResult] = {}  # By the id of the call.

    async def for_this_run(self, invocation: Any, later_plugins: bool) -> Any:
        """Its agent, or a copy that resumes calls through the session and sends what it may."""
        agent = invocation.agent
        # The provider's executor is judged as a tool of each request.
        executes = not isinstance(agent.code_executor, BuiltInCodeExecutor | None)

        async def judge_executor(**_: object) -> None:
            permitted = not self._governs or await convert.permits_code(self.run)
            twin.code_executor = agent.code_executor if permitted else None
            if permitted:
                self.run.warn_ungoverned([f"the code that {agent.name} executes"])

        async def canonical_tools(context: Any = None) -> list[BaseTool]:
            tools = {tool.name: tool for tool in await agent.canonical_tools(context)}
            if self._governs:
                self._know_tools(agent.name, list(tools.values()))
                tools = {name: self._governed(tool) for name, tool in tools.items()}
            names = [
                call.name for event in context.session.events for call in convert.confirmed(event)
            ]
            return [*tools.values(), *(self._session_tool(n) for n in {*names} - tools.keys())]

        def before_replay(request: LlmRequest) -> None:
            self._tools.natives[agent.name] = self._natives_in(request)
            self._route(request)

        twin = agent.model_copy()
        if self._governs and workflows.may_replay(invocation):
            twin.tools = [*agent.tools, workflows.RequestHook(before_replay)]
        if executes:
            await judge_executor()
        if not (self._governs or self.run.waiting()):
            return agent
        vars(twin)["canonical_tools"] = canonical_tools
        callbacks, config = agent.canonical_before_model_callbacks, agent.generate_content_config
        if self._governs and (later_plugins or callbacks or (config and config.tool_config)):
            callbacks = [*callbacks, self._last_look]
        twin.before_model_callback = [judge_executor, *callbacks] if executes else callbacks
        return twin

    async def before_task(self, agent: Any, context: Any) -> types.Content | None:
        """If the session refuses the task that `agent` is starting, the content that ends it."""
        if not (self._governs and (found := tasks.new_delegation(agent, context))):
            return None
        reply, call = found
        if caller := agent.root_agent.find_agent(reply.author):
            self._know_tools(caller.name, [*filter(convert.delegates, caller.tools)])
        async with self._tools.of(reply.author):
            if (result := await tasks.refusal(self.run, reply, call)) is None:
                return None
        self._refused_tasks[call.id] = result
        return tasks.end_unstarted(agent)

    def explain_refused_task(self, event: Any) -> None:
        """Put the session's result into the empty response that ADK makes for a refused task."""
        for each in event.get_function_responses() if self._refused_tasks else ():
            if (result := self._refused_tasks.pop(each.id, None)) is not None:
                each.response = convert.to_response(result)

    async def before_model(self, context: Any, request: LlmRequest) -> None:
        run, agent = self.run, context.agent_name
        # The history of a parallel agent's request lacks the calls that wait in other branches.
        await run.before_model(
            call.id
            for event in context.session.events
            if event.author == agent
            for call in event.get_function_calls()
        )
        self._requests[agent] = request
        if self._governs:
            self._tools.natives[agent] = self._natives_in(request)
        async with self._tools.of(agent):
            others = convert.steering(request)
            if self._governs:
                await self._govern(request)
            else:
                hosted = (n for tool in request.config.tools or () for n in convert.hosted(tool))
                run.warn_ungoverned({*request.tools_dict, *hosted} - others)
                others = {*request.tools_dict}
            run.other_tools.clear()
            run.other_tools.update(others)
            definitions, instructions = run.definitions(), run.instructions()
        # With no other function there is no result to read, and some models refuse any function
        # beside the provider's own tools. The kit cannot tell without `govern`, or per agent.
        if convert.declarations(request) or [d["name"] for d in definitions] != ["read_result"]:
            request.append_tools([_SessionTool(self, each) for each in definitions])
        if instructions:
            request.append_instructions([instructions])

    async def _last_look(self, callback_context: Any, llm_request: LlmRequest) -> None:
        """Govern the tools that later plugins and the agent's callbacks added to the request."""
        agent, natives = callback_context.agent_name, self._tools.natives
        natives[agent] = {**natives.get(agent, {}), **self._natives_in(llm_request)}
        async with self._tools.of(agent):
            await self._govern(llm_request)
        convert.drop_needless_choice(llm_request)

    async def after_model(self, context: Any, response: LlmResponse) -> None:
        request = self._requests.get(context.agent_name)
        if request is None or response.partial or not (calls := response.get_function_calls()):
            return
        tools = request.tools_dict
        async with self._tools.of(context.agent_name):
            for call in calls:
                sent = ToolCall(call.name or "", call.args or {}, "")
                if (repaired := self.run.repair(sent)) is not sent and repaired.name in tools:
                    call.name, call.args = repaired.name, kit.as_mapping(repaired.arguments)
                if (name := call.name or "") not in tools:
                    tools[name] = self._session_tool(name)

    async def before_tool(
        self, tool: BaseTool, arguments: dict[str, Any], context: ToolContext
    ) -> dict[str, Any] | None:
        """Hold the call's place in its turn for as long as ADK's task for it lasts."""
        id = context.function_call_id or ""
        if not _is_routed(tool):
            if not self._governs or convert.delegates(tool):
                return None
            if not convert.steers(tool):
                if convert.reply_with(context, id) is None:
                    native = self._natives_of([tool]).get(tool.name, kit.NativeTool(tool.name))
                    return await workflows.node_refusal(self.run, native, arguments)
                return {"error": f"{tool.name} has not run, because the session cannot govern it."}
            if convert.is_cut_off(convert.reply_with(context, id), id):
                return {"error": f"{tool.name} has not run, because your reply was cut off."}
            return None
        if id not in self._turns:
            turn = self.run.turn()
            for each in self._turn_of(context):
                self._turns[each] = turn
                turn.expect(each)
        hooks = ExitStack()
        hooks.enter_context(self._turns.setdefault(id, self.run.turn()).in_hooks(id))
        hooks.callback(self._turns.pop, id, None)
        task = asyncio.current_task()
        assert task is not None
        task.add_done_callback(lambda _: hooks.close())
        return None

    async def result(self, context: ToolContext, requested: kit.RequestedCall) -> ToolResult:
        """Run the call in its turn, or have ADK ask for its confirmation."""
        id, answer = requested.call.id, context.tool_confirmation
        if convert.is_cut_off(convert.reply_with(context, id), id):
            requested.call = requested.call.replace(cut_off=True)
        # A confirmation that the session did not ask for is the answer to the tool's own question.
        if answer is not None and (id in self.run.waiting() or not requested.invoke):
            given = answer.payload if isinstance(answer.payload, Mapping) else {}
            requested.decision = Decision(
                answer.confirmed,
                given.get("feedback"),
                given.get("arguments"),
                by=given.get("by"),
                remember=given.get("remember"),
            )
        async with self._tools.of(context.agent_name):
            result = await self._turns[id].result(requested)
        if result.error is ErrorKind.NEEDS_APPROVAL and (waiting := self.run.waiting().get(id)):
            if answer is not None:  # ADK cannot pause twice for one call.
                return await self.run.withdraw(id, again=True)
            details = waiting.details()
            context.request_confirmation(hint=details["reason"], payload=details)
            context.actions.skip_summarization = self.paused = True
        return result

    async def awaits_answer(self, args: object, tool_context: ToolContext) -> bool:
        """Whether ADK should accept an answer for this call.

        It cannot tell by itself if the host stopped reading events at the question. Once the call
        has its answer, this is false, or ADK would reject the call without the session.
        """
        waiting = self.run.waiting()
        return tool_context.tool_confirmation is None and tool_context.function_call_id in waiting

    def _turn_of(self, context: ToolContext) -> list[str]:
        """The ids of the calls that ADK starts along with this one, in the model's order."""
        id, events = context.function_call_id or "", context.session.events
        reply = convert.reply_with(context, id)
        calls = reply.get_function_calls() if reply else []
        tools = vars(context)["_invocation_context"].agent.tools
        others = self.run.other_tools | {each.name for each in tools if convert.delegates(each)}
        ids = [call.id for call in calls if call.id and call.name not in others]
        if context.tool_confirmation is None:
            return ids
        last = next(event for event in reversed(events) if event.author == "user")
        answered = {response.id for response in last.get_function_responses()}
        resumed = {call.id for event in events for call in convert.confirmed(event, answered)}
        return [id for id in ids if id in resumed and (self._governs or id in self.run.waiting())]

    def _know_tools(self, agent: str, tools: list[BaseTool]) -> None:
        """A resumed run makes calls before it has a request to read the agent's tools from."""
        if agent not in self._requests:
            self._tools.natives[agent] = self._natives_of(tools)

    def _natives_of(self, tools: list[BaseTool]) -> dict[str, kit.NativeTool]:
        request = LlmRequest()
        request.append_tools(tools)
        return self._natives_in(request)

    def _natives_in(self, request: LlmRequest) -> dict[str, kit.NativeTool]:
        return convert.natives(self.run, request, _not_native(request))

    async def _govern(self, request: LlmRequest) -> None:
        """Leave out what the model may not see, and send every call through the session."""
        await convert.keep_only(self.run, request, _not_native(request))
        self._route(request)  # A callback may answer for the model, which skips `after_model`.

    def _route(self, request: LlmRequest) -> None:
        request.tools_dict.update({n: self._governed(t) for n, t in request.tools_dict.items()})

    def _session_tool(self, name: str) -> BaseTool:
        return _SessionTool(self, {"name": name, "description": "", "parameters": {}})

    def _governed(self, tool: BaseTool) -> BaseTool:
        """A copy of `tool` that goes through the session, which also asks in its place."""
        if _is_routed(tool) or convert.steers(tool) or convert.delegates(tool):
            return tool
        twin = object.__new__(type(tool))
        vars(twin).update(
            vars(tool),
            run_async=partial(self._call_native, tool),
            check_require_confirmation=self.awaits_answer,
            agentkit_governed=True,
        )
        return twin

    async def _call_native(self, tool: BaseTool, *, args: Any, tool_context: ToolContext) -> Any:
        declared = await tool.check_require_confirmation(args, tool_context) is True

        async def invoke(arguments: dict[str, Any], approved: bool) -> ToolResult:
            callers.set((*callers.get(), tool_context.agent_name))
            # Letting a call go on behind another one does not answer the tool's own question.
            unanswered = requested.decision is not None and not approved
            if unanswered:
                tool_context.tool_confirmation = None
            elif (
                approved
                and tool_context.tool_confirmation is None
                and await tool.check_require_confirmation(arguments, tool_context) is True
            ):
                tool_context.tool_confirmation = ToolConfirmation(confirmed=True)
            try:
                value = await tool.run_async(args=arguments, tool_context=tool_context)
            except BaseException as error:
                if not workflows.is_pause(error):
                    raise
                self.paused = True
                return ToolResult("The tool paused.", error=ErrorKind.INTERRUPTED, value=error)
            actions = tool_context.actions
            if unanswered and call.id in actions.requested_tool_confirmations:
                del actions.requested_tool_confirmations[call.id]
                actions.skip_summarization = None  # ADK cannot pause twice for one call.
                value = {"error": f"{tool.name} needs approval. To ask for that, call it again."}
            return convert.to_result(value)

        call = ToolCall(tool.name, args, tool_context.function_call_id or "")
        requested = kit.RequestedCall(call, invoke=kit.run_here(invoke), needs_approval=declared)
        result = await self.result(tool_context, requested)
        self.paused |= bool(tool_context.actions.requested_tool_confirmations)
        if (own := requested.own_result) is None:
            return convert.to_response(result)
        if workflows.is_pause(own.value):
            raise own.value
        if own.exception is not None and result.is_error:
            raise own.exception
        if requested.is_unchanged(result):
            return own.value
        return convert.to_response(result, convert.split(own.value)[1])


class _SessionTool(BaseTool):
    def __init__(self, run: AdkRun, definition: dict[str, Any]) -> None:
        super().__init__(name=definition["name"], description=definition["description"])
        self._run = run
        self._schema = definition["parameters"]
        vars(self).update(check_require_confirmation=run.awaits_answer, agentkit_governed=True)

    def _get_declaration(self) -> types.FunctionDeclaration:
        return types.FunctionDeclaration(
            name=self.name, description=self.description, parameters_json_schema=self._schema
        )

    async def run_async(self, *, args: dict[str, Any], tool_context: ToolContext) -> Any:
        call = ToolCall(self.name, args, tool_context.function_call_id or "")
        return convert.to_response(await self._run.result(tool_context, kit.RequestedCall(call)))


def _not_native(request: LlmRequest) -> set[str]:
    tools = request.tools_dict.items()
    return {name for name, tool in tools if isinstance(tool, _SessionTool) or convert.steers(tool)}


def _is_routed(tool: BaseTool) -> bool:
    return "agentkit_governed" in vars(tool)
