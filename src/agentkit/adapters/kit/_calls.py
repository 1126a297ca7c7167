"""The calls that an adapter hands to a run, and conversions of their arguments and results."""

import asyncio
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator, Mapping
from contextvars import Context, ContextVar, copy_context
from typing import Any, ParamSpec, TypeVar

import attrs

from agentkit.adapters._formats._convert import legal_content
from agentkit.errors import ToolError
from agentkit.session import ApprovalRequest, Decision
from agentkit.tools import ToolCall, ToolResult

P = ParamSpec("P")
T = TypeVar("T")

# Frameworks need arguments as a mapping, so text that is not a JSON object goes under this key.
_UNPARSED = "INVALID_JSON"

# The context in which the running turn started. What differs from it was set by the session.
turn_context: ContextVar[Context] = ContextVar("agentkit_turn_context")


@attrs.define(eq=False)
class RequestedCall:
    """A call that the framework is about to make.

    To retry a native call that has run, hand over the same object again. Its decision still counts.

    Attributes:
        call: The call, with the tool name that the model used.
        decision: The host's decision, if the call had paused the run.
        invoke: For a native tool, has the framework run it. It gets the final arguments, and
            whether a person approved them. It returns the text that the model would read, with
            the framework's own result as `value`.
        needs_approval: The framework itself wants approval for this call. The session then asks.
        own_result: What `invoke` returned, or a `failed` result with the `exception` that it
            raised. It is `None` if the tool did not run to its end.
        governed_inside: The tool has started a run that an adapter governs.
    """

    call: ToolCall
    decision: Decision | None = None
    invoke: Callable[[dict[str, Any], bool], Awaitable[ToolResult]] | None = attrs.field(
        default=None, kw_only=True
    )
    needs_approval: bool = attrs.field(default=False, kw_only=True)
    own_result: ToolResult | None = attrs.field(default=None, init=False)
    governed_inside: bool = attrs.field(default=False, init=False)

    def is_unchanged(self, result: ToolResult) -> bool:
        """Whether `result` says what the native tool said, so its own result can go out as is."""
        own = self.own_result
        return own is not None and (own.text, own.error) == (result.text, result.error)


@attrs.frozen
class WaitingCall:
    """A call that has paused the run. Without a `request`, it only waits behind another call."""

    call: ToolCall
    request: ApprovalRequest | None

    def details(self) -> dict[str, Any]:
        """JSON for whoever decides: `reason`, `arguments`, `needs_approval`, and any `rules`."""
        request = self.request
        return {
            "reason": request.reason if request else "It waits for an earlier call.",
            "arguments": (request or self).call.arguments,
            "needs_approval": request is not None,
            **({"rules": request.rules} if request and request.rules else {}),
        }


def as_mapping(arguments: Any) -> dict[str, Any]:
    """Turn any arguments into a mapping, so that the session, not the framework, refuses them."""
    try:
        return ToolCall("", arguments, "").parsed_arguments()
    except ToolError:
        return dict(arguments) if isinstance(arguments, Mapping) else {_UNPARSED: arguments}


def as_sent(arguments: Mapping[str, Any]) -> str | Mapping[str, Any]:
    """The reverse of `as_mapping`."""
    text = arguments.get(_UNPARSED)
    return text if isinstance(text, str) and as_mapping(text) == arguments else arguments


def model_content(result: ToolResult) -> tuple[str, list[tuple[str, str]]]:
    """Text that is never blank, and the media type and base64 of each image that can be sent."""
    return legal_content(result)


def run_here(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Awaitable[T]]:
    """Bind an `invoke` function to the current event loop and context variables.

    A turn runs in the task of its first call, but frameworks keep each call's state in that
    call's own context. The function also sees the variables that the session's extensions set.
    """
    loop, here = asyncio.get_running_loop(), copy_context()

    async def bound(*arguments: P.args, **keywords: P.kwargs) -> T:
        context, outside = here.copy(), turn_context.get()
        for variable, value in copy_context().items():
            if variable not in outside or outside[variable] is not value:
                context.run(variable.set, value)
        work = function(*arguments, **keywords)
        if loop is asyncio.get_running_loop():
            return await _in_context(context, work)
        return await asyncio.wrap_future(context.run(asyncio.run_coroutine_threadsafe, work, loop))

    return bound


@types.coroutine
def _in_context(context: Context, work: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
    """Await `work` with the variables of `context`, without the cost of another task."""
    step: Callable[[Any], Any] = work.send
    given: Any = None
    while True:
        try:
            awaited = context.run(step, given)
        except StopIteration as stop:
            result: T = stop.value
            return result
        try:
            step, given = work.send, (yield awaited)
        except BaseException as error:
            step, given = work.throw, error
