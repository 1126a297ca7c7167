"""Lists what a model may have meant by a value or a name that a schema refused."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from agentkit.tools._arguments import InvalidArguments, decode

_WORDS = {"true": True, "false": False, "null": None}
_NUMBER = r"[+-]?(?:0|[1-9][0-9]{0,99}|(?=\.))(?:\.[0-9]{1,99}|(?<=[0-9]))(?:[eE][+-]?[0-9]{1,2})?"
_THOUSANDS = r"[+-]?[1-9][0-9]{0,2}\.000"  # Much of the world writes a thousand as "1.000".
_SEPARATORS = r"[,;\t\n\r\u2028，；、،]"
_LONGEST_NAME = 200


def scalar_readings(value: Any, schema: dict[str, Any], options: Iterable[Any]) -> Iterator[Any]:
    """The same scalar in another type, and the `enum` options that are spelled like it."""
    if type(value) is bool:
        yield from spelled_like(str(value), options)
    elif type(value) is int:  # A float is never made text, because 1.10 has become 1.1 by now.
        if "contentEncoding" not in schema:  # As base64, "1234" would be three unrelated bytes.
            yield str(value)
    elif type(value) is str:
        text = value.strip()
        if text.lower() in _WORDS:
            yield _WORDS[text.lower()]
        elif text == "None":  # Unlike Python's word, "none" may mean an empty list, or be an item.
            yield None
        elif re.fullmatch(_NUMBER, text) and not re.fullmatch(_THOUSANDS, text):
            yield from _number(text, as_integer=schema.get("type") == "integer")
        yield from spelled_like(text, options)


def _number(text: str, as_integer: bool) -> Iterator[int | float]:
    """The number in `text`. A whole number is never rounded, and no other is rounded to one."""
    from decimal import Decimal

    exact, nearest = Decimal(text), float(text)
    whole = int(exact)
    if whole != exact:
        if not nearest.is_integer():
            yield nearest
    elif as_integer or whole != nearest or text.lstrip("+-").isdigit():
        yield whole
    else:
        yield nearest


def spelled_like(text: str, names: Iterable[Any]) -> list[str]:
    """The names that differ from `text` only in case, or in the separators between words."""
    if len(text) > _LONGEST_NAME:
        return []
    wanted, known = _spelling(text), [*filter(_is_name, names)]
    found = [name for name in known if _spelling(name) == wanted]
    if found and any(re.search(r"\+[0-9]", name) for name in known):
        # Beside "UTC+1", the hyphen of "UTC-1" is a sign.
        return [name for name in found if name.count("-") == text.count("-")]
    return found


def _is_name(name: object) -> bool:
    return isinstance(name, str) and len(name) <= _LONGEST_NAME


@lru_cache(maxsize=4096)
def _spelling(name: str) -> str:
    if sum(map(str.isalpha, name)) < 2:  # The case of a lone letter has a meaning: 1m and 1M.
        return name
    return re.sub(r"(?<=[^\W\d_])[-_ ](?=[^\W_])", "", name).lower()


def decoded(value: Any) -> list[Any] | dict[str, Any] | None:
    """The array or object of which `value` is the JSON text, if it is one."""
    if type(value) is str and value.lstrip().startswith(("[", "{")):
        with suppress(InvalidArguments):
            container: list[Any] | dict[str, Any] = decode(value)
            return container
    return None


def is_one_item(value: Any) -> bool:
    """Whether `value`, sent in place of an array, can only be that array's single item."""
    if type(value) is str:
        text = value.strip()
        could_be_none = text.lower() in ("", "null", "none")
        return not (could_be_none or text.startswith(("[", "{")) or re.search(_SEPARATORS, text))
    if type(value) is dict:  # {"0": "a"} and {"items": ["a"]} could be the array itself.
        holds_the_array = len(value) == 1 and type(next(iter(value.values()))) is list
        return not holds_the_array and not all(map(str.isdigit, value))
    return value is not None


def with_known_names(value: dict[str, Any], wrong: Collection[str], known: Collection[str]) -> Any:
    """Rename each `wrong` key that is spelled like just one known name, which no other key has."""
    claims: dict[str, list[str]] = {}
    for key in wrong:
        if len(names := spelled_like(key, known)) == 1 and names[0] not in value:
            claims.setdefault(names[0], []).append(key)
    renames = {keys[0]: name for name, keys in claims.items() if len(keys) == 1}
    return {renames.get(key, key): item for key, item in value.items()} if renames else value
