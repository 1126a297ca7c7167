"""Asking every guard about a call."""

import copy
from typing import TYPE_CHECKING, Any

from agentkit.session._flight import Refusal
from agentkit.tools import Caller, Check, ErrorKind, Tool, Verdict

if TYPE_CHECKING:
    from agentkit.session._session import Session


def judge(session: "Session", tool: Tool, arguments: dict[str, Any]) -> str | None:
    """The reason to ask before the call runs, or `None` to run it. A denial is raised.

    A child can only narrow, so its call must also pass as each of its ancestors' callers.
    """
    reason = None
    for caller in session._view.callers:
        reason = _judge_as(caller, session, tool, arguments) or reason
    return reason


def _judge_as(
    caller: Caller, session: "Session", tool: Tool, arguments: dict[str, Any]
) -> str | None:
    allowed = False
    reasons = []
    for extension in session._view.extensions():
        state = session.extension_state(extension)
        try:
            if caller is not session.caller:  # a guard that counts calls counts this one once
                state = copy.deepcopy(state)
            verdict = extension.guard(Check(tool, arguments, caller, state))
            if verdict is not None and not isinstance(verdict, Verdict):
                raise TypeError(f"guard() must return a Verdict or None, not {verdict!r}")
        except Exception as error:
            text = f"{tool.name} was denied, because the guard {extension.name!r} failed."
            raise Refusal(ErrorKind.DENIED, text, error) from error
        if verdict is None:
            continue
        if verdict.action == "deny":
            raise Refusal(ErrorKind.DENIED, f"{tool.name} was denied. {verdict.reason}".rstrip())
        if verdict.action == "ask":
            reasons.append(verdict.reason or f"The guard {extension.name!r} asks.")
        allowed = True
    if reasons:
        return " ".join(dict.fromkeys(reasons))
    if not allowed and tool.is_destructive(arguments):
        return f"{tool.name} is destructive."
    return None
