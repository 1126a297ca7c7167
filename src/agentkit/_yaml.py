"""Reads YAML as JSON-like data, within limits.

Values are built from the parser's events, so that a limit stops the reading where it is passed.
Keys are always text. A plain value is null, a boolean or a number only in YAML 1.2's own spelling,
and only if JSON can hold it; a number with a leading zero stays text.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from agentkit.errors import AgentKitError

MAX_BYTES = 1 << 20
MAX_DEPTH = 64
MAX_VALUES = 100_000  # with every alias written out
MAX_TEXT = 8 * MAX_BYTES  # likewise

_TOO_DEEP = f"Values are nested more than {MAX_DEPTH} deep."
_CORE = "tag:yaml.org,2002:"
_WORDS = {
    spelling: value
    for word, value in {"null": None, "true": True, "false": False, "~": None, "": None}.items()
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})|0x[0-9a-fA-F]{1,99}|0o[0-7]{1,99}")
_FLOAT = re.compile(r"[-+]?((0|[1-9][0-9]{0,99})(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_TYPES = {"null": (type(None),), "bool": (bool,), "int": (int,), "float": (int, float)}
_REMEDIES = {
    "mapping values are not allowed": "Check the indentation, and quote a value that holds ': '",
    "found character '\\t'": "Use spaces, not tabs",
    "that cannot start any token": "Put the value in quotes",
    "escape": "Put a value with backslashes in single quotes",
    "expected ',' or": "Close the bracket, and quote a value that holds any of {}[],",
    "expected <block end>": "Check the indentation and the quotes",
    "while scanning a quoted scalar": "Close the quote",
}


class YamlError(AgentKitError):
    """Text is not YAML that can be read. `line` is `None` if the fault is the whole text's."""

    def __init__(self, source: str, line: int | None, problem: str) -> None:
        super().__init__(source, line, problem)
        self.source = source
        self.line = line
        self.problem = problem

    def __str__(self) -> str:
        where = self.source if self.line is None else f"{self.source}, line {self.line}"
        return f"{where}: {self.problem}"


@attrs.define(eq=False)
class Node:
    """A value and its place in the text. The values of aliases are shared, not copied.

    Attributes:
        value: A scalar, a list of nodes, or a dict of nodes.
        start: The offset of its first character.
        end: The offset after its last.
        style: `block`, `flow`, `alias`, or for a scalar its quote, `|`, `>` or nothing.
        keys: The nodes of the keys that the mapping itself spells out, so not those from `<<`.
    """

    value: Any
    line: int
    start: int
    end: int
    style: str = ""
    keys: dict[str, "Node"] = attrs.field(factory=dict)

    def plain(self) -> Any:
        """The value as dicts, lists and scalars that share nothing."""
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.plain() for node in self.value]
        return self.value


def load_yaml(data: bytes | str, source: str, *, first_line: int = 1) -> Any:
    """The one document in `data`, or `None` if there is none.

    Args:
        data: Text, or bytes in UTF-8, UTF-16 or UTF-32.
        source: What errors call the text, such as its file's path.
        first_line: The number of the text's first line in that file.

    Raises:
        YamlError: If the text is not YAML, is not JSON-like, or is past a limit.
    """
    return parse_yaml(decode(data, source, first_line), source, first_line=first_line).plain()


def decode(data: bytes | str, source: str, first_line: int = 1) -> str:
    """`data` as text without a byte-order mark, if it is within the size limit."""
    if len(data) > MAX_BYTES:
        raise YamlError(source, None, f"It is larger than the limit of {MAX_BYTES >> 20} MiB.")
    if isinstance(data, str):
        return data.removeprefix("\ufeff")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = first_line + data.count(b"\n", 0, error.start)
        problem = f"The text is not valid {error.encoding.upper()}. Save it as UTF-8."
        raise YamlError(source, line, problem) from None


