"""The tools of one run, under the names that the model knows them by."""

import json
from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

from agentkit._util.names import nearest
from agentkit.adapters._formats._convert import SEARCH, ToolListing
from agentkit.adapters._formats._names import legal_names, real_arguments
from agentkit.adapters.kit._native import NativeTools
from agentkit.errors import DefinitionError, ToolError
from agentkit.session import Session
from agentkit.session._internal import meant_tool
from agentkit.tools import ErrorKind, Tool, ToolCall, ToolResult
from agentkit.tools._internal import BUILT_IN_NAMES, binding_of

# Making a schema legal is slow. It is kept as JSON text, because a framework may change its copy.
_definitions: WeakKeyDictionary[Tool, str] = WeakKeyDictionary()


class RunTools:
    """The session's tools get legal names. Native tools keep theirs, as the framework sends them.

    Attributes:
        others: The names of the framework's tools that do not go through the session.
    """

    def __init__(self, session: Session, natives: NativeTools) -> None:
        self._session = session
        self._natives = natives
        self.others: set[str] = set()
        self._listed: tuple[object, set[str], list[tuple[str, str]]] | None = None

    def tools(self) -> list[Tool]:
        return self._without_natives(self._session.tools())

    def deferred(self) -> list[Tool]:
        return self._without_natives(self._session.deferred())

    def definitions(self) -> list[dict[str, Any]]:
        key = self._session.tools(), self._session.deferred()
        if self._listed is None or self._listed[0] != key:
            listing = ToolListing.of(self)
            for tool in listing.shown:
                if tool not in _definitions:
                    _definitions[tool] = json.dumps(listing.definition(tool))
            shown = [(listing.names[tool.name], _definitions[tool]) for tool in listing.shown]
            self._listed = key, {*listing.names.values()}, shown
        _, names, shown = self._listed
        if clashes := self.others & names:
            raise name_clash(min(clashes))
        # With no other tool there is no result to read, and some models refuse any function beside
        # the provider's own tools or a structured answer.
        if self._natives.declared == [] and [name for name, _ in shown] == ["read_result"]:
            return []
        return [json.loads(text) | {"name": name} for name, text in shown]

    def names(self) -> dict[str, str]:
        """The legal name of each of the session's tools, by its real name."""
        return legal_names(tool.name for tool in (*self.tools(), *self.deferred()))

    def real_call(self, call: ToolCall) -> ToolCall:
        """The call with the real names of its tool and arguments."""
        if call.name in self._natives.by_name:
            return call
        name = call.name
        if self._session.find_tool(name) is None:
            name = next((real for real, legal in self.names().items() if legal == name), name)
        if (tool := meant_tool(self._session, name)) is None:
            return call
        return call.replace(name=name, arguments=real_arguments(tool.input_schema, call.arguments))

    def repair(self, call: ToolCall) -> ToolCall:
        natives = self._natives.by_name
        tool = natives.get(call.name)
        if tool is None and natives and call.name not in self.others:
            tool = meant_tool(self._session, call.name)
        if tool is None or tool.name not in natives or call.cut_off:
            return call
        if tool.name != call.name:
            call = call.replace(name=tool.name)
        try:
            sent = call.parsed_arguments()
            valid, _ = binding_of(tool).check(sent)
        except ToolError:
            return call
        if valid is sent and (not isinstance(call.arguments, str) or _is_object(call.arguments)):
            return call
        return call.replace(arguments=valid)

    def reword(self, call: ToolCall, result: ToolResult) -> ToolResult:
        """Adapt a result to the framework: its own tools, legal names, and text-only errors."""
        text = result.text
        if result.error is ErrorKind.UNKNOWN_TOOL and (own := nearest(call.name, self.others)):
            text = f"{text} You also have {' and '.join(own)}."
        elif call.name == SEARCH and isinstance(result.value, list):
            names = self.names()
            for name in result.value:
                text = text.replace(f"\n- {name}: ", f"\n- {names.get(name, name)}: ")
        if result.is_error and result.images:
            return result.replace(text=f"{text}\n[Images are left out of an error.]", images=())
        return result if text is result.text else result.replace(text=text)

    def _without_natives(self, tools: Iterable[Tool]) -> list[Tool]:
        return [tool for tool in tools if tool.name not in self._natives.by_name]


def name_clash(name: str) -> DefinitionError:
    advice = "the agent's, since every session reserves it" if name in BUILT_IN_NAMES else "one"
    return DefinitionError(
        f"The agent and its session both have a tool named {name!r}. Rename {advice}."
    )


def _is_object(text: str) -> bool:
    """Whether a framework can read the text as it stands."""
    import msgspec.json

    try:
        return isinstance(msgspec.json.decode(text), dict)
    except ValueError:
        return False
