"""Asking every guard about a call."""

from typing import TYPE_CHECKING, Any

from agentkit.session._flight import Refusal
from agentkit.tools import Check, ErrorKind, Tool, Verdict

if TYPE_CHECKING:
    from agentkit.session._session import Session


def judge(session: "Session", tool: Tool, arguments: dict[str, Any]) -> str | None:
    """The reason to ask before the call runs, or `None` to run it. A denial is raised."""
    allowed = False
    reasons = []
    for extension in session._view.extensions():
        check = Check(tool, arguments, session.caller, session.extension_state(extension))
        try:
            verdict = extension.guard(check)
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
