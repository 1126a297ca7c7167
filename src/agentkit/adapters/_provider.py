"""What the providers' formats share: which tools go out, and under which names."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

import attrs

from agentkit.adapters._legal import legal_names
from agentkit.errors import AgentKitError
from agentkit.tools import Tool, ToolCall, ToolResult

SEARCH = "tool_search"


class HasTools(Protocol):
    """A session, or its blocking form."""

    def tools(self) -> Sequence[Tool]: ...

    def deferred(self) -> Sequence[Tool]: ...


@attrs.frozen
class Offer:
    """A session's tools at one moment. `held` are those that the provider loads on demand."""

    shown: list[Tool]
    held: dict[str, Tool]
    names: dict[str, str]

    @classmethod
    def of(cls, session: HasTools, *, defer_loading: bool = False) -> "Offer":
        shown, deferred = list(session.tools()), session.deferred()
        names = legal_names(tool.name for tool in (*shown, *deferred))
        if not defer_loading or SEARCH not in names:
            return cls(shown, {}, names)
        held = {tool.name: tool for tool in deferred}
        return cls([tool for tool in shown if tool.name not in held], held, names)

    def found_by(self, search: ToolResult) -> list[Tool]:
        """The held tools that a `tool_search` result names."""
        if search.is_error or not isinstance(search.value, list | tuple):
            return []
        return [self.held[name] for name in dict.fromkeys(search.value) if name in self.held]


def to_calls(session: HasTools, asked: Iterable[tuple[Any, Any, Any]]) -> list[ToolCall]:
    """A call for each (id, name, arguments). A tool's real name and its legal one both reach it."""
    real = {legal: name for name, legal in Offer.of(session).names.items()}
    calls = []
    for call_id, name, arguments in asked:
        if not isinstance(call_id, str):
            raise AgentKitError(f"The call of {name!r} has no id. Pass the provider's whole reply.")
        name = str(name or "")
        calls.append(
            ToolCall(real.get(name, name), "" if arguments is None else arguments, call_id)
        )
    return calls


def latest(ids: Sequence[Any], results: Iterable[ToolResult]) -> list[ToolResult]:
    """The last result for each of a reply's call ids, and no other, as providers demand.

    A resumed call's replaces `needs_approval`. Some servers give several calls the same id. A reply
    without calls filters nothing.
    """
    by_id: dict[str, list[ToolResult]] = {}
    for result in results:
        by_id.setdefault(result.call_id, []).append(result)
    return [by_id[id].pop() for id in reversed(ids or list(by_id)) if by_id.get(id)][::-1]


def field(item: object, name: str) -> Any:
    """A field of an SDK object or of its plain dict, or `None`."""
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)


def parts(reply: object, name: str, wanted: str) -> Sequence[Any]:
    """The list in a reply's field `name`, or the reply if it is that list."""
    found = reply if isinstance(reply, list | tuple) else field(reply, name)
    if isinstance(found, list | tuple):
        return found
    if field(reply, "role") == "assistant" and (found is None or isinstance(found, str)):
        return ()
    raise AgentKitError(f"Expected {wanted}, but this {type(reply).__name__} has no {name!r} list.")
