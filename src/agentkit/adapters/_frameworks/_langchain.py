"""The state of one LangGraph invocation, and conversions to and from LangChain's messages."""

import asyncio
import threading
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Container,
    Iterable,
    Iterator,
    Sequence,
)
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Literal, Self, TypeVar

from anyio.from_thread import start_blocking_portal

from agentkit._util.errors import needs_extra
from agentkit.adapters import kit
from agentkit.adapters.kit import AgentRun, RunFactory, Turn
from agentkit.tools import ErrorKind, ToolResult

with needs_extra("langchain"):
    from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
    from langchain_core.messages.tool import ToolMessage
    from langgraph.channels import UntrackedValue
    from langgraph.errors import GraphBubbleUp
    from langgraph.runtime import get_runtime


T = TypeVar("T")

_PLACEHOLDER = {"error": ErrorKind.NEEDS_APPROVAL.value}


class GraphRun(dict[str, Any]):
    """Holds the run for the nodes of one invocation. They may be in many tasks or threads.

    Streams and snapshots show even the private keys of a state, so this looks like an empty dict.

    Attributes:
        natives: The agent's own tools that this invocation has met, if they are governed.
        noted: The `id()` of each of those.
        refused_last_tool: A `return_direct` tool was refused, so the run must not end on it.
    """

    def __init__(self) -> None:
        self.natives: dict[str, tuple[object, kit.NativeTool]] = {}
        self.noted: set[int] = set()
        self.refused_last_tool = False
        self._lock = threading.Lock()
        self._opened: Future[AgentRun] | None = None
        self._run: AgentRun | None = None
        self._users = 0
        self._has_begun = False
        self._outcome: Literal["success", "failed", "unknown"] | None = None
        self._turn: tuple[object, Turn] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, ()

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __del__(self) -> None:
        # LangGraph has no hook for an invocation that stops in a node which is not ours.
        if self._run is not None:
            self._run.close()

    @asynccontextmanager
    async def use(
        self, runs: RunFactory[Any], history: Sequence[BaseMessage]
    ) -> AsyncIterator[AgentRun]:
        """Yield the run. After a failure, a pause or `finish`, the last node to leave ends it."""
        run = await self._open(runs)
        with self._lock:
            self._users += 1
            # This opens a new request if other middleware caught a failure that ended the last one.
            if not self._has_begun:
                prompts = [message for message in history if isinstance(message, HumanMessage)]
                run.begin(str(prompts[-1].text) if prompts else "")
                self._has_begun = True
        try:
            yield run
        except BaseException as error:
            failed = isinstance(error, Exception) and not isinstance(error, GraphBubbleUp)
            self._outcome = self._outcome or ("failed" if failed else "unknown")
            raise
        finally:
            with self._lock:
                self._users -= 1
                outcome = None if self._users else self._outcome
            if outcome is not None:
                self._outcome, self._has_begun = None, False
                await run.end(outcome)

    def declare(self, run: AgentRun, tools: Iterable[tuple[object, kit.NativeTool]]) -> None:
        """Add these tools to the run's. Each replaces any earlier one of its name."""
        with self._lock:
            natives = self.natives | {native.name: (tool, native) for tool, native in tools}
            run.declare(native for _, native in natives.values())
            self.natives, self.noted = natives, {id(tool) for tool, _ in natives.values()}

    def finish(self) -> None:
        self._outcome = "success"

    async def _open(self, runs: RunFactory[Any]) -> AgentRun:
        with self._lock:
            first = self._opened is None
            opened = self._opened = self._opened or Future()
        if not first:
            return self._run or await asyncio.shield(asyncio.wrap_future(opened))
        try:
            self._run = await runs.open(get_runtime(), inherit=False)
        except BaseException as error:
            opened.set_exception(error)
            raise
        opened.set_result(self._run)
        return self._run

    @contextmanager
    def turn(self, run: AgentRun, request: Any) -> Iterator[Turn]:
        """Yield the turn for the session's calls in this step of the graph."""
        runtime = request.runtime
        step = runtime.config["metadata"]["langgraph_step"]
        with self._lock:
            if self._turn is None or self._turn[0] != step:
                parallel = runtime.config.get("max_concurrency") != 1
                self._turn = step, run.turn(parallel=parallel)
                for call_id in unanswered(request.state["messages"], run.other_tools):
                    self._turn[1].expect(call_id)
            turn = self._turn[1]
        with turn.in_hooks(request.tool_call["id"]):
            yield turn


class PerInvocation(UntrackedValue[GraphRun]):
    """A key of the graph's state that is new in each invocation, and is never checkpointed."""

    def from_checkpoint(self, checkpoint: Any) -> Self:
        channel = super().from_checkpoint(checkpoint)
        channel.update([GraphRun()])
        return channel


def blocking(function: Callable[..., Awaitable[T]], *arguments: Any) -> T:
    """Run `function` on a loop in a new thread, because this thread may have a loop already."""
    with start_blocking_portal() as portal:
        return portal.call(function, *arguments)


def with_instructions(system: SystemMessage | None, text: str) -> SystemMessage | None:
    if not text or system is None:
        return SystemMessage(text) if text else system
    if isinstance(system.content, str):
        return system.model_copy(update={"content": f"{system.content}\n\n{text}"})
    return system.model_copy(update={"content": [*system.content, {"type": "text", "text": text}]})


def answered(history: Sequence[BaseMessage]) -> Iterator[str]:
    return (message.tool_call_id for message in history if isinstance(message, ToolMessage))


def unanswered(history: Sequence[BaseMessage], others: Container[str]) -> list[str]:
    """The ids of the session's calls in the last turn that have no result, in the model's order."""
    calls, since = _last_turn(history)
    done = {*answered(since)}
    return [call["id"] for call in calls if call["name"] not in others and call["id"] not in done]


def placeholders(history: Sequence[BaseMessage]) -> list[ToolMessage]:
    """The last turn's results that stand in for waiting calls, unless the user has moved on."""
    _, since = _last_turn(history)
    if any(isinstance(message, HumanMessage) for message in since):
        return []
    results = (message for message in since if isinstance(message, ToolMessage))
    return [message for message in results if message.artifact == _PLACEHOLDER]


def _last_turn(history: Sequence[BaseMessage]) -> tuple[list[Any], Sequence[BaseMessage]]:
    for index in reversed(range(len(history))):
        if isinstance(message := history[index], AIMessage):
            return message.tool_calls, history[index + 1 :]
    return [], []


def from_result(name: str, result: ToolResult) -> ToolMessage:
    text, images = kit.model_content(result)
    blocks = [{"type": "image", "mime_type": kind, "base64": data} for kind, data in images]
    return ToolMessage(
        [{"type": "text", "text": text}, *blocks] if blocks else text,
        name=name,
        tool_call_id=result.call_id,
        status="error" if result.is_error else "success",
        artifact=None if result.error is None else {"error": result.error.value},
    )
