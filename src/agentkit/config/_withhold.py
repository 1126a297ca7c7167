"""What a project's layer may not say until it is trusted."""

from collections.abc import Sequence

import attrs

from agentkit.config._entry import Entry
from agentkit.config._keys import DENY, Route, matches, overlaps
from agentkit.config._overlay import Rules, as_list
from agentkit.config._permissions import denials


@attrs.define
class Sieve:
    """Splits a tree into what is harmless and what is `withheld`.

    Attributes:
        protected: The patterns of the keys that need trust.
        below: The lower layers.
    """

    protected: Sequence[Route]
    rules: Rules
    below: Sequence[Entry]
    withheld: list[tuple[Route, Entry]] = attrs.field(factory=list, init=False)

    def sift(self, tree: Entry) -> Entry:
        rules = [rule for rule in denials(tree) if not rule.reads_environment]
        deny = tree.find(DENY)
        kept = self._mapping(tree, ())
        return kept.put(DENY, deny.holding(rules)) if deny and rules else kept

    def _mapping(self, mapping: Entry, route: Route) -> Entry:
        kept = {name: self._entry(child, (*route, name)) for name, child in mapping.value.items()}
        return mapping.holding({name: child for name, child in kept.items() if child})

    def _entry(self, entry: Entry, route: Route) -> Entry | None:
        guarded = [pattern for pattern in self.protected if overlaps(route, pattern)]
        if route == DENY and _only_denies(entry):
            return None
        if guarded and entry.blank:
            return None
        if route == DENY[:1] and entry.is_mapping:
            self._mapping(entry, route)
            return None
        if any(len(pattern) <= len(route) for pattern in guarded):
            return self._withhold(entry, route)
        if entry.is_mapping and not matches(route, self.rules.whole):
            if not guarded:
                return self._mapping(entry, route)
            if not any(isinstance(e.value, list) for t in self.below if (e := t.find(route))):
                kept = self._mapping(entry, route)
                return kept if kept.value else None
        # What is left replaces the lower value, with any protected key inside it.
        if guarded or any(inner.reads_environment for _, inner in entry.walk()):
            return self._withhold(entry, route)
        return entry

    def _withhold(self, entry: Entry, route: Route) -> Entry | None:
        self.withheld.append((route, entry))
        return None


def _only_denies(entry: Entry) -> bool:
    rules = as_list(entry).value
    return isinstance(rules, list) and all(
        isinstance(rule.value, str) and not rule.reads_environment for rule in rules
    )
