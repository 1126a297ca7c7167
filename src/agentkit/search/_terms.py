"""Turns text into the terms that are matched. Tools and queries go the same way."""

import re
import unicodedata
from functools import cached_property
from typing import Any

# Han, kana, Hangul and Thai: scripts in which spaces do not set off the stem of a word.
_UNSPACED = (
    r"\u0e01-\u0e4e\u3005\u3041-\u3096\u30a1-\u30fa\u30fc\u3400-\u4dbf\u4e00-\u9fff"
    r"\uac00-\ud7a3\uf900-\ufaff\U00020000-\U000323af"
)
_INDIC = r"\u0900-\u0963\u0970-\u0dff"  # their vowel signs are not letters to `re`
_RUN = rf"([{_UNSPACED}]+)|([{_INDIC}]+|[^\W_{_UNSPACED}]+)"
# "getHTTPStatus2" is get, HTTP, Status, 2. The plural of an acronym, as in "URLs", stays whole.
_JOINT = r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])(?!.s(?![a-z]))|(?<=\D)(?=\d)|(?<=\d)(?=\D)"
_ACCENT = r"[\u0300-\u036f\u00ad\u200c\u200d]"
_CLITIC = r"(?i)(?<=\w)(?:n['’]t|['’](?:s|d|m|ll|re|ve))\b"

_STOP_WORDS = """
    a about also am an and any are as at be because been being both but by can could did do does
    doing each for from had has have having he her here him his how i if in into is it its just may
    me might must my myself of on or our ours please shall she should so some such than that the
    their them then there these they this those to too us very was we were what when where whether
    which while who whom whose why will with would you your yours
"""


def split_name(name: str) -> str:
    """An identifier as the words that it is made of."""
    return " ".join(re.split(rf"[\W_]+|{_JOINT}", name)).strip()


class Analyzer:
    """Splits, folds and stems. Not thread-safe, as the stemmer is not."""

    def __init__(self) -> None:
        self._stop_words = frozenset(_STOP_WORDS.split())

    @cached_property
    def _stemmer(self) -> Any:
        import Stemmer

        return Stemmer.Stemmer("english")

    def terms(self, text: str) -> list[str]:
        """The terms of `text`, with repeats."""
        if not text.isascii():
            bare = re.sub(_ACCENT, "", unicodedata.normalize("NFKD", text))
            text = unicodedata.normalize("NFC", bare)
        words: list[str] = []
        grams: list[str] = []
        for unspaced, word in re.findall(_RUN, re.sub(_CLITIC, "", text)):
            if unspaced:
                grams += _grams(unspaced)
            elif word.isalpha() and (word.islower() or word.istitle()):
                words.append(word)
            else:
                words += _parts(word)
        kept = [
            word.casefold()
            for word in words
            # In capitals it is an acronym: "US", "IT", "WHO".
            if word.lower() not in self._stop_words or (word.isupper() and len(word) > 1)
        ]
        return [*self._stemmer.stemWords(kept), *grams]


def _parts(word: str) -> list[str]:
    """The parts of a word such as "GitHub", and the whole, which people also write "github"."""
    parts = re.split(_JOINT, word)
    return [*parts, word] if len(parts) > 1 else parts


def _grams(run: str) -> list[str]:
    """Each pair of characters, and each single one that can be a word: Han and Hangul."""
    pairs = [run[start : start + 2] for start in range(len(run) - 1)]
    return pairs + [character for character in run if character >= "\u3400"]
