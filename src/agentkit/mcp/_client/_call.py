"""Sends one call over an open connection, and turns each way of failing into a result."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio
from mcp import MCPError, types
from mcp.client import InputRequiredRoundsExceededError
from pydantic import ValidationError

from agentkit.mcp._client._failures import is_disconnect, was_not_run
from agentkit.mcp._client._requests import call_resource_tool, call_tool
from agentkit.mcp._client._sdk_versions import AuthorizationRequiredError, OAuthError
from agentkit.mcp._definitions import Definition
from agentkit.tools import ErrorKind, ToolContext, ToolResult

if TYPE_CHECKING:
    from agentkit.mcp._client._connection import ServerConnection

_CHECK_FIRST = "It may have done its work, so check before you call it again."


async def send_call(
    connection: "ServerConnection",
    definition: Definition,
    arguments: dict[str, Any],
    context: ToolContext,
    tool_due: float | None,
) -> ToolResult | None:
    """Call a tool. Return `None` if the server certainly never ran the call.

    The connection is then retired, and has `needs_sign_in` if that was the cause.

    Args:
        tool_due: When the session cancels the call, if the tool has a timeout of its own.
    """
    if connection.client is None or connection.scope.cancel_called:
        return None
    name, child, hangs = definition["name"], connection.transport.child, connection.hangs
    start, started = child.queued if child else 0, anyio.current_time()
    timeout = connection.owner.spec.timeout if tool_due is None else None
    kind, bare = ErrorKind.FAILED, False
    cut_off = f"was cut off before it answered {name}: outcome unknown. {_CHECK_FIRST}"
    unfinished_before = connection.transport.unfinished_answers

    def is_first_round() -> bool:
        """A call can take several requests, and the server may have done work in an earlier one."""
        return connection.transport.unfinished_answers == unfinished_before

    try:
        result = await _exchange(connection, definition, arguments, context, timeout)
    except anyio.get_cancelled_exc_class():
        hangs.unanswered(started, tool_due or started + (timeout or math.inf))
        raise
    except TimeoutError:
        hangs.unanswered(started, started)
        what = f"did not answer {name} within {timeout:g} s. {_CHECK_FIRST}"
        kind, bare = ErrorKind.TIMEOUT, True
    except AuthorizationRequiredError as error:
        connection.needs_sign_in = error
        connection.retire()
        if is_first_round():
            return None
        what = cut_off
    except MCPError as error:
        if is_disconnect(error):
            connection.retire()
            if child is not None:
                await connection.closed.wait()
            is_unread = child is not None and child.consumed <= start
            if is_unread or (was_not_run(error) and is_first_round()):
                return None
            what = cut_off
        else:
            hangs.answered()
            what, bare = await _refusal(connection, name, error, context), child is not None
    except OAuthError as error:
        verb = "run" if is_first_round() else "finish"
        what, bare = f"did not {verb} {name}, as OAuth failed: {connection.cause(error)}.", True
    except InputRequiredRoundsExceededError:
        what, bare = f"kept asking questions, and did not finish {name}.", True
    except ValidationError:
        what = f"ran {name}, but its answer is not a valid result. {_CHECK_FIRST}"
    else:
        hangs.answered()
        if result.is_error:
            return result.replace(text=connection.transport.hider()(result.text))
        return result
    return ToolResult(connection.message(what, bare=bare), error=kind)


async def _exchange(
    connection: "ServerConnection",
    definition: Definition,
    arguments: dict[str, Any],
    context: ToolContext,
    timeout: float | None,
) -> ToolResult:
    client, name = connection.client, definition["name"]
    assert client is not None
    if "resources" in definition:
        work = partial(call_resource_tool, client, connection.owner.spec.name, name, arguments)
    else:
        work = partial(call_tool, client, name, arguments, context)
    # The SDK's own timeout misses a stall before sending, and counts the time of questions.
    if connection.questions:
        return await connection.questions.during(work, context.caller, timeout)
    with anyio.fail_after(timeout):
        return await work()


async def _refusal(
    connection: "ServerConnection", name: str, error: MCPError, context: ToolContext
) -> str:
    """Describe an error that the server answered with."""
    what = f"answered {name} with an error: {connection.cause(error)}."
    if error.code == types.URL_ELICITATION_REQUIRED:
        questions = connection.questions
        if questions and await questions.offer_pages(error.error, context.caller):
            return f"{what} The user is opening its page. Call it again once they have finished."
        return f"{what} It needs the user to visit a page, which was declined."
    if error.code == types.MISSING_REQUIRED_CLIENT_CAPABILITY:
        return f"{what} This host cannot give what it asks for. Do not retry it."
    if (status := connection.transport.status) is not None:  # The server may have restarted.
        connection.retire()
        return f"{what} {_CHECK_FIRST}" if status >= 500 else what
    return what
