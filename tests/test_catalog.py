import pytest

from agentkit import Catalog, build_tool
from agentkit.errors import DefinitionError


def tool(name, **options):
    return build_tool(lambda: None, name=name, **options)


def test_a_taken_name_names_both_sources_and_adds_nothing():
    catalog = Catalog([tool("a", source="files")])
    with pytest.raises(DefinitionError, match=r"from files.*from web.*replace"):
        catalog.add(tool("b"), tool("a", source="web"))
    assert [each.name for each in catalog] == ["a"]


def test_the_built_in_names_are_taken():
    with pytest.raises(DefinitionError, match="agentkit itself"):
        Catalog([tool("tool_search")])


def test_removing_what_is_not_there_raises_and_removes_nothing():
    catalog = Catalog([tool("a")])
    with pytest.raises(DefinitionError, match="'b'"):
        catalog.remove("a", "b")
    assert "a" in catalog


def test_the_search_follows_changes():
    catalog = Catalog([tool("a", description="Send mail.")])
    assert catalog.search("mail") == [catalog["a"]]
    new = tool("a", description="Draw a map.")
    catalog.replace(["a"], [new])
    assert (catalog.search("mail"), catalog.search("maps")) == ([], [new])


def test_a_catalog_contains_its_tools_and_their_names():
    mine = tool("a")
    catalog = Catalog([mine])
    assert [each in catalog for each in (mine, "a", tool("a"), "b")] == [True, True, False, False]


def test_removing_what_is_no_tool_says_so():
    with pytest.raises(DefinitionError, match="not a tool"):
        Catalog([tool("a")]).remove(["a"])
