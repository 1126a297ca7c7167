"""Scores tools by the terms that they share with a query: BM25F."""

import math
from collections import Counter

from agentkit.search._fields import Fields
from agentkit.search._terms import Analyzer

# What one occurrence counts for, in the order of `Fields`.
_WEIGHTS = (3.0, 3.0, 1.0, 0.3)
_SATURATION = 1.2  # BM25's k1
_LENGTH_PENALTY = 0.75  # BM25's b


class Keywords:
    """An inverted index. A change costs the terms of one tool. Not thread-safe."""

    def __init__(self) -> None:
        self._analyzer = Analyzer()
        self._counts: dict[str, list[Counter[str]]] = {}  # by tool, then field
        self._lengths: dict[str, list[int]] = {}
        self._holders: dict[str, set[str]] = {}  # the tools that hold each term
        self._total_length = [0] * len(_WEIGHTS)
        self._filled = [0] * len(_WEIGHTS)  # how many tools have each field
        self._worth: dict[str, list[tuple[str, float]]] = {}  # good until the next change

    def add(self, name: str, fields: Fields) -> None:
        """Index a tool that is not in the index."""
        counts = self._counts[name] = [Counter(self._analyzer.terms(text)) for text in fields]
        self._lengths[name] = [field.total() for field in counts]
        for term in set().union(*counts):
            self._holders.setdefault(term, set()).add(name)
        self._tally(self._lengths[name], +1)

    def discard(self, name: str) -> None:
        """Forget a tool, if it is in the index."""
        if name not in self._counts:
            return
        for term in set().union(*self._counts.pop(name)):
            self._holders[term].remove(name)
            if not self._holders[term]:
                del self._holders[term]
        self._tally(self._lengths.pop(name), -1)

    def scores(self, query: str) -> dict[str, float]:
        """A positive score for each tool that has a term of `query`."""
        scores: dict[str, float] = {}
        so_far = scores.get
        for term, repeats in Counter(self._analyzer.terms(query)).items():
            if term not in self._holders:
                continue
            if term not in self._worth:
                self._worth[term] = self._weigh(term)
            stress = _saturate(repeats)
            for name, worth in self._worth[term]:
                scores[name] = so_far(name, 0.0) + stress * worth
        return scores

    def _tally(self, lengths: list[int], sign: int) -> None:
        for field, length in enumerate(lengths):
            self._total_length[field] += sign * length
            self._filled[field] += sign * (length > 0)
        self._worth.clear()

    def _weigh(self, term: str) -> list[tuple[str, float]]:
        holders = self._holders[term]
        rarity = math.log(1 + (len(self._counts) - len(holders) + 0.5) / (len(holders) + 0.5))
        return [(name, rarity * _saturate(self._frequency(term, name))) for name in holders]

    def _frequency(self, term: str, name: str) -> float:
        frequency = 0.0
        for field, counts in enumerate(self._counts[name]):
            if term in counts:
                # Against the tools that have the field: few have a hint, and theirs is not long.
                length = (
                    self._lengths[name][field] * self._filled[field] / self._total_length[field]
                )
                norm = 1 - _LENGTH_PENALTY + _LENGTH_PENALTY * length
                frequency += _WEIGHTS[field] * counts[term] / norm
        return frequency


def _saturate(frequency: float) -> float:
    return frequency * (_SATURATION + 1) / (frequency + _SATURATION)
