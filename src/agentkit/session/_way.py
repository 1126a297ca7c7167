"""The way of one call, with no way round it.

take a place → around( look up → parse → validate → wait for its turn → guards → approval → run )
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from agentkit.session._approvals import seek_approval
from agentkit.session._body import failure, is_failure, run_body
from agentkit.session._flight import Flight, Refusal, inside, not_started
from agentkit.session._guards import judge
from agentkit.tools import ErrorKind, Extension, Tool, ToolCall, ToolResult
from agentkit.tools._arguments import InvalidArguments, parse_arguments

if TYPE_CHECKING:
    from agentkit.session._session import Session


async def fly(flight: Flight) -> ToolResult:
    """The call's one result, not yet budgeted. Only cancellation from outside gets out of here."""
    call = flight.call
    token = inside.set((flight, flight.place))
    try:
        extensions = flight.session._view.extensions()
        if arounds := extensions and [each for each in extensions if _wraps(each)]:
            result = await flight.interruptibly(_Next(flight, arounds, call))
        else:
            result = await _proceed(flight, call)
    except Refusal as refusal:
        result = refusal.result
    except BaseException as error:
        if not is_failure(error):
            raise
        result = failure(error)
    finally:
        flight.land()
        inside.reset(token)
    return result if result.call_id == call.id else result.replace(call_id=call.id)


async def _proceed(flight: Flight, call: ToolCall) -> ToolResult:
    tool, arguments, values, reason = await _admit(flight, call)
    if reason is not None or flight.turn or flight.resumed:
        approved = await seek_approval(flight, tool, call.replace(arguments=arguments), reason)
        if approved is not None:
            # Time has passed, and the arguments may be edited. Only a denial counts now.
            source = tool.source
            tool, arguments, values, _ = await _admit(flight, approved)
            if tool.source != source:
                raise Refusal(ErrorKind.DENIED, f"{tool.name} was replaced. Call it again.")
    flight.place.step_out()
    return await run_body(flight, tool, values)


async def _admit(
    flight: Flight, call: ToolCall
) -> tuple[Tool, dict[str, Any], dict[str, Any], str | None]:
    """The tool, its JSON arguments, the same as real objects, and any reason to ask first."""
    view = flight.session._view
    while not flight.interrupted:
        tool = flight.tool = view.look_up(
            call.name, load=not flight.depth or flight.is_from_a_model()
        )
        try:
            arguments, values = tool._binding.check(parse_arguments(call.arguments))
        except InvalidArguments as error:
            raise Refusal(ErrorKind.INVALID_ARGUMENTS, str(error)) from None
        shared = tool.is_concurrency_safe(arguments)
        if not flight.ask_for_turn(tool, shared):
            await flight.wait_for_turn(shared)
            if not view.is_current(tool):
                continue
        return tool, arguments, values, judge(flight.session, tool, arguments)
    raise not_started()


def _wraps(extension: Extension) -> bool:
    return getattr(extension.around, "__func__", None) is not Extension.around


class _Next:
    """The `proceed` that an extension is handed: the extensions after it, then the way itself."""

    __slots__ = ("_arounds", "_call", "_flight")

    def __init__(self, flight: Flight, arounds: Sequence[Extension], call: ToolCall) -> None:
        self._flight = flight
        self._arounds = arounds
        self._call = call

    @property
    def session(self) -> "Session":
        return self._flight.session

    async def __call__(self, call: ToolCall | None = None, /) -> ToolResult:
        call = self._call if call is None else call
        if not self._arounds:
            return await self._innermost(call)
        extension, *rest = self._arounds
        result = await extension.around(call, _Next(self._flight, rest, call))
        if not isinstance(result, ToolResult) or not isinstance(result.text, str):
            raise TypeError(f"{extension.name}.around() must return a ToolResult with text")
        return result

    async def _innermost(self, call: ToolCall) -> ToolResult:
        flight = self._flight
        if flight.proceeding or flight.landed:
            raise RuntimeError("proceed() must be awaited inside around(), one at a time")
        # From here an interrupt must not unwind the extensions, or a finished result is lost.
        flight.stop = None
        flight.proceeding = True
        try:
            if flight.parked is not None:
                raise flight.parked
            return await _proceed(flight, call)
        except Refusal as refusal:
            return refusal.result.replace(call_id=flight.call.id)
        finally:
            flight.proceeding = False
            if flight.landed:
                flight.land()
