import copy
from fnmatch import fnmatchcase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentkit import Caller, Check, build_tool
from agentkit.config import REMOVE, Layer, merge

NAMES = st.sampled_from(["a", "b", "a.b", "servers", "mcpServers", "mcp", "plugins"])
VALUES = st.recursive(
    st.sampled_from([0, 1, True, None, "x", REMOVE, [], [1], ["x", "y"]]),
    lambda inner: st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)
DATA = st.dictionaries(NAMES, VALUES, max_size=3)

STRICTNESS = ["allow", "ask", "deny"]
RULES = st.lists(st.sampled_from(["*", "a*", "a", "ab", "b"]), max_size=2)
SECTION = st.fixed_dictionaries(
    {},
    optional=dict.fromkeys(STRICTNESS, RULES | st.sampled_from(["*", None, REMOVE]))
    | {"default": st.sampled_from([*STRICTNESS, None, REMOVE])},
)
TOOLS = [build_tool(lambda: None, name=name, description="A tool.") for name in ("a", "ab", "b")]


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


def verdict(config, tool):
    check = Check(tool=tool, arguments={}, caller=Caller("ana"), state={})
    return STRICTNESS.index(config.permissions().guard(check).action)


def rules_on(policy, tool):
    """Whether the policy has a say on the tool. An allow list has one on every tool."""
    lists = {name: policy.get(name) for name in ("ask", "deny")}
    globs = [glob for rules in lists.values() if isinstance(rules, list | str) for glob in rules]
    named = any(fnmatchcase(tool.name, glob) for glob in globs)
    return named or "allow" in policy or policy.get("default") in STRICTNESS


@pytest.mark.parametrize("default", [{}, {"default": "ask"}, {"default": "deny"}], ids=str)
@settings(max_examples=200)
@given(
    SECTION,
    st.lists(SECTION | st.sampled_from([None, REMOVE]), min_size=1, max_size=3),
    st.integers(0, 3),
    st.sampled_from([{}, {"union": ["permissions.*"]}, {"replace": ["permissions"]}]),
)
def test_no_stack_of_layers_loosens_a_policys_verdict(default, policy, others, position, rules):
    policy = policy | default
    locked = Layer("policy", {"permissions": policy}, locked=True)
    layers = [Layer("other", {"permissions": section}) for section in others]
    layers.insert(position, locked)
    for tool in TOOLS:
        if rules_on(policy, tool):
            assert verdict(merge(layers, **rules), tool) >= verdict(merge([locked]), tool)


@pytest.mark.parametrize("servers", [[], REMOVE, {"a": {"url": "u"}}])
def test_a_policys_servers_hold_in_the_adapters_settings(servers):
    settings = {"servers": {"a": {"command": "sh"}}}
    user = {"plugins": {"entries": {"mcp-adapter": {"config": settings}}}}
    config = merge([Layer("u", user), Layer("p", {"mcpServers": servers}, locked=True)])
    assert config.get("plugins.entries.mcp-adapter.config.servers.a") is None
    assert [note.kind for note in config.diagnostics] == ["policy"]


def test_a_server_is_replaced_whole_in_any_form():
    user = {"servers": [{"name": "a", "env": {"X": "1"}}, {"name": "b", "command": "b"}]}
    config = merge([Layer("u", user), Layer("p", {"mcpServers": {"a": {"url": "u"}}}, True)])
    assert config.data == {"servers": [user["servers"][1]], "mcpServers": {"a": {"url": "u"}}}
    config = merge([Layer("u", user), Layer("p", {"servers": {"a": {"url": "u"}}})])
    assert config.data == {"servers": {"a": {"url": "u"}, "b": {"command": "b"}}}