def parse_yaml(
    text: str, source: str, *, first_line: int = 1, tags: Mapping[str, object] | None = None
) -> Node:
    """As `load_yaml`, with places. Each of `tags` is allowed alone, and stands for its value."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import MarkedYAMLError
    from ruamel.yaml.reader import ReaderError
    from ruamel.yaml.scanner import Scanner

    class ShallowScanner(Scanner):
        # The scanner runs up to a thousand brackets ahead of the events, in quadratic time.
        def fetch_flow_collection_start(self, *arguments: Any, **options: Any) -> None:
            if self.flow_level > MAX_DEPTH:
                raise YamlError(source, first_line + self.reader.line, _TOO_DEEP)
            super().fetch_flow_collection_start(*arguments, **options)

    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner = ShallowScanner
    # Errors are raised from None, as the parser's own quote the line, which may hold a secret.
    try:
        return _Builder(yaml.parse(text), source, first_line, tags or {}).document()
    except MarkedYAMLError as error:
        said = ", ".join(part for part in (error.context, error.problem) if part)
        remedy = next((f" {fix}." for sign, fix in _REMEDIES.items() if sign in said), "")
        unclosed = "simple key" in said or "end of stream" in said or "stream end" in said
        mark = (unclosed and error.context_mark) or error.problem_mark or error.context_mark
        problem = f"This is not valid YAML: {said}.{remedy}"
        raise YamlError(source, first_line + mark.line, problem) from None
    except ReaderError as error:
        line = first_line + text.count("\n", 0, error.position)
        problem = f"The character U+{error.character:04X} is not allowed in YAML. Remove it."
        raise YamlError(source, line, problem) from None
    except (AssertionError, ValueError, OverflowError):  # as in `%YAML 1.9` and "\UFFFFFFFF"
        problem = "This is not valid YAML: a directive or an escape is out of range."
        raise YamlError(source, None, problem) from None


class _Builder:
    def __init__(
        self, events: Iterator[Any], source: str, first_line: int, tags: Mapping[str, object]
    ) -> None:
        self._events = events
        self._source = source
        self._first_line = first_line
        self._tags = tags
        # Each with the values, characters and levels that a use of it adds.
        self._anchors: dict[str, tuple[Node, int, int, int]] = {}
        self._values = self._text = self._deepest = 0

    def document(self) -> Node:
        root = Node(None, self._first_line, 0, 0)
        for event in self._events:
            if _kind(event) == "DocumentStart":
                node = self._node(next(self._events), 0)
                if node.start == node.end:
                    continue
                if root.start != root.end:
                    raise self._error(event, "A second document starts here. Remove the '---'.")
                root = node
        return root

    def _node(self, event: Any, depth: int) -> Node:
        kind = _kind(event)
        node = Node(None, self._line(event), event.start_mark.index, event.end_mark.index)
        if kind == "Alias":
            if event.anchor not in self._anchors:
                raise self._error(
                    event,
                    f"The alias *{event.anchor} names no anchor that ends before it. "
                    "Put text that starts with * in quotes.",
                )
            target, values, text, levels = self._anchors[event.anchor]
            self._count(event, values, text, depth + levels)
            node.value, node.style = target.value, "alias"
            return node

        self._anchors.pop(event.anchor, None)
        values, text, deepest, self._deepest = self._values, self._text, self._deepest, depth
        if kind == "Scalar":
            self._count(event, 1, len(event.value), depth)
            node.value, node.style = self._scalar(event), event.style or ""
        else:
            self._count(event, 1, 0, depth + 1)
            self._collection(event, node, depth + 1)
        if event.anchor:
            added = self._values - values, self._text - text, self._deepest - depth
            self._anchors[event.anchor] = (node, *added)
        self._deepest = max(deepest, self._deepest)
        return node

    def _collection(self, start: Any, node: Node, depth: int) -> None:
        is_mapping = _kind(start) == "MappingStart"
        if start.tag not in (None, "!", _CORE + ("map" if is_mapping else "seq")):
            raise self._unknown_tag(start)
        node.value = {} if is_mapping else []
        node.style = "flow" if start.flow_style else "block"
        while not _kind(event := next(self._events)).endswith("End"):
            if is_mapping:
                last = self._entry(event, node, depth)
            else:
                node.value.append(last := self._node(event, depth))
            node.end = last.end
        if start.flow_style:
            node.end = max(node.end, event.end_mark.index)

    def _entry(self, event: Any, mapping: Node, depth: int) -> Node:
        if _kind(event) != "Scalar":
            raise self._error(event, "A key must be text. Quote text that starts with {, [ or *.")
        name, key = event.value, self._node(event, depth)
        if first := mapping.keys.get(name):
            raise self._error(
                event, f"The key {name!r} is a duplicate of the one on line {first.line}. Keep one."
            )
        mapping.keys[name] = key
        node = self._node(next(self._events), depth)
        if node.start == node.end:  # the parser puts an empty value at the next token
            node.line, node.start, node.end = key.line, key.end, key.end
        if name == "<<" and not event.style:
            for other in node.value if isinstance(node.value, list) else [node]:
                if not isinstance(other.value, dict):
                    raise self._error(event, "'<<' takes a mapping, or a list of mappings.")
                for inherited, value in other.value.items():
                    mapping.value.setdefault(inherited, value)
        else:
            mapping.value[name] = node
        return node

    def _scalar(self, event: Any) -> Any:
        text, tag = event.value, event.tag
        if tag is None and not event.style:
            return _resolve(text)
        if tag in (None, "!", _CORE + "str", _CORE + "timestamp"):
            # JSON writers spell a character past U+FFFF as two escapes.
            return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        if tag in self._tags:
            if text:
                raise self._error(event, f"{tag} takes no value.")
            return self._tags[tag]
        if not (types := _TYPES.get(tag.removeprefix(_CORE))):
            raise self._unknown_tag(event)
        if type(value := _resolve(text)) not in types:
            raise self._error(event, f"The value does not fit its tag {tag.replace(_CORE, '!!')}.")
        return value

    def _count(self, event: Any, values: int, text: int, depth: int) -> None:
        self._values += values
        self._text += text
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise self._error(event, _TOO_DEEP)
        if self._values > MAX_VALUES or self._text > MAX_TEXT:
            raise self._error(
                event,
                f"With its aliases written out, this is past the limit of {MAX_VALUES:,} values "
                f"or {MAX_TEXT >> 20} MiB.",
            )

    def _unknown_tag(self, event: Any) -> YamlError:
        tag = event.tag.replace(_CORE, "!!")
        return self._error(event, f"The tag {tag} is not supported. Quote text that starts with !.")

    def _line(self, event: Any) -> int:
        return self._first_line + int(event.start_mark.line)

    def _error(self, event: Any, problem: str) -> YamlError:
        return YamlError(self._source, self._line(event), problem)


def _kind(event: object) -> str:
    return type(event).__name__.removesuffix("Event")


def _resolve(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text, 0)
    if _FLOAT.fullmatch(text) and math.isfinite(number := float(text)):
        return number
    return text
