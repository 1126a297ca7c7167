"""The cause of an error: its text, with all that differs from one time to the next masked.

There is one mask for every kind of value, since the same place in a message may hold a number
one time and a name the next. Status and exit codes stay, because they tell causes apart.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache
from http import HTTPStatus

from agentkit.skills._message import TROUBLE, message_in

MASK = "<*>"

_MAX_CAUSE_CHARS = 240

_EDGE = r"(?<![A-Za-z0-9_])"
_END = r"(?![A-Za-z0-9_])"
_LETTERS = "A-Za-z_À-ɏͰ-ӿ"  # of scripts that put spaces between words
_QUOTED = (
    rf"""{_EDGE}(?:[bru]?"(?:[^"\\]|\\.)*+"|[bru]?'(?:[^'\\]|\\.|'(?=[a-z]))*+'|`[^`']*+[`'])"""
    rf"{_END}|`[^`]*+`|“[^”]*+”|„[^“]*+“|‘[^’]*+’|«[^»]*+»|「[^」]*+」"
)

# A path may hold spaces, but none of the words with which a sentence goes on after it.
_PROSE = (
    r"(?i:is|are|was|were|not|no|does|did|has|have|had|can|cannot|could|must|to|from|in|into|on"
    r"|at|for|with|by|as|or|but|because|while|when|due|failed|returned|exists?|already|missing"
    r"|denied|forbidden|unauthorized|error|line|timed|using|via|contains|requires|exceeds)(?![^ :])"
)
_PIECE = r"""[^\s/\\:;,"'`<>|，。：]++"""
_MORE = rf"(?<!\.[a-z]{{2}})(?<!\.[a-z]{{3}})(?<!\.) (?!{_PROSE}){_PIECE}"
_EXTENSION = r"(?:" + "|".join(
    rf"(?<=\.[a-z]\w{{{n}}})|(?<=\.[a-z]\w{{{n}}}[.)])" for n in range(5)
)
_LAST = (
    rf"(?:{_PIECE}(?:(?:{_MORE}){{1,4}}?(?:{_EXTENSION})|(?<!\d)(?=: ))"
    rf"|(?:(?= [A-Z]){_MORE}){{1,3}}(?=$| {_PROSE}))?)?"
)
_SEGMENTS = rf"(?:{_PIECE}(?:{_MORE}){{0,4}}[/\\]++)*+{_LAST}"
_PATH = (
    rf"(?<![A-Za-z0-9_/\\>*])(?:[A-Za-z]:[/\\]++|\\\\|(?:~|\.\.?)[/\\]|/(?=[^\s/])){_SEGMENTS}"
    rf"|(?<![{_LETTERS}\d])(?!I/O|and/or|read/write|N/A|(?:application|text|image)/)"
    rf"[{_LETTERS}\d.@-]++[/\\](?=\S){_SEGMENTS}"
)
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
_UNIT = (
    r"(?i:[kmgt]i?b|bytes?|ms|(?:milli)?sec(?:ond)?s?|min(?:ute)?s?|hours?|days?|[ap]m|[sh])"
    r"|USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|INR|UTC|GMT|[ECMP][SD]T|CES?T"
)
_VALUES = (
    _QUOTED,
    r"\[(?:redacted|email|card)(?: \d+)?\]",
    rf"{_EDGE}[A-Za-z][A-Za-z0-9+]*+://[^\s\"'<>]*[^\s\"'<>.,;:)\]]",
    _PATH,
    rf"{_EDGE}[\w.+-]++@[\w-]++(?:\.[\w-]++)*+",
    rf"{_EDGE}(?:(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?{_END}"
    rf"|{_MONTH}(?= \d)|\d\d?(?:st|nd|rd|th)? (?:of )?{_MONTH}{_END})",
    rf"{_EDGE}(?:(?:[0-9a-fA-F]{{0,4}}:){{2,7}}[0-9a-fA-F]{{1,4}}|[a-f]{{7,}}|[A-F]{{7,}}"
    rf"|[a-z]{{2,8}}_(?=[a-z]*[A-Z])[A-Za-z]{{8,}}|localhost){_END}",
    rf"(?:(?<=\b[Ii][Dd][=:])|(?<=\b[Ii][Dd]: )|(?<=_id=))[\w-]++|{_EDGE}[#@][A-Za-z0-9_-]++",
    # A word with a digit in it: an id, an amount, a date, a time, a version, an address.
    rf"(?:{_EDGE}(?:(?:{_UNIT}) (?=\d)(?<=[A-Z] )|[-+]))?[$€£¥₹]?-?{_EDGE}"
    rf"(?=[A-Za-z_.-]*+\d)[A-Za-z0-9_]++(?:[-.+=][A-Za-z0-9_]++|[,:'’]\d[A-Za-z0-9_]*+)*+"
    rf"(?: ?[%$€£¥₹]| (?:{_UNIT}){_END})?",
    rf"(?<![{_LETTERS}\d])(?!e\.g|i\.e)[{_LETTERS}-]++(?:\.[{_LETTERS}-]+)*"
    rf"\.(?:[a-z]{{1,5}}|[A-Z]{{3,4}}){_END}(?![.(]\w)|(?<!\S)\.[a-z][\w-]++",
)

