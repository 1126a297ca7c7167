"""Running a tool's function, under its own rules for interrupts and time."""

import math
import threading
from collections.abc import Coroutine
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from inspect import isawaitable
from typing import Any

import anyio
import anyio.lowlevel

from agentkit._threads import asyncio_task, in_thread
from agentkit.errors import ToolError
from agentkit.results._render import to_result
from agentkit.session._flight import Flight, not_started
from agentkit.tools import ErrorKind, Progress, Tool, ToolContext, ToolResult

# The worker thread in which the current call's synchronous function runs.
tool_thread: ContextVar[int | None] = ContextVar("agentkit_tool_thread", default=None)


async def run_body(flight: Flight, tool: Tool, values: dict[str, Any]) -> ToolResult:
    """Run the function. Whatever it does becomes a result."""
    if flight.interrupted:
        raise not_started()
    if tool.interrupt == "cancel":
        return await _within_limits(flight, tool, values)
    await anyio.lowlevel.checkpoint_if_cancelled()
    if asyncio_task() is not None:
        return await _in_own_task(_within_limits(flight, tool, values))
    with anyio.CancelScope(shield=True):
        return await _within_limits(flight, tool, values)


async def _in_own_task(body: Coroutine[Any, Any, ToolResult]) -> ToolResult:
    """Finish `body` before any cancellation goes on. A shield would not stop `Task.cancel()`."""
    import asyncio

    task = asyncio.create_task(body)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError as error:
        if task.cancelled() and is_own_cancellation(error):
            return failure(error)
        with anyio.CancelScope(shield=True):
            while not task.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.shield(task)
        raise
    return task.result()


async def _within_limits(flight: Flight, tool: Tool, values: dict[str, Any]) -> ToolResult:
    stoppable = tool.interrupt == "cancel"
    if not stoppable and tool.timeout is None:
        return await _invoke(flight, tool, values)
    deadline = math.inf if tool.timeout is None else anyio.current_time() + tool.timeout
    with anyio.CancelScope(deadline=deadline) as scope:
        flight.scope = scope if stoppable else None
        try:
            return await _invoke(flight, tool, values)
        finally:
            flight.scope = None
    if stoppable and flight.interrupted:
        kind, what = ErrorKind.INTERRUPTED, "was interrupted"
    else:
        kind, what = ErrorKind.TIMEOUT, f"timed out after {tool.timeout:g} s"
    text = f"{tool.name} {what}. It may have done part of its work, so check before you retry."
    return ToolResult(text, error=kind, call_id=flight.call.id)


async def _invoke(flight: Flight, tool: Tool, values: dict[str, Any]) -> ToolResult:
    binding = tool._binding
    context = _context(flight, tool) if binding.takes_context else None
    try:
        if binding.is_async:
            value = await binding.invoke(values, context)
        else:
            value = await _in_held_thread(flight, partial(binding.invoke, values, context))
            if isawaitable(value):  # a plain wrapper round an async function
                value = await value
    except BaseException as error:
        if not isinstance(error, Exception | SystemExit) and not is_own_cancellation(error):
            raise
        return failure(error, flight.call.id)
    return to_result(value, flight.call.id)


async def _in_held_thread(flight: Flight, function: "partial[Any]") -> Any:
    """A thread cannot be stopped, so it keeps the call's turn until it ends."""
    place = flight.place
    place.hold()
    # Whoever takes this releases the hold: the thread, or we if it is cancelled before it starts.
    duty = threading.Lock()

    def work() -> tuple[Any, BaseException | None]:
        if not duty.acquire(blocking=False):
            return None, None
        try:
            tool_thread.set(threading.get_ident())
            return function(), None
        except (Exception, SystemExit) as error:
            return None, error
        finally:
            place.release()

    try:
        value, error = await in_thread(work)
    finally:
        if duty.acquire(blocking=False):
            place.release()
    if error is not None:
        raise error
    return value


def _context(flight: Flight, tool: Tool) -> ToolContext:
    session = flight.session
    listener = session._on_progress
    loop_thread = threading.get_ident()

    def report(done: float | None, total: float | None, message: str) -> None:
        def deliver() -> None:
            assert listener is not None
            try:
                listener(Progress(flight.call.id, tool.name, done, total, message))
            except Exception:
                import logging

                logging.getLogger("agentkit").exception("on_progress failed")

        if threading.get_ident() == loop_thread:
            deliver()
        else:
            flight.post(deliver)

    return ToolContext(
        caller=session.caller,
        call_id=flight.call.id,
        session=session,
        deps=session.deps,
        _report=None if listener is None else report,
    )


def is_own_cancellation(error: BaseException) -> bool:
    """Whether code let out a `CancelledError` of its own, though nobody cancelled its task."""
    task = asyncio_task()
    return (
        task is not None
        and isinstance(error, anyio.get_cancelled_exc_class())
        and not task.cancelling()
    )


def failure(error: BaseException, call_id: str = "") -> ToolResult:
    """The `failed` result for an exception. The model never sees a traceback."""
    cause = error
    while isinstance(cause, BaseExceptionGroup) and len(cause.exceptions) == 1:
        cause = cause.exceptions[0]
    message = ""
    with suppress(Exception):
        message = str(cause)
    if not (isinstance(cause, ToolError) and message):
        message = f"{type(cause).__name__}: {message}" if message else type(cause).__name__
    return ToolResult(message, error=ErrorKind.FAILED, call_id=call_id, exception=error)
