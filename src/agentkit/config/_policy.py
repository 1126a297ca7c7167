"""What a locked layer does to the others."""

from collections.abc import Iterator

import attrs

from agentkit.config._entry import Entry
from agentkit.config._keys import (
    ALL_SERVER_TABLES,
    DENY,
    SERVER_TABLES,
    Route,
    dotted,
    is_under,
    matches,
)
from agentkit.config._overlay import Rules
from agentkit.config._report import Diagnostic

_ALLOW, _ASK, _DEFAULT = (("permissions", name) for name in ("allow", "ask", "default"))


def without_blanks(entry: Entry) -> Entry:
    """`entry` without the keys that have nothing after them, which lock nothing."""
    if not entry.is_mapping:
        return entry
    return entry.holding({k: without_blanks(v) for k, v in entry.value.items() if not v.blank})


def enforce(policy: Entry, tree: Entry, rules: Rules) -> Entry:
    """`policy` over `tree`, less whatever would get round it by another key."""
    for table in SERVER_TABLES:
        closed = (policy.find(table[:depth]) for depth in range(1, len(table) + 1))
        if any(entry and not entry.is_mapping for entry in closed):
            for other in ALL_SERVER_TABLES:
                tree = tree.put(other, None)

    # A rule wins over the default, and a default of allow is an allow list of everything.
    default = _value(policy, _DEFAULT)
    if default in ("ask", "deny"):
        tree = tree.put(_ALLOW, None)
    if default == "deny":
        tree = tree.put(_ASK, None)
    if policy.find(_ALLOW) and _value(tree, _DEFAULT) == "allow":
        tree = tree.put(_DEFAULT, None)

    # To add to a policy's list is to change it. Only more denials do no harm.
    return attrs.evolve(rules, union=(DENY,)).stack(tree, policy)


def attempts(policy: Entry, layer: Entry, rules: Rules) -> Iterator[Diagnostic]:
    """The settings of `layer` that `policy` overrules."""
    enforced = enforce(policy, layer, rules)
    for route, entry in layer.leaves():
        kept = enforced.find(route)
        if entry.blank or entry.same(kept) or is_under(route, DENY):
            continue
        if kept and kept.is_mapping and entry.is_mapping and not matches(route, rules.whole):
            continue  # an empty mapping adds nothing
        if kept is None and route[-1] == "name" and _is_listed(layer, route[:-2]):
            continue  # it has become the server's key
        by = f" ({policy.file})" if policy.file else ""
        message = f"{dotted(route)} is ignored, because the {policy.layer} layer{by} is locked."
        yield entry.note("policy", route, message)


def _is_listed(tree: Entry, route: Route) -> bool:
    return bool((entry := tree.find(route)) and entry.listed)


def _value(tree: Entry, route: Route) -> object:
    return entry.value if (entry := tree.find(route)) else None
