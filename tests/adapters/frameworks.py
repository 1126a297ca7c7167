"""Each real framework behind one small interface, driven by its own scripted model.

`host.say(text, *turns)` runs the agent, whose model makes each turn's (name, arguments) calls and
then says "Done.". It gives the ids of the calls that paused the run. `host.decide` resumes it.
The framework's state always goes through its serialized form, as it would between processes.
"""

import asyncio
import copy
import json
import pickle
from base64 import b64decode
from collections import namedtuple
from contextvars import ContextVar

import agents
import pydantic_ai
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool as langchain_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from agentkit.adapters.langchain import SessionMiddleware
from agentkit.adapters.openai_agents import SessionRunner
from agentkit.adapters.pydantic_ai import SessionCapability

agents.set_tracing_disabled(True)

Seen = namedtuple("Seen", "text is_error images")
Step = namedtuple("Step", "tools instructions")
speaking = ContextVar("speaking")  # the host whose script a shared model follows


def as_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


class Host:
    """Calls get the ids c1, c2 and so on. `seen` has the results as the model last saw them."""

    def __init__(self, session, *, mode="async", own=(), user="ana", extra=(), **options):
        self.mode, self.user = mode, user
        self.steps, self.seen, self.turns, self.count, self.saved = [], {}, [], 0, None
        self.build(session, list(own), list(extra), options)

    def beside(self, user):
        """Another conversation, on the very same agent and adapter."""
        other = copy.copy(self)
        other.user, other.steps, other.seen = user, [], {}
        return other

    def next_turn(self, tools, instructions):
        self.steps.append(Step(tools, instructions or ""))
        turn = self.turns.pop(0) if self.turns else []
        turn = turn() if callable(turn) else turn
        if isinstance(turn, Exception):
            raise turn
        self.count += len(turn)
        return [(f"c{n}", *call) for n, call in enumerate(turn, self.count - len(turn) + 1)]

    async def say(self, text, *turns):
        return await self.speak(text, None, turns)

    async def decide(self, decisions, *turns):
        """A decision is True, feedback that rejects, or edited arguments. The rest are approved."""
        return await self.speak(None, decisions, turns)

    async def speak(self, text, decisions, turns):
        self.turns = list(turns)
        token = speaking.set(self)
        try:
            return await self.run(text, decisions)
        finally:
            speaking.reset(token)

    def hand_over(self):
        return pickle.dumps((self.saved, self.count))

    def take_over(self, data):
        self.saved, self.count = pickle.loads(data)
        return self


class PydanticAi(Host):
    user_of = staticmethod(lambda context: context.deps)

    def build(self, session, own, extra, options):
        self.agent = pydantic_ai.Agent(
            FunctionModel(self.respond, stream_function=self.stream),
            instructions="Be brief.",
            tools=own,
            output_type=[str, pydantic_ai.DeferredToolRequests],
            capabilities=[*extra, SessionCapability(session, **options)],
        )

    def read(self, messages, info):
        for part in (part for message in messages for part in message.parts):
            if isinstance(part, pydantic_ai.ToolReturnPart):
                text, *images = part.content if isinstance(part.content, list) else [part.content]
                images = [image.data for image in images]
                self.seen[part.tool_call_id] = Seen(text, part.outcome != "success", images)
        return self.next_turn([tool.name for tool in info.function_tools], info.instructions)

    async def respond(self, messages, info):
        calls = speaking.get(self).read(messages, info)
        parts = [pydantic_ai.ToolCallPart(name, as_text(args), id) for id, name, args in calls]
        return pydantic_ai.ModelResponse(parts or [pydantic_ai.TextPart("Done.")])

    async def stream(self, messages, info):
        calls = speaking.get(self).read(messages, info)
        for index, (id, name, arguments) in enumerate(calls):
            yield {index: DeltaToolCall(name, as_text(arguments), tool_call_id=id)}
        if not calls:
            yield "Done."

    async def run(self, text, decisions):
        options = {"deps": self.user}
        if self.saved:
            history, paused = self.saved
            options["message_history"] = pydantic_ai.ModelMessagesTypeAdapter.validate_json(history)
        if decisions is not None:
            approvals = {id: self.approval(decisions.get(id, True)) for id in paused}
            options["deferred_tool_results"] = pydantic_ai.DeferredToolResults(approvals=approvals)
        if self.mode == "sync":
            result = await in_thread(self.agent.run_sync, text, **options)
            output = result.output
        elif self.mode == "stream":
            async with self.agent.run_stream(text, **options) as result:
                output = await result.get_output()
        else:
            result = await self.agent.run(text, **options)
            output = result.output
        self.output = output
        paused = [] if isinstance(output, str) else [call.tool_call_id for call in output.approvals]
        self.saved = result.all_messages_json(), paused
        return paused

    def approval(self, decision):
        if isinstance(decision, str):
            return pydantic_ai.ToolDenied(decision)
        return decision is True or pydantic_ai.ToolApproved(override_args=decision)


