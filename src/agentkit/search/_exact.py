"""Finds the tools that a query asks for by name."""

import re
from collections.abc import Container

_QUOTES = "\"'`“”‘’「」"
_SEPARATORS = ",;，、；"
_SELECT = r"(?i)^\W*select\s*:"
_WORD = rf"[^\s{_SEPARATORS}]+"
_WRAPPING = f"{_QUOTES}()[]{{}}<>*.:!?。"
# What no ordinary word has. A hyphen is not enough: prose has "real-time" and "e-mail".
_CODE_LIKE = r"_|\w[./:]\w|-\w+-|^[a-z]+[A-Z]|[a-z][A-Z][a-z]+[A-Z]"


def exact_names(query: str, names: Container[str]) -> list[str]:
    """The names that `query` asks for, in its order.

    In a list of names each one counts. In prose a name counts only where it cannot be an ordinary
    word: it is quoted, or it is spelt as only an identifier is.
    """
    for name in (query, query.strip()):
        if name in names:
            return [name]
    query, selected = re.subn(_SELECT, "", query)
    words = []
    for item in re.split(rf"[{_SEPARATORS}\n]", query):
        # A name may have spaces in it, and then only an item as a whole can be it.
        whole = _unwrap(item.strip(), names) in names
        words += [item.strip()] if whole else re.findall(_WORD, item)
    bare = [(_unwrap(word, names), word) for word in words]
    if not any(name in names for name, _ in bare):
        return []
    is_list = selected or all(
        name in names or name in ("", "and") or "-" in name or re.search(_CODE_LIKE, name)
        for name, _ in bare
    )
    found = (
        name
        for name, word in bare
        if name in names and (is_list or _is_quoted(name, word) or re.search(_CODE_LIKE, name))
    )
    return list(dict.fromkeys(found))


def _unwrap(word: str, names: Container[str]) -> str:
    for candidate in (word, word.strip(_QUOTES)):
        if candidate in names:
            return candidate
    return word.strip(_WRAPPING)


def _is_quoted(name: str, word: str) -> bool:
    before, _, after = word.partition(name)
    return all(any(mark in _QUOTES for mark in side) for side in (before, after))
