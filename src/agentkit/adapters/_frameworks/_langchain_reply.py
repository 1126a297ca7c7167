"""Repairs the calls in a LangChain model's reply, and tells which of them was cut off."""

import json
import os
import re
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from agentkit._util.errors import needs_extra
from agentkit.adapters import kit
from agentkit.adapters._frameworks import _langchain as graph
from agentkit.tools import ToolCall

with needs_extra("langchain"):
    from langchain.agents.middleware import ModelRequest
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
    from langchain_core.messages.tool import ToolCallChunk, tool_call
    from langchain_core.tracers.context import register_configure_hook

# Each provider's integration keeps the provider's own words for why a reply ended.
_STOP_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_CUT_OFF = {
    *("length", "max_tokens", "model_context_window_exceeded"),
    *("content_filter", "refusal", "incomplete"),
}
# A reply whose order is lost has, under this key of its metadata, the ids that may have been last.
_MAYBE_LAST = "agentkit_maybe_last"
_ILLEGAL_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")


class StreamedCalls(BaseCallbackHandler):
    """Records the text of streamed calls. The reply has only LangChain's completion of it."""

    run_inline = ignore_chat_model = True

    def __init__(self) -> None:
        self._run_id: object = None
        self._chunks: list[AIMessageChunk] = []

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **details: Any) -> None:
        if getattr(getattr(chunk, "message", None), "tool_call_chunks", None):
            if self._run_id != details["run_id"]:  # Other middleware has tried the model again.
                self._run_id, self._chunks = details["run_id"], []
            self._chunks.append(chunk.message)

    def calls(self) -> list[ToolCallChunk]:
        return (self._chunks[0] + self._chunks[1:]).tool_call_chunks if self._chunks else []


_recorder: ContextVar[StreamedCalls | None] = ContextVar("agentkit_streamed_calls", default=None)
register_configure_hook(_recorder, inheritable=False)


@contextmanager
def recording() -> Iterator[StreamedCalls]:
    token = _recorder.set(streamed := StreamedCalls())
    try:
        yield streamed
    finally:
        _recorder.reset(token)


def repaired(
    run: kit.AgentRun, request: ModelRequest[Any], response: Any, streamed: StreamedCalls
) -> Any:
    def is_ours(name: str) -> bool:
        if request.response_format is None:
            return name not in run.other_tools
        # The tools for structured output are in no list that middleware sees.
        return run.load(name)

    answered = {*graph.answered(response.result)}  # These are calls for structured output.
    for message in response.result:
        if isinstance(message, AIMessage):
            chunks = streamed.calls()
            _undo_completion(message, chunks, is_ours)
            _adopt_invalid_calls(message, chunks, is_ours)
            for call in message.tool_calls:
                sent = ToolCall(call["name"], call["args"], "")
                if call["id"] not in answered and (meant := run.repair(sent)) is not sent:
                    call["args"] = kit.as_mapping(meant.arguments)
                    _rename(message, call, meant.name)
    return response


def is_cut_off(history: Sequence[BaseMessage], call_id: str) -> bool:
    """Whether the provider may have ended its last reply at this call."""
    reply = next((each for each in reversed(history) if isinstance(each, AIMessage)), None)
    if reply is None or not reply.tool_calls:
        return False
    metadata = reply.response_metadata
    is_last = call_id == reply.tool_calls[-1]["id"] or call_id in metadata.get(_MAYBE_LAST, ())
    return is_last and any(str(metadata.get(key)).lower() in _CUT_OFF for key in _STOP_KEYS)


def with_legal_names(message: Any, own: Container[str]) -> Any:
    """OpenAI refuses a history that has a call of a name such as `multi_tool_use.parallel`."""
    for index, call in enumerate(getattr(message, "tool_calls", ())):
        if call["name"] not in own and _ILLEGAL_IN_NAME.search(call["name"]):
            message = message.model_copy(deep=True)
            _rename(message, message.tool_calls[index], _ILLEGAL_IN_NAME.sub("_", call["name"]))
    return message


def _undo_completion(
    message: AIMessage, chunks: list[ToolCallChunk], is_ours: Callable[[str], bool]
) -> None:
    """Where streamed arguments are not JSON, let the session read them in place of LangChain."""
    for chunk in chunks:
        try:
            json.loads(chunk["args"] or "{}")
        except ValueError:
            completed = AIMessageChunk(content="", tool_call_chunks=[chunk]).tool_calls
            has_own_id = sum(each["id"] == chunk["id"] for each in chunks) == 1
            for call in message.tool_calls:
                is_same = call["id"] == chunk["id"] if has_own_id else call in completed
                if is_same and is_ours(call["name"]):
                    call["args"] = kit.as_mapping(chunk["args"])


def _adopt_invalid_calls(
    message: AIMessage, chunks: list[ToolCallChunk], is_ours: Callable[[str], bool]
) -> None:
    """Turn calls with invalid JSON into ordinary calls, and give each call a unique id.

    Invalid JSON would otherwise end the run. Results and decisions find their call by its id.
    """
    calls, valid = message.tool_calls, len(message.tool_calls)
    for bad in message.invalid_tool_calls[:]:
        if bad["name"] and is_ours(bad["name"]):
            message.invalid_tool_calls.remove(bad)
            calls.append(
                tool_call(name=bad["name"], args=kit.as_mapping(bad["args"]), id=bad["id"])
            )
    taken = set()
    for call in calls:
        if not call["id"] or call["id"] in taken:
            call["id"] = f"call_{os.urandom(12).hex()}"
        taken.add(call["id"])
    if 0 < valid < len(calls):  # LangChain's two lists do not tell the model's order.
        order = [_call_id(each) for each in chunks or message.content]
        if taken.issubset(order):
            calls.sort(key=lambda call: order.index(call["id"]))
        else:
            message.response_metadata[_MAYBE_LAST] = [calls[valid - 1]["id"]]


def _rename(message: AIMessage, call: Any, name: str) -> None:
    """Some providers get the history from a message's content blocks, so those change too."""
    call["name"] = name
    for block in message.content:
        if isinstance(block, dict) and "name" in block and _call_id(block) == call["id"]:
            block["name"] = name


def _call_id(block: Any) -> Any:
    return block.get("call_id") or block.get("id") if isinstance(block, dict) else None