_compiled: Callable[..., re.Pattern[str]] = cache(re.compile)


@cache
def _pattern() -> re.Pattern[str]:
    phrases = "|".join(re.escape(status.phrase) for status in HTTPStatus)
    codes = (
        r"(?i:(?:exit(?:ed)?(?: with)?(?:[ _]?(?:code|status))?|return[ _]?code|rc|signal|errno"
        r"|winerror|http(?:/[\d.]+)?(?: ?error)?|status(?:[ _]?code)?(?: of)?|sqlstate"
        r"|(?:error|response)[ _]?code)[ :=(\[]{1,3}-?\d[\dA-Fx]{0,9}"
        r"|(?<!zip )(?<!postal )(?<!invalid )(?<!wrong )(?<!promo )(?<!verification )"
        r"(?:code[ :=]{1,2}|error )(?:-\d{1,5}|\d{1,4}))(?![.,:-]\d)",
        r"error[ \[][A-Z]{1,3}\d{3,5}|ORA-\d{5}|HTTP[1-5]\d\d",
        r"(?:[a-z]\w*+\.)++(?:[A-Z][a-z]++){2,}(?!\.\w)",  # a class, such as sqlite3.DataError
        rf"[1-5]\d\d(?=:? \(?(?i:{phrases}|(?:client |server )?error|response|status))",
        r"(?:^[(\[]?|(?i:\w*error|\w*exception|fail(?:ed|ure)|returned|responded|answered"
        r"|response|request|gave)(?: with| an?)?:? ?[(\[]?|[-=]> )"
        r"(?:[45][0-2]\d|30\d)(?![.,]\d|-| (?!from|for|on|when|while|after)[a-z])",
        r"(?i:got|received)(?: an?)? [45][0-2]\d(?= from)",
    )
    return re.compile(f"{_EDGE}(?P<code>{'|'.join(codes)}){_END}|{'|'.join(_VALUES)}")


def cause_of(error: str) -> str:
    """`error` on one line, with its ids, paths, addresses, amounts, dates and quotes masked."""
    message = message_in(error)
    text = _pattern().sub(_masked, message)
    if text == MASK and _compiled(r"[A-Za-z][\w./-]*").fullmatch(message):
        return message[:_MAX_CAUSE_CHARS]  # one word alone, such as auth/expired, is a code
    # A list of values, or a date in several words, is one value.
    text = _compiled(r"<\*>(?:(?:[ ,:;/.-]{0,3}|,? and | at (?=<))<\*>)+").sub(MASK, text)
    return text.strip()[:_MAX_CAUSE_CHARS] or "failed"


def without_arguments(cause: str, params: object) -> str:
    """`cause` with the call's own arguments masked too, such as a name with no digit in it."""
    masked, values = cause, set(_words_in(params, 4))
    echoes = {_pattern().sub(_masked, each) for each in values if len(each) <= _MAX_CAUSE_CHARS}
    for value in sorted(echoes, key=lambda each: (-len(each), each)):
        if value in masked:
            masked = re.sub(rf"{_EDGE}{re.escape(value)}{_END}", MASK, masked)
    # A part of a longer argument, such as a table in a query, counts only where a value stands.
    parts = {part for value in values for part in _compiled(r"[\w-]+").findall(value)}
    slot = _compiled(r"(?<=: )[\w-]++(?=: |\.?$)")
    masked = slot.sub(lambda match: MASK if match[0] in parts else match[0], masked)
    return masked if len(_compiled(r"[^\W\d]{2,}").findall(masked)) >= 2 else cause


def key_of(cause: str) -> str:
    """What causes are compared by: case, punctuation and plurals do not count."""
    words = _compiled(r"<\*>|-?\d+|\w+").findall(cause.casefold())
    return " ".join(word.removesuffix("s") for word in words) or cause


def _masked(match: re.Match[str]) -> str:
    quote, inner = match[0][0], match[0][1:-1]
    if quote in "\"'" and " " in inner and "/" not in inner and _compiled(TROUBLE).search(inner):
        return _pattern().sub(_masked, inner)  # another program's message, and no value
    return match["code"] or MASK


def _words_in(value: object, depth: int) -> Iterator[str]:
    if isinstance(value, str):
        if 2 <= len(value) <= 2_000 and any(map(str.isalpha, value)):
            yield value
    elif depth and isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _words_in(each, depth - 1)
