"""The host's own extension: denies calls for a missing plugin, and holds them for a reload."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import TYPE_CHECKING

from agentkit.plugins._traffic import until
from agentkit.tools import Check, Extension, Proceed, ToolCall, ToolResult, Verdict

if TYPE_CHECKING:
    from agentkit.plugins._slot import Slot

# The plugins that were enabled when this call, or one that it is nested in, began on their tools.
_ADMITTED: ContextVar[tuple["Slot", ...]] = ContextVar("admitted", default=())


class Gate(Extension):
    name = "plugins"

    def __init__(self, slots: Callable[[], Iterable["Slot"]]) -> None:
        self._slots = slots

    def guard(self, check: Check) -> Verdict | None:
        for slot in self._slots():
            if slot.required and not slot.running:
                return Verdict.deny(
                    f"The required plugin {slot.id!r} is not running, so no tool can be used. "
                    "Try once more in a moment, then tell the user."
                )
            if check.tool.name in slot.share.tools and (
                slot.dead or not (slot.enabled or slot in _ADMITTED.get())
            ):
                return Verdict.deny(f"Its plugin {slot.id!r} is not running. Tell the user.")
        return None

    async def around(self, call: ToolCall, proceed: Proceed) -> ToolResult:
        name = call.name if isinstance(call.name, str) else ""
        slot = next((slot for slot in self._slots() if name in slot.share.tools), None)
        if slot is None:
            return await proceed(call)
        before = _ADMITTED.set((*_ADMITTED.get(), slot) if slot.enabled else _ADMITTED.get())
        try:
            # A call that the guard is about to deny has nothing to wait for.
            await until(
                lambda: slot.traffic.enter(proceed, anyway=slot.required and not slot.running)
            )
            return await proceed(call)
        finally:
            slot.traffic.leave(proceed)
            _ADMITTED.reset(before)
