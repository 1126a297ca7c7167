"""The text of a tool that is searched."""

from collections import deque
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from agentkit.tools import Tool

MAX_FIELD_CHARS = 20_000
MAX_SCHEMA_NODES = 5_000

_TEXTS = ("description", "enum", "const")
_SCHEMAS_BY_KEY = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_SCHEMAS = (
    *("items", "prefixItems", "contains", "additionalProperties", "propertyNames"),
    *("anyOf", "oneOf", "allOf", "then", "else"),
)


class Fields(NamedTuple):
    name: str
    hint: str
    description: str
    parameters: str


def fields_of(tool: Tool) -> Fields:
    """The searched text of `tool`, whatever its schema holds."""
    parameters = " ".join(text[:MAX_FIELD_CHARS] for text in _schema_texts(tool.input_schema))
    texts = (tool.name, tool.search_hint, tool.description, parameters)
    return Fields(*(text[:MAX_FIELD_CHARS] for text in texts))


def _schema_texts(schema: object) -> Iterator[str]:
    """Names, descriptions and allowed values, outermost first, so that a limit cuts the deepest."""
    queue = deque([schema])
    room = MAX_SCHEMA_NODES  # also ends the walk of a schema that contains itself
    while queue:
        node = queue.popleft()
        children: list[object] = []
        if isinstance(node, str):
            yield node
        elif isinstance(node, list | tuple):
            children += node[:room]
        elif isinstance(node, Mapping):
            children += (node[key] for key in (*_TEXTS, *_SCHEMAS) if key in node)
            for key in _SCHEMAS_BY_KEY:
                if isinstance(named := node.get(key), Mapping):
                    if key == "properties":
                        children += islice(named, room)
                    children += islice(named.values(), room)
        queue += children[:room]
        room = max(0, room - len(children))
