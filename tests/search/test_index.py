"""Changes, filters and threads."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from hypothesis import given
from hypothesis import strategies as st

from agentkit.search import Index

WORDS = st.lists(st.sampled_from(["red", "green", "blue", "天気"]), max_size=5).map(" ".join)


def test_adding_replaces_and_removing_forgets(tool, names):
    index = Index([tool("t", "badger")])
    assert names(index, "badger") == ["t"]
    index.add(newer := tool("t", "otter"))
    assert (index.search("badger"), index.search("otter")) == ([], [newer])
    index.remove("t")
    index.remove("never_there")
    assert index.search("otter") == index.search("t") == []


@given(st.lists(st.tuples(st.sampled_from("vwxyz"), st.none() | WORDS, st.none() | WORDS)), WORDS)
def test_a_changed_index_ranks_as_a_new_one_does(tool, steps, query):
    index, tools = Index(), {}
    for name, description, between in steps:
        if description is None:
            index.remove(name)
            tools.pop(name, None)
        else:
            tools[name] = tool(name, description)
            index.add(tools[name])
        if between is not None:
            index.search(between)
    assert index.search(query) == Index(reversed(tools.values())).search(query)


@given(st.text(min_size=1).filter(str.strip), st.text(), st.text())
def test_any_text_can_be_a_name_a_description_or_a_query(tool, names, name, description, query):
    index = Index([tool(name, description)])
    assert names(index, query) in ([], [name])
    assert names(index, name) == [name]


def test_equal_matches_are_in_order_of_name(tool, names):
    assert names(Index(tool(name, "badger") for name in "zxwy"), "badger", 3) == ["w", "x", "y"]


def test_a_hidden_tool_takes_no_place_and_the_filter_is_asked_no_further_than_needed(tool, names):
    asked = []

    def visible(candidate):
        asked.append(candidate.name)
        return candidate.name != "w"

    index = Index(tool(name, "badger") for name in "vwxyz")
    assert names(index, "badger", 2, where=visible) == ["v", "x"]
    assert asked == ["v", "w", "x"]
    assert names(index, "select:w,z", where=visible) == ["z"]


def test_the_filter_may_use_the_index(tool, names):
    index = Index(tool(name, "badger") for name in "xyz")

    def visible(candidate):
        index.remove("z")
        return bool(index.search("badger"))

    assert names(index, "badger", where=visible) == ["x", "y", "z"]
    assert names(index, "badger") == ["x", "y"]


def test_threads_see_their_own_changes(tool, names):
    index = Index([tool("steady", "badgers")])

    def work(worker):
        for _ in range(100):
            index.add(tool(f"tool_{worker}", f"running word{worker}"))
            assert names(index, f"runs word{worker}")[0] == f"tool_{worker}"
            index.remove(f"tool_{worker}")
            assert names(index, "badger") == ["steady"]

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert index.search("running") == []


def test_slow_libraries_wait_for_the_first_search():
    code = (
        "import sys; from agentkit.search import Index, LocalEmbedder;"
        "Index(embedder=LocalEmbedder());"
        "print({'Stemmer', 'numpy', 'onnxruntime', 'huggingface_hub'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