class OpenAiAgents(Host):
    user_of = staticmethod(lambda context: context.context["user"])

    def build(self, session, own, extra, options):
        step = ModelStep.respond(lambda call: speaking.get(self).respond(call))
        model = ScriptedModel([step] * 30)
        tools = [agents.function_tool(function) for function in own]
        agent = agents.Agent("helper", instructions="Be brief.", model=model, tools=tools)
        self.runner = SessionRunner(agent, session, **options)

    def respond(self, call):
        for item in call.input:
            if item.get("type") == "function_call_output":
                output = item["output"]
                text, *images = [{"text": output}] if isinstance(output, str) else output
                images = [b64decode(image["image_url"].partition(",")[2]) for image in images]
                is_error = text["text"].startswith("Error: ")
                self.seen[item["call_id"]] = Seen(text["text"], is_error, images)
        calls = self.next_turn([tool.name for tool in call.tools], call.system_instructions)
        items = [function_call(name, arguments, call_id=id) for id, name, arguments in calls]
        return items or [assistant_message("Done.")]

    async def run(self, text, decisions):
        history, state = self.saved or ([], None)
        input = [*history, {"role": "user", "content": text}]
        if decisions is not None:
            input = await agents.RunState.from_string(self.runner.agent, state)
            for item in input.get_interruptions():
                decision = decisions.get(item.call_id, True)
                if isinstance(decision, str):
                    input.reject(item, rejection_message=decision)
                elif decision:
                    input.approve(item, always_approve=decision is ...)
        options = {"context": {"user": self.user}, "max_turns": 20}
        if self.mode == "sync":
            result = await in_thread(self.runner.run_sync, input, **options)
        elif self.mode == "stream":
            result = self.runner.run_streamed(input, **options)
            async for _ in result.stream_events():
                pass
        else:
            result = await self.runner.run(input, **options)
        self.saved = result.to_input_list(), result.interruptions and result.to_state().to_string()
        return [item.call_id for item in result.interruptions]


class ChatModel(BaseChatModel):
    respond: object

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self.bind(tools=tools)

    def _generate(self, messages, stop=None, run_manager=None, tools=(), **options):
        return ChatResult(generations=[ChatGeneration(message=self.respond(messages, tools))])


class LangChain(Host):
    user_of = staticmethod(lambda runtime: runtime.context["user"])

    def build(self, session, own, extra, options):
        self.saver = InMemorySaver()
        self.middleware = SessionMiddleware(session, **options)
        extra = extra if ... in extra else [*extra, ...]
        self.agent = create_agent(
            ChatModel(respond=lambda *given: speaking.get(self).respond(*given)),
            [langchain_tool(each) if not hasattr(each, "name") else each for each in own],
            system_prompt="Be brief.",
            middleware=[self.middleware if each is ... else each for each in extra],
            checkpointer=self.saver,
        )

    def respond(self, messages, tools):
        ids = [message.tool_call_id for message in messages if isinstance(message, ToolMessage)]
        asked = [c["id"] for m in messages if isinstance(m, AIMessage) for c in m.tool_calls]
        assert sorted(ids) == sorted(asked)
        for message in messages:
            if isinstance(message, ToolMessage):
                images = [b64decode(b["base64"]) for b in message.content_blocks if "base64" in b]
                self.seen[message.tool_call_id] = Seen(
                    message.text, message.status == "error", images
                )
        names = [
            tool["function"]["name"] if isinstance(tool, dict) else tool.name for tool in tools
        ]
        calls = [
            {"id": id, "function": {"name": name, "arguments": as_text(arguments) or "{}"}}
            for id, name, arguments in self.next_turn(names, messages[0].text)
        ]
        return AIMessage("" if calls else "Done.", additional_kwargs={"tool_calls": calls})

    async def run(self, text, decisions):
        input = {"messages": [{"role": "user", "content": text}]}
        if decisions is not None:
            answers = [self.answer(name, decisions.get(id, True)) for id, name in self.saved]
            input = Command(resume={"decisions": answers})
        self.config = {"configurable": {"thread_id": self.user}}
        options = {"config": self.config, "context": {"user": self.user}}
        if self.mode == "sync":
            await in_thread(self.agent.invoke, input, **options)
        elif self.mode == "stream":
            modes = ["messages", "updates", "values"]
            self.events = [e async for e in self.agent.astream(input, stream_mode=modes, **options)]
        else:
            self.output = await self.agent.ainvoke(input, **options)
        state = await self.agent.aget_state(self.config)
        turn = [m for m in state.values["messages"] if isinstance(m, AIMessage)][-1].tool_calls
        self.saved = [
            next(
                (c["id"], c["name"])
                for c in turn
                if c["name"] == r["name"] and c["args"] in ({}, r["args"])
            )
            for interrupt in state.interrupts
            for r in interrupt.value["action_requests"]
        ]
        return [id for id, _ in self.saved]

    def answer(self, name, decision):
        if isinstance(decision, str):
            return {"type": "reject", "message": decision}
        if decision is True:
            return {"type": "approve"}
        return {"type": "edit", "edited_action": {"name": name, "args": decision}}

    def hand_over(self):
        saver = self.saver
        storage = {thread: dict(spaces) for thread, spaces in saver.storage.items()}
        return pickle.dumps((super().hand_over(), storage, dict(saver.writes), dict(saver.blobs)))

    def take_over(self, data):
        data, storage, writes, blobs = pickle.loads(data)
        for thread, spaces in storage.items():
            self.saver.storage[thread].update(spaces)
        self.saver.writes.update(writes)
        self.saver.blobs.update(blobs)
        return super().take_over(data)


async def in_thread(function, *arguments, **options):
    """A synchronous entry point needs a thread without a running loop."""

    def run():
        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        try:
            return function(*arguments, **options)
        finally:
            asyncio.set_event_loop(None)
            loop.close()

    return await asyncio.to_thread(run)


HOSTS = {"pydantic_ai": PydanticAi, "openai_agents": OpenAiAgents, "langchain": LangChain}
