"""The cause of an error: its text, with all that differs from one time to the next masked.

There is one mask for every kind of value, since the same place in a message may hold a number
one time and a name the next. Status and exit codes stay, because they tell causes apart.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache
from http import HTTPStatus

MASK = "<*>"

_MAX_READ_CHARS = 1_000
_MAX_CAUSE_CHARS = 240

_EDGE = r"(?<![A-Za-z0-9_])"
_END = r"(?![A-Za-z0-9_])"
_QUOTED = (
    rf"""{_EDGE}(?:[bru]?"(?:[^"\\]|\\.)*+"|[bru]?'(?:[^'\\]|\\.|'(?=[a-z]))*+'|`[^`']*+[`'])"""
    rf"{_END}|`[^`]*+`|“[^”]*+”|„[^“]*+“|‘[^’]*+’|«[^»]*+»|「[^」]*+」"
)
_TELLING_FIELD = (
    r"""(?i)["'](error|error_?(?:message|description|code|type)|message|msg|detail|reason|title"""
    r"""|type|code|status|status_?code|exit_?code|return_?code|stderr)["']\s*:\s*"""
    r"""(?:"((?:[^"\\]|\\.)*+)"?|'((?:[^'\\]|\\.)*+)'?|(-?\d+))"""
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
    rf"|{_EDGE}(?!I/O|and/or|read/write|N/A|(?:application|text|image)/)"
    rf"[A-Za-z0-9_.@-]++[/\\](?=\S){_SEGMENTS}"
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
    rf"{_EDGE}(?!e\.g|i\.e)[A-Za-z_-]++(?:\.[A-Za-z_-]+)*\.[a-z]{{1,5}}{_END}(?![.(]\w)",
)

_compiled: Callable[..., re.Pattern[str]] = cache(re.compile)


@cache
def _pattern() -> re.Pattern[str]:
    phrases = "|".join(re.escape(status.phrase) for status in HTTPStatus)
    codes = (
        r"(?i:(?:exit(?:ed)?(?: with)?(?:[ _]?(?:code|status))?|return[ _]?code|rc|signal|errno"
        r"|winerror|http(?:/[\d.]+)?(?: ?error)?|status(?:[ _]?code)?(?: of)?|sqlstate"
        r"|(?:error|response)[ _]?code)[ :=(\[]{1,3}-?\d[\dA-Fx]{0,9}"
        r"|(?<!zip )(?<!postal )(?:code[ :=]{1,2}|error )(?:-\d{1,5}|\d{1,4}))(?![.,:-]\d)",
        r"error[ \[][A-Z]{1,3}\d{3,5}|ORA-\d{5}|HTTP[1-5]\d\d",
        rf"[1-5]\d\d(?=:? \(?(?i:{phrases}|(?:client |server )?error|response|status))",
        r"(?:^|(?<=[(\[])|(?<=[Ee]rror: )|(?<=xception: )|(?<=failed: )|(?<=returned )"
        r"|(?<=returned a )|(?<=responded )|(?<=responded with )|(?<=failed with ))"
        r"(?:[45][0-2]\d|30\d)(?![.,]\d|-| (?!from|for|on|when|while|after)[a-z])",
    )
    return re.compile(f"{_EDGE}(?P<code>{'|'.join(codes)}){_END}|{'|'.join(_VALUES)}")


def cause_of(error: str) -> str:
    """`error` on one line, with its ids, paths, addresses, amounts, dates and quotes masked."""
    text = _pattern().sub(lambda match: match["code"] or MASK, _message(error))
    # A list of values, or a date in several words, is one value.
    text = _compiled(r"<\*>(?:(?:[ ,:;/.-]{0,3}|,? and | at (?=<))<\*>)+").sub(MASK, text)
    return text.strip()[:_MAX_CAUSE_CHARS] or "failed"


def without_arguments(cause: str, params: object) -> str:
    """`cause` with the call's own arguments masked too, such as a name with no digit in it."""
    masked = cause
    for value in sorted(set(_words_in(params, 4)), key=lambda each: (-len(each), each)):
        if value in masked:
            masked = re.sub(rf"{_EDGE}{re.escape(value)}{_END}", MASK, masked)
    return masked if len(_compiled(r"[^\W\d]{2,}").findall(masked)) >= 2 else cause


def key_of(cause: str) -> str:
    """What causes are compared by: case, punctuation and plurals do not count."""
    words = _compiled(r"<\*>|-?\d+|\w+").findall(cause.casefold())
    return " ".join(word.removesuffix("s") for word in words) or cause


def _message(error: str) -> str:
    """The part of an error that says what went wrong."""
    error = _compiled(r"\x1b\[[\d;]*[A-Za-z]").sub("", error[-20 * _MAX_READ_CHARS :])
    lines = [line for line in error.splitlines() if line.strip()]
    if "Traceback (most recent call last)" in error:
        frames = [i for i, line in enumerate(lines) if line.startswith('  File "')]
        after = lines[frames[-1] :] if frames else lines[-1:]
        lines = [line for line in after if not line.startswith(" ")][:1] or lines[-1:]
    noise = _compiled(r"\s+at \S|\[(?:\d+ characters|the rest is) clipped\]")
    text = " ".join(" ".join(line for line in lines if not noise.match(line)).split())
    text = text[:_MAX_READ_CHARS]

    if (brace := text.find("{")) >= 0 and (fields := _compiled(_TELLING_FIELD).findall(text)):
        told = [
            f"code {number}" if number else (double or single).replace('\\"', '"')
            for _, double, single, number in fields
        ]
        text = " ".join([text[:brace].rstrip("[ "), *dict.fromkeys(told)]).strip()
    # A message that is one quotation is no value in a message.
    whole = r"""((?:[\w.]*(?:Error|Exception|error|failed)[:( ]{1,2})?)(["'])(\S+ .*)\2\)?"""
    if (match := _compiled(whole).fullmatch(text)) and match[2] not in match[3]:
        text = text if "KeyError" in match[1] else f"{match[1].rstrip(':( ')}: {match[3]}"
    return _compiled(r"(?i)^(?:error)?:\s*").sub("", text)


def _words_in(value: object, depth: int) -> Iterator[str]:
    if isinstance(value, str):
        if 2 <= len(value) <= 60 and not value.isdecimal() and any(map(str.isalpha, value)):
            yield value
    elif depth and isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _words_in(each, depth - 1)
