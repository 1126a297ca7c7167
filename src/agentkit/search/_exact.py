"""Finds the tools that a query asks for by name."""

import re
from collections.abc import Container

_QUOTES = "\"'`“”‘’「」"
_SEPARATORS = ",;，、；"
_SELECT = r"(?i)^\W*select\s*:"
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
    words = []  # each as it would be named, and as it was typed
    for item in map(str.strip, re.split(rf"[{_SEPARATORS}\n]", query)):
        # A name may have spaces in it, and then only an item as a whole can be it.
        typed = [item] if _unwrap(item, names) in names else item.split()
        words += [(_unwrap(word, names), word) for word in typed]
    known = [(name, word) for name, word in words if name in names]
    others = [name for name, _ in words if name not in names and name not in ("", "and")]
    # A list may hold a misspelt name, but "full-text search" is no list.
    is_list = not others or (
        len(known) > 1 and all("-" in other or re.search(_CODE_LIKE, other) for other in others)
    )
    found = (
        name
        for name, word in known
        if selected or is_list or _is_quoted(name, word) or re.search(_CODE_LIKE, name)
    )
    return list(dict.fromkeys(found))


def _unwrap(word: str, names: Container[str]) -> str:
    if word in names:
        return word
    unquoted = word.strip(_QUOTES)
    return unquoted if unquoted in names else word.strip(_WRAPPING)


def _is_quoted(name: str, word: str) -> bool:
    before, _, after = word.partition(name)
    return all(any(mark in _QUOTES for mark in side) for side in (before, after))
