import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentkit.config import REMOVE, Layer, merge

NAMES = st.sampled_from(["a", "b", "a.b", "servers", "mcpServers", "mcp", "plugins"])
VALUES = st.recursive(
    st.sampled_from([0, 1, True, None, "x", REMOVE, [], [1], ["x", "y"]]),
    lambda inner: st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)
DATA = st.dictionaries(NAMES, VALUES, max_size=3)


def leaves(data, route=()):
    for name, value in data.items():
        if isinstance(value, dict):
            yield from leaves(value, (*route, name))
        else:
            yield (*route, name), value


@settings(max_examples=300)
@given(DATA, st.lists(DATA, max_size=3), st.lists(st.tuples(DATA, st.booleans()), max_size=3))
def test_no_stack_of_layers_changes_a_policy_value(policy, below, above):
    layers = [Layer("low", data) for data in below] + [Layer("policy", policy, locked=True)]
    layers += [Layer("high", data, locked) for data, locked in above]
    before = copy.deepcopy(layers)
    config = merge(layers, union=["a", "*.b"], replace=["b"])
    for route, value in leaves(policy):
        assert repr(config.get(route, REMOVE)) == repr(value)
    assert layers == before


@pytest.mark.parametrize("attack", [REMOVE, None, "off", {"deny": []}, {"deny": REMOVE}])
def test_deny_rules_only_add_up(attack):
    sections = [{"deny": ["a"]}, attack, {"deny": "b"}]
    config = merge(Layer(str(n), {"permissions": s}) for n, s in enumerate(sections))
    assert config.get("permissions.deny") == ["a", "b"]


@pytest.mark.parametrize(
    ("policy", "wider"),
    [
        ({"default": "ask"}, {"allow": ["*"]}),
        ({"default": "deny"}, {"ask": ["*"]}),
        ({"allow": ["read"]}, {"default": "allow"}),
        ({"ask": ["shell"]}, {"ask": []}),
    ],
)
def test_no_layer_widens_a_policys_permissions(policy, wider):
    config = merge([Layer("p", {"permissions": policy}, True), Layer("u", {"permissions": wider})])
    assert config.get("permissions") == policy
    assert [note.kind for note in config.diagnostics] == ["policy"]


def test_a_server_is_replaced_whole_in_any_form():
    user = {"servers": [{"name": "a", "env": {"X": "1"}}, {"name": "b", "command": "b"}]}
    config = merge([Layer("u", user), Layer("p", {"mcpServers": {"a": {"url": "u"}}}, True)])
    assert config.data == {"servers": [user["servers"][1]], "mcpServers": {"a": {"url": "u"}}}
    config = merge([Layer("u", user), Layer("p", {"servers": {"a": {"url": "u"}}})])
    assert config.data == {"servers": {"a": {"url": "u"}, "b": {"command": "b"}}}
