"""Routes one of a LangChain model's calls through the session."""

import asyncio
import dataclasses
import json
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any

from anyio.from_thread import start_blocking_portal

from agentkit._util.errors import needs_extra
from agentkit.adapters import kit
from agentkit.adapters._frameworks import _langchain as graph
from agentkit.adapters._frameworks import _langchain_approvals as approvals
from agentkit.adapters._frameworks._langchain_reply import is_cut_off
from agentkit.adapters._frameworks._langchain_tools import GraphTools, watched
from agentkit.tools import ErrorKind, ToolCall, ToolResult

with needs_extra("langchain"):
    from langchain.agents.middleware.types import ToolCallRequest
    from langchain_core.messages import ToolMessage, convert_to_messages
    from langchain_core.tools import BaseTool
    from langgraph.errors import GraphBubbleUp, GraphInterrupt
    from langgraph.prebuilt import ToolRuntime
    from langgraph.types import Command
    from pydantic import ValidationError

_MEDIA = ("image", "image_url", "file", "audio", "video")
# OpenAI takes the result of a custom tool only in a block of this type.
_CUSTOM_OUTPUT = "custom_tool_call_output"
# `ToolSearchMiddleware` marks its own tools with this key of their metadata, and never lists those.
_SEARCH_MARK = "langchain_tool_search"


class GraphCall:
    """One call on its way through the later middleware, which may change it or try it again."""

    def __init__(self, tools: GraphTools, request: ToolCallRequest) -> None:
        self._tools = tools
        self._run = tools.run
        self._request = request
        self._id = request.tool_call["id"] or ""
        self._last_attempt: kit.RequestedCall | None = None
        # What the session made of the last attempt's exception, if it changed the text.
        self._failure: ToolResult | None = None

    @contextmanager
    def route(self) -> Iterator[ToolCallRequest]:
        """Give the request a tool that calls the session, so later middleware sees the call."""
        tools, request = self._tools, self._request
        tools.note(request.runtime.tools)
        if request.tool is not None and tools.schemas is None:
            yield request
            return
        name = request.tool_call["name"]
        with tools.graph_run.turn(self._run, request) as turn:

            async def answer(arguments: dict[str, Any]) -> ToolMessage:
                return graph.from_result(name, await turn.result(self._requested(name, arguments)))

            def govern(_: object, changes: dict[str, Any]) -> None:
                if "tool" in changes:
                    changes["tool"] = self._governed(turn, changes["tool"])

            tool = request.tool
            if tool is None and name not in tools.graph_run.natives:
                tool = _SessionTool(name=name, description="", args_schema={}, answer=answer)
            if tools.schemas is not None:
                request = watched(request, govern)
            yield request.override(tool=tool)  # type: ignore[arg-type]

    def finish(self, output: Any) -> Any:
        """Take what the later middleware made of the call, and give the call's result."""
        if isinstance(output, Command) and output.graph == Command.PARENT:
            self._tools.graph_run.finish()  # No later hook is called after such a handoff.
            if self._tools.schemas is not None:
                target = f"the target of {self._request.tool_call['name']}"
                self._run.warn_ungoverned([f"{target}, unless it has a SessionMiddleware too"])
        if self._failure is not None:
            output = _with_text(output, self._failure)
        tool, _ = self._tools.graph_run.natives.get(self._request.tool_call["name"], (None, None))
        is_custom = (
            isinstance(tool, BaseTool) and (tool.metadata or {}).get("type") == "custom_tool"
        )
        if is_custom and isinstance(output, ToolMessage) and isinstance(output.content, str):
            output.content = [{"type": _CUSTOM_OUTPUT, "output": output.content}]
        return output

    def _requested(self, name: str, arguments: dict[str, Any]) -> kit.RequestedCall:
        cut_off = is_cut_off(self._request.state["messages"], self._id)
        call = ToolCall(name, kit.as_sent(arguments), self._id, cut_off=cut_off)
        return kit.RequestedCall(call, approvals.stored_decision(self._request))

    def _attempt(self, name: str, arguments: dict[str, Any]) -> kit.RequestedCall:
        """A native call. A decision covers its first attempt, and retries that change nothing."""
        requested, last = self._requested(name, arguments), self._last_attempt
        if last is not None and last.call == requested.call and last.own_result is not None:
            return last
        if last is not None:
            requested.decision = None
        self._last_attempt = requested
        return requested

    def _governed(self, turn: kit.Turn, tool: BaseTool | None) -> Any:
        """A copy of `tool` that goes through the session. LangChain injects into it as usual."""
        if tool is None or isinstance(tool, _SessionTool) or "ainvoke" in vars(tool):
            return tool
        self._tools.note([tool])
        call = partial(self._call_native, turn, tool)

        async def ainvoke(input: Any, config: Any = None) -> Any:
            return await call(input, lambda changed: tool.ainvoke(changed, config))

        def invoke(input: Any, config: Any = None) -> Any:
            return _in_this_thread(partial(call, input), partial(tool.invoke, config=config))

        copy = tool.model_copy()
        vars(copy).update(ainvoke=ainvoke, invoke=invoke)
        return copy

    def _for_search(self, runtime: Any) -> Any:
        """Keep hidden tools out of LangChain's search. It would raise if they were missing."""
        marked, find = {"metadata": {_SEARCH_MARK: True}}, self._run.session.find_tool
        tools = [
            each if find(each.name) else each.model_copy(update=marked) for each in runtime.tools
        ]
        return dataclasses.replace(runtime, tools=tools)

    async def _call_native(
        self,
        turn: kit.Turn,
        tool: BaseTool,
        input: dict[str, Any],
        run_tool: Callable[[Any], Awaitable[Any]],
    ) -> Any:
        assert self._tools.schemas is not None
        # LangChain has dropped the model's values for these. All other arguments are judged.
        hidden = {key for key, value in input["args"].items() if isinstance(value, ToolRuntime)}
        hidden |= self._tools.schemas.read(tool)[1]
        injected = {key: value for key, value in input["args"].items() if key in hidden}
        given = {key: value for key, value in input["args"].items() if key not in hidden}
        if _SEARCH_MARK in (tool.metadata or {}) and "runtime" in injected:
            injected["runtime"] = self._for_search(injected["runtime"])

        async def invoke(arguments: dict[str, Any], approved: bool) -> ToolResult:
            arguments = {key: value for key, value in arguments.items() if key not in hidden}
            try:
                output = await run_tool({**input, "args": arguments | injected})
            except GraphBubbleUp as signal:
                return ToolResult("The tool paused.", error=ErrorKind.INTERRUPTED, exception=signal)
            except ValidationError as invalid:  # LangChain tells the model, and the run goes on.
                return ToolResult(str(invalid), error=ErrorKind.FAILED, exception=invalid)
            if _count_subgraph(self._request) and not requested.governed_inside:
                self._run.warn_ungoverned([f"the tools inside {tool.name}"])
            texts, failed = [], False
            for message in _answers(output, input["id"]):
                texts.append(_split(message.content)[0])
                failed |= message.status == "error"
            error = ErrorKind.FAILED if failed else None
            return ToolResult("\n".join(texts), value=output, error=error)

        requested = self._attempt(tool.name, given)
        requested.invoke = kit.run_here(invoke)
        self._failure = None
        result = await turn.result(requested)
        own = requested.own_result
        if own is not None and own.exception is not None and result.is_error:
            if isinstance(own.exception, GraphInterrupt):
                self._run.wait_again(requested)
            self._failure = None if requested.is_unchanged(result) else result
            raise own.exception
        if own is None or own.value is None:
            if tool.return_direct and result.is_error:
                self._tools.graph_run.refused_last_tool = True
            return graph.from_result(tool.name, result)
        return own.value if requested.is_unchanged(result) else _with_text(own.value, result)


