"""Splits a Google, NumPy or Sphinx docstring into a description and notes on parameters."""

import inspect
import re

# Each style is known by its own marks, since trying every parser costs several times as much.
_STYLES = {
    "NUMPYDOC": re.compile(r"^(?:Parameters|Attributes|Returns|Raises|Examples)\n-{3,}", re.M),
    "REST": re.compile(r"^:(?:param|parameter|arg|key|keyword|returns?|raises?)\b", re.M),
    "GOOGLE": re.compile(
        r"^(?:Args|Arguments|Parameters|Params|Attributes|Returns|Raises|Examples?): *$", re.M
    ),
}


def read_docstring(doc: str | None) -> tuple[str, dict[str, str]]:
    """The text before the sections, and each documented parameter's description by name."""
    text = inspect.cleandoc(doc or "")
    first, _, rest = text.partition("\n")
    if _STYLES["GOOGLE"].match(first) and not rest.startswith(" "):
        # A heading on the line of the opening quotes has lost the indent of its section.
        text = first + "\n" + re.sub(r"(?m)^(?=.)", "    ", rest)
    style = next((name for name, marks in _STYLES.items() if marks.search(text)), None)
    if style is None:
        return text, {}

    import docstring_parser

    try:
        # The parser dedents all but the first line, which would flatten a section that is first.
        parsed = docstring_parser.parse("\n" + text, docstring_parser.DocstringStyle[style])
    except (docstring_parser.ParseError, IndexError, ValueError):
        return text, {}
    notes = {
        name.strip(): " ".join(parameter.description.split())
        for parameter in parsed.params
        if parameter.description
        for name in parameter.arg_name.split(",")
    }
    return (parsed.description or "").strip(), notes
