import pytest

from agentkit._yaml import MAX_BYTES, YamlError, load_yaml

BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99))


@pytest.mark.parametrize("text", ["no", "on", "22:30", "2024-01-02", "007", ".inf", "1e999"])
def test_what_only_looks_typed_stays_text(text):
    assert load_yaml(f"a: {text}", "f") == {"a": text}


def test_aliases_are_copies_and_keys_are_text():
    data = load_yaml("1: &x {a: [1, 2.5, true, ~]}\nb: {<<: *x, c: 0x10}", "f")
    assert data == {"1": {"a": [1, 2.5, True, None]}, "b": {"a": [1, 2.5, True, None], "c": 16}}
    assert data["1"]["a"] is not data["b"]["a"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_every_way_of_saving_reads_the_same(encoding, newline):
    text = "---\na: café  \nb: |\n  x\n  y\n".replace("\n", newline)
    assert load_yaml(text.encode(encoding), "f") == {"a": "café", "b": "x\ny\n"}


@pytest.mark.parametrize(
    ("data", "line", "problem"),
    [
        ("a: 1\na: 2", 11, "duplicate of the one on line 10"),
        ("a: !!python/name:os.system x", 10, "not supported"),
        ("a: &a [*a]", 10, "no anchor"),
        ("a: 1\nb: Use for: reviews", 11, "quote a value"),
        ("a: 1\n---\nb: 2", 11, "second document"),
        ("a: 1\nb: café".encode("cp1252"), 11, "Save it as UTF-8"),
        pytest.param(BOMB, 15, "100,000 values", id="bomb"),
        pytest.param(TOWER, 73, "nested", id="tower"),
        pytest.param("[" * 500_000, 10, "nested", id="brackets"),
        pytest.param("- " * 500_000, 10, "nested", id="dashes"),
        pytest.param("#" * (MAX_BYTES + 1), None, "1 MiB", id="large"),
    ],
)
def test_a_fault_names_its_line_and_cause(data, line, problem):
    with pytest.raises(YamlError, match=problem) as caught:
        load_yaml(data, "f", first_line=10)
    assert (caught.value.source, caught.value.line) == ("f", line)