class _SessionTool(BaseTool):
    answer: Callable[[dict[str, Any]], Awaitable[ToolMessage]]

    async def _arun(self, /, **arguments: Any) -> ToolMessage:
        return await self.answer(arguments)

    def _run(self, /, **arguments: Any) -> ToolMessage:
        return graph.blocking(self.answer, arguments)


def _count_subgraph(request: ToolCallRequest) -> int:
    """Advance LangGraph's count of the graphs that this call has run, and give the old count.

    No public API tells whether a tool has run a graph, such as another agent.
    """
    scratchpad = request.runtime.config["configurable"].get("__pregel_scratchpad")
    return scratchpad.subgraph_counter() if scratchpad else 0


def _in_this_thread(
    call: Callable[[Any], Coroutine[Any, Any, Any]], run_tool: Callable[[Any], Any]
) -> Any:
    """Run `call` on a loop in another thread, and the tool here, where LangChain would run it."""
    jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()

    async def hand_back(input: Any) -> Any:
        done: Future[Any] = Future()
        jobs.put((partial(copy_context().run, run_tool, input), done))
        return await asyncio.wrap_future(done)

    with start_blocking_portal() as portal:
        answer = portal.start_task_soon(call, hand_back)
        answer.add_done_callback(lambda _: jobs.put(None))
        for job, done in iter(jobs.get, None):
            if done.set_running_or_notify_cancel():
                try:
                    done.set_result(job())
                except BaseException as error:
                    done.set_exception(error)
        return answer.result()


def _messages(command: Command[Any]) -> list[Any]:
    given = command.update.get("messages", []) if isinstance(command.update, dict) else []
    return convert_to_messages(given if isinstance(given, list) else [given])


def _answers(output: Any, call_id: str) -> Iterator[ToolMessage]:
    """The messages that answer the call, in a tool's message, `Command`, or list of these."""
    if isinstance(output, list | Command):
        for each in output if isinstance(output, list) else _messages(output):
            yield from _answers(each, call_id)
    elif isinstance(output, ToolMessage) and output.tool_call_id == call_id:
        yield output


def _split(content: Any) -> tuple[str, list[Any]]:
    """The text of a message's content, and its media blocks."""
    texts, media = [], []
    for block in content if isinstance(content, list) else [content]:
        kind = block.get("type") if isinstance(block, dict) else None
        if kind in _MEDIA:
            media.append(block)
        else:
            text = block.get("text", block) if kind == "text" else block
            text = block.get("output", block) if kind == _CUSTOM_OUTPUT else text
            texts.append(text if isinstance(text, str) else json.dumps(text, default=str))
    return "\n".join(texts), media


def _with_text(output: Any, result: ToolResult) -> Any:
    """The output with the session's text in place of its own. Artifacts and updates stay."""
    if isinstance(output, list):
        return [_with_text(each, result) for each in output]
    if isinstance(output, Command) and (messages := _messages(output)):
        update = {**output.update, "messages": _with_text(messages, result)}  # type: ignore[dict-item]
        return dataclasses.replace(output, update=update)
    if not isinstance(output, ToolMessage) or output.tool_call_id != result.call_id:
        return output
    _, media = _split(output.content)
    content = [{"type": "text", "text": result.text}, *media] if media else result.text
    status = "error" if result.is_error else "success"
    return output.model_copy(update={"content": content, "status": status})
