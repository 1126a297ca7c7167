"""Running a tool's function, under its own rules for interrupts and time."""

import threading
from collections.abc import Awaitable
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


def run_body(flight: Flight, tool: Tool, values: dict[str, Any]) -> Awaitable[ToolResult]:
    """Run the function. Whatever it does becomes a result."""
    if flight.interrupted:
        raise not_started()
    if tool.interrupt == "block":
        return _protected(flight, tool, values)
    return (_on_asyncio if flight.loop.is_asyncio else _on_trio)(flight, tool, values)


async def _protected(flight: Flight, tool: Tool, values: dict[str, Any]) -> ToolResult:
    """Finish the function before any cancellation from outside goes on."""
    await anyio.lowlevel.checkpoint_if_cancelled()
    if not flight.loop.is_asyncio:
        with anyio.CancelScope(shield=True):
            return await _on_trio(flight, tool, values)
    import asyncio

    # A shield does not stop `Task.cancel()`, so the function gets a task of its own.
    task = asyncio.create_task(_on_asyncio(flight, tool, values))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        with anyio.CancelScope(shield=True):
            while not task.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.shield(task)
        raise


async def _on_trio(flight: Flight, tool: Tool, values: dict[str, Any]) -> ToolResult:
    with anyio.move_on_after(tool.timeout) as scope:
        flight.stop = scope.cancel if tool.interrupt == "cancel" else None
        try:
            return await _invoke(flight, tool, values)
        finally:
            flight.stop = None
    return _stopped(flight, tool)


async def _on_asyncio(flight: Flight, tool: Tool, values: dict[str, Any]) -> ToolResult:
    """Cancel once, as asyncio code expects. A cancel scope would cancel its clean-up as well."""
    import asyncio

    task = asyncio.current_task()
    assert task is not None
    cancelling = task.cancelling()
    stopped = False

    def stop() -> None:
        nonlocal stopped
        stopped = stopped or task.cancel()

    timer = None if tool.timeout is None else task.get_loop().call_later(tool.timeout, stop)
    flight.stop = stop if tool.interrupt == "cancel" else None
    try:
        return await _invoke(flight, tool, values)
    except asyncio.CancelledError:
        if not stopped or task.cancelling() > cancelling + 1:
            raise
        return _stopped(flight, tool)
    finally:
        flight.stop = None
        if timer is not None:
            timer.cancel()
        if stopped:
            task.uncancel()


def _stopped(flight: Flight, tool: Tool) -> ToolResult:
    if tool.interrupt == "cancel" and flight.interrupted:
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
        if not is_failure(error):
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

                logging.getLogger("agentkit.session").exception("on_progress failed")

        if threading.get_ident() == loop_thread:
            deliver()
        else:
            flight.loop.post(deliver)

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


def is_failure(error: BaseException) -> bool:
    """Whether `error` ends only its call. A cancellation or Ctrl-C must go on."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_failure, error.exceptions))
    stops = (anyio.get_cancelled_exc_class(), KeyboardInterrupt, GeneratorExit)
    return not isinstance(error, stops) or is_own_cancellation(error)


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
