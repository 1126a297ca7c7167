"""Merging layers. Nothing here reads a file or the environment."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from agentkit.config._config import Config
from agentkit.config._entry import Entry, from_data
from agentkit.config._keys import Key
from agentkit.config._overlay import Rules
from agentkit.config._permissions import add_denials, warnings
from agentkit.config._policy import attempts, enforce, without_blanks
from agentkit.config._report import ConfigError, Diagnostic


@attrs.frozen
class Layer:
    """Named settings. No layer, lower or higher, changes a value of a `locked` one."""

    name: str
    data: Mapping[str, Any] = attrs.field(repr=False)
    locked: bool = False


def merge(
    layers: Iterable[Layer], *, union: Iterable[Key] = (), replace: Iterable[Key] = ()
) -> Config:
    """Merge `layers`, lowest first. They are not changed, and share nothing with the result.

    Mappings merge by key, other values replace, and `REMOVE` takes a key out. Of two locked
    layers, the first wins. In `union` and `replace`, `*` stands for any one name.

    Args:
        layers: The layers, lowest first.
        union: Keys whose lists add up, as `permissions.deny` always does.
        replace: Keys whose mappings are replaced whole, as an MCP server's always is.
    """
    trees = [(layer_tree(layer.name, layer.data), layer.locked) for layer in layers]
    return merge_trees(
        [tree for tree, locked in trees if not locked],
        [tree for tree, locked in trees if locked],
        Rules.of(union, replace),
    )


def layer_tree(name: str, data: Mapping[str, Any]) -> Entry:
    if not isinstance(data, Mapping):
        raise ConfigError(f"The {name} layer must be a mapping, not {type(data).__name__}.")
    return from_data(data, name)


def merge_trees(
    layers: Sequence[Entry],
    policies: Sequence[Entry],
    rules: Rules,
    diagnostics: Iterable[Diagnostic] = (),
) -> Config:
    """`layers`, lowest first, under `policies`, strongest first."""
    policies = [without_blanks(policy) for policy in policies]
    ranked = [*layers, *reversed(policies)]
    notes = list(diagnostics)
    tree = Entry({}, "merged")
    for rank, layer in enumerate(ranked):
        if rank < len(layers):
            tree = rules.stack(tree, layer)
            continue
        tree = enforce(layer, tree, rules)
        for lower in ranked[:rank]:
            if lower.layer != "defaults":  # a default is there to be overruled
                notes += attempts(layer, lower, rules)
    tree = add_denials(tree, ranked)
    for layer in ranked:
        notes += warnings(layer, tree)
    return Config(tree, tuple(ranked), tuple(policies), tuple(dict.fromkeys(notes)))
