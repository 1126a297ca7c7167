"""Tool definitions, as people have them, in one shape. Pure."""

from collections.abc import Iterable, Mapping
from typing import Any

from agentkit.errors import DefinitionError
from agentkit.tools import Tool

Definition = Tool[..., Any] | Mapping[str, Any]


def as_mcp(definition: Definition) -> dict[str, Any]:
    """A tool, or an MCP, Anthropic or OpenAI definition, as MCP spells it. Nothing is mended."""
    if isinstance(definition, Tool):
        hints = {
            "readOnlyHint": definition.read_only is True,
            "destructiveHint": definition.destructive is not False,
        }
        return {
            "name": definition.name,
            "description": definition.description,
            "inputSchema": dict(definition.input_schema),
            "annotations": hints,
        }
    inner = definition.get("function", definition) if isinstance(definition, Mapping) else None
    if not isinstance(inner, Mapping) or not isinstance(inner.get("name"), str):
        raise DefinitionError(
            f'{definition!r:.80} is neither a tool nor a definition with a "name". Pass a list of '
            "either."
        )
    fields = dict(inner)
    fields.pop("type", None)
    schemas = [fields.pop(key, None) for key in ("inputSchema", "input_schema", "parameters")]
    schema = next((each for each in schemas if each is not None), {"type": "object"})
    return fields | {"inputSchema": schema}


def each_of(definitions: Iterable[Definition]) -> list[Definition]:
    """The definitions in a list, a catalog, or the result of `tools/list`."""
    if isinstance(definitions, Mapping):
        return list(definitions.get("tools", [definitions]))
    return [definitions] if isinstance(definitions, Tool) else list(definitions)
