"""Presents a framework's own tools to a session, so that their calls go through its pipeline.

Each native tool gets a stand-in `Tool` with its name and schema. When the pipeline invokes the
stand-in, that calls the `invoke` function which came with the call.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

import attrs

from agentkit._util.names import did_you_mean, glob_matcher
from agentkit.adapters.kit._calls import RequestedCall
from agentkit.errors import DefinitionError, ToolError
from agentkit.session._internal import current_call, failure
from agentkit.tools import Check, Extension, Tool, ToolResult, Verdict, build_tool

Govern: TypeAlias = bool | Mapping[str, Mapping[str, Any]] | None

logger = logging.getLogger("agentkit.adapters")

_SOURCE = "agent"
_OPTIONS = (
    *("read_only", "concurrency_safe", "destructive", "owner_only", "defer", "interrupt"),
    *("max_result_chars", "timeout", "search_hint", "tags", "access"),
)
_MOST_CACHED = 20_000

# The calls of the running turn, by their id and their tool's name.
turn_calls: ContextVar[Mapping[tuple[str, str], RequestedCall]] = ContextVar("agentkit_turn_calls")
# Those among them whose `invoke` has raised.
raised_calls: ContextVar[set[RequestedCall]] = ContextVar("agentkit_raised_calls")


@attrs.frozen
class NativeTool:
    """One of the framework's own tools.

    Attributes:
        name: The name that the model calls it by.
        description: What `tool_search` matches.
        schema: The JSON Schema of the arguments that the model gives, without injected ones.
        options: `build_tool` options that the framework declares. They win over those of `govern`.
    """

    name: str
    description: str = ""
    schema: Mapping[str, Any] = attrs.field(factory=lambda: {"type": "object"})
    options: Mapping[str, Any] = attrs.field(factory=dict)


class StandIns:
    """Builds stand-ins with an adapter's `govern` options, and keeps them for its later runs."""

    def __init__(self, govern: Govern) -> None:
        if not isinstance(govern, bool | Mapping | None):
            raise DefinitionError(
                f"govern is {govern!r}; use True, False, or a mapping from name globs to options."
            )
        given = govern if isinstance(govern, Mapping) else {}
        self._globs = [(*_checked(*each), glob_matcher(each[:1])) for each in given.items()]
        self._unmatched = set(given)
        self._unfitted = {(glob, key) for glob in given for key in given[glob].get("access") or ()}
        self._built: dict[str, tuple[NativeTool, Tool]] = {}
        self._silent = govern is False
        self._warned: set[str] = set()

    def of(self, native: NativeTool) -> Tool:
        known = self._built.get(native.name)
        if known is None or known[0] != native:
            if len(self._built) > _MOST_CACHED:
                self._built.clear()
            known = self._built[native.name] = native, self._build(native)
        return known[1]

    def warn(self, text: str, names: Iterable[str]) -> None:
        """Log `text` with the names that it has not been logged with yet."""
        if not self._silent and (new := sorted({n for n in names if text + n not in self._warned})):
            self._warned.update(text + name for name in new)
            logger.warning(text, ", ".join(new))

    def warn_of_unmatched_globs(self) -> None:
        self.warn("These patterns in `govern` match no tool of the agent: %s.", self._unmatched)
        unfitted = (
            f"{key} of {glob}" for glob, key in self._unfitted if glob not in self._unmatched
        )
        self.warn("`access` in `govern` names arguments that no such tool has: %s.", unfitted)

    def _build(self, native: NativeTool) -> Tool:
        options: dict[str, Any] = {}
        properties = native.schema.get("properties")
        for glob, given, matches in self._globs:
            if not matches(native.name):
                continue
            self._unmatched.discard(glob)
            options |= {option: value for option, value in given.items() if option != "access"}
            for key, kind in (given.get("access") or {}).items():
                # A glob covers tools with different arguments.
                if glob == native.name or properties is None or key in properties:
                    options.setdefault("access", {})[key] = kind
                    self._unfitted.discard((glob, key))
        options |= native.options
        return build_tool(
            _invoke,
            name=native.name,
            description=native.description,
            input_schema=native.schema,
            source=_SOURCE,
            **options,
        )


class NativeTools(Extension):
    """The stand-ins of one run."""

    name = "native_tools"

    def __init__(self) -> None:
        self.by_name: dict[str, Tool] = {}
        self.declared: list[NativeTool] | None = None

    def tools(self) -> Sequence[Tool]:
        return tuple(self.by_name.values())

    def guard(self, check: Check) -> Verdict | None:
        if (requested := current_requested()) is None:
            return None
        if raised_calls.get() - {requested}:  # The run is likely to end, and lose this result.
            return Verdict.deny(
                "An earlier call of this turn crashed. You may make this one again."
            )
        if requested.needs_approval:
            return Verdict.ask(f"{check.tool.name} is declared to need approval.")
        return None


def _checked(glob: object, options: Any) -> tuple[str, dict[str, Any]]:
    if not isinstance(glob, str) or not isinstance(options, Mapping):
        raise DefinitionError(
            f"govern has {glob!r}: {options!r}; use a name glob and a mapping of options, "
            'such as "get_*": {"read_only": True}.'
        )
    for option in options.keys() - set(_OPTIONS):
        hint = did_you_mean(str(option), _OPTIONS) or f" Use {', '.join(_OPTIONS)}."
        raise DefinitionError(f"govern[{glob!r}] has no option {option!r}.{hint}")
    # This refuses a wrong value now, rather than in the middle of a run.
    build_tool(_invoke, name=glob or "*", input_schema={"type": "object"}, **options)
    return glob, dict(options)


def current_requested() -> RequestedCall | None:
    """What the adapter handed over for the call that is in the pipeline now."""
    active = current_call()
    if active is None or active.tool is None:
        return None
    return turn_calls.get({}).get((active.call.id, active.tool.name))


async def _invoke(**arguments: Any) -> ToolResult:
    requested, active = current_requested(), current_call()
    if requested is None or requested.invoke is None or active is None:
        raise ToolError("This tool has not run. It runs only when the model calls it directly.")
    requested.own_result = None
    raised_calls.get().discard(requested)
    try:
        result = await requested.invoke(arguments, active.decision is not None)
    except Exception as error:
        raised_calls.get().add(requested)
        result = failure(error)
    requested.own_result = result
    return result
