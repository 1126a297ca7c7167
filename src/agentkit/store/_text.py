"""Makes any `str` fit a text column: PostgreSQL takes no NUL, and UTF-8 has no surrogates.

Each such character is stored as U+FFFF and four hex digits, as is U+FFFF itself.
"""

import re

_MARK = "\uffff"
_UNFIT = re.compile(r"[\x00\ud800-\udfff\uffff]")
_ESCAPE = re.compile(r"\uffff([0-9a-f]{4})")


def escape(text: str) -> str:
    """`text` as it is stored."""
    if text.isascii() and "\0" not in text:
        return text
    return _UNFIT.sub(lambda match: f"{_MARK}{ord(match[0]):04x}", text)


def unescape(stored: bytes) -> str:
    """The text that a column's UTF-8 stands for."""
    text = stored.decode()
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text) if _MARK in text else text
