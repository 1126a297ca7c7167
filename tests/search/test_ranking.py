"""What matches, and in which order."""

import pytest

from agentkit.search import Index


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("Lists the directories", "listing a directory"),
        ("getHTTPStatus", "http"),
        ("getHTTPStatus", "status"),
        ("shortenURLs", "url"),
        ("Talks to GitHub", "github"),
        ("Talks to github", "GitHub"),
        ("base64encode", "encode"),
        ("Uploads to S3", "s3"),
        ("Figures from the WHO", "WHO"),
        ("Finds a café", "CAFE"),
        ("Finds a cafe\u0301", "café"),
        ("Reads ＰＤＦ", "pdf"),
        ("Straße", "STRASSE"),
        ("指定した都市の天気予報を取得します", "明日の天気を知りたい"),
        ("ファイルを読み込む", "ﾌｧｲﾙ"),
        ("查询火车票余票信息", "我想买火车票"),
        ("读取PDF文件", "pdf"),
        ("查询书的价格", "书"),
        ("도시의 날씨를 조회합니다", "오늘 날씨"),
        ("ตรวจสอบสภาพอากาศ", "อากาศ"),
        ("मौसम की जानकारी", "मौसम"),
        ("Прогноз погоды", "прогноз"),
    ],
)
def test_a_word_is_found_in_its_other_forms(tool, names, text, query):
    others = [tool("b", "Sends mail"), tool("c", "メールを送信"), tool("d", "发送邮件")]
    assert names(Index([tool("wanted", text), *others]), query) == ["wanted"]


@pytest.mark.parametrize("query", ["", "  ", "?!", "the of a", "zebra", "it's", "\ud800", ".*"])
def test_no_match_gives_nothing(tool, query):
    assert Index([tool("read_file", "Reads the whole of a user's file")]).search(query) == []


def test_names_and_hints_outrank_descriptions_which_outrank_parameters(tool, names):
    def described(name, description="Does work", parameter="other", hint="spare"):
        return tool(name, description, {"properties": {parameter: {}}}, search_hint=hint)

    index = Index(
        [
            described("one_parameter", parameter="invoice"),
            described("two_description", "Does invoices"),
            described("three_hint", hint="invoice"),
            described("zero_invoice"),
        ]
    )
    found = names(index, "invoice")
    assert set(found[:2]) == {"three_hint", "zero_invoice"}
    assert found[2:] == ["two_description", "one_parameter"]


def test_a_rare_word_outranks_a_common_one(tool, names):
    common = [tool(f"t{number}", "Lists things") for number in range(5)]
    assert names(Index([*common, tool("z", "Counts badgers")]), "list badgers")[0] == "z"


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"badgerCount": {}}},
        {"properties": {"x": {"description": "A badger"}}},
        {"properties": {"x": {"enum": [1, None, "badger"]}}},
        {"properties": {"x": {"items": {"properties": {"badger": True}}}}},
        {"properties": {"description": {"properties": {"badger": {}}}}},
        {"anyOf": [{"properties": {"x": {"const": "badger"}}}]},
        {"properties": {"x": {"$ref": "#/$defs/X"}}, "$defs": {"X": {"enum": ["badger"]}}},
    ],
)
def test_parameters_are_searched_at_any_depth(tool, names, schema):
    assert names(Index([tool("wanted", "", schema), tool("other")]), "badger") == ["wanted"]


def test_the_words_of_json_schema_are_not_searched(tool):
    schema = {"type": "object", "properties": {"x": {"type": "string"}}, "required": ["x"]}
    assert Index([tool("t", "", schema)]).search("object string type properties required") == []


@pytest.mark.parametrize(
    "odd",
    [None, 5, "text", ["a", None], {"properties": 3, "enum": 4, "items": None, "description": {}}],
)
def test_an_odd_schema_never_breaks_indexing(tool, names, odd):
    schema = {"properties": {"x": odd}, "anyOf": odd, "$defs": odd}
    assert names(Index([tool("t", "A badger", schema)]), "badger") == ["t"]


def test_a_schema_that_is_endless_or_huge_is_read_up_to_a_limit(tool, names):
    endless = tool("endless", "", {"properties": {"badger": {}}})
    endless.input_schema["properties"]["again"] = endless.input_schema
    huge = tool("huge", "", {"properties": {"badger": {"enum": list(map(str, range(50_000)))}}})
    assert sorted(names(Index([endless, huge]), "badger")) == ["endless", "huge"]


def test_a_query_is_read_up_to_10_000_characters(tool, names):
    index = Index([tool("t", "A badger")])
    assert names(index, " " * 9_994 + "badger" + " x" * 5_000_000) == ["t"]
    assert names(index, " " * 10_000 + "badger") == []


@pytest.fixture
def named(tool):
    return Index(
        [
            *(tool(name) for name in ("search", "fetch", "read_file", "git.log", "get-logs")),
            *(tool(name) for name in ("sendMail", "Create Issue", "real-time")),
            tool("find_flights", "Search for cheap flights, and fetch their prices in real time"),
        ]
    )


@pytest.mark.parametrize(
    "query",
    [
        "search fetch read_file",
        "search,fetch,read_file",
        "search, fetch and read_file.",
        "select:search,fetch,read_file",
        "Select: search fetch nonsense read_file",
        '["search", "fetch", "read_file"]',
        "`search` 'fetch' “read_file”",
        "search\nfetch\nread_file\nsearch",
        "search、fetch，read_file",
        "search fetch no_such_tool read_file",
        'please load "search" with `fetch`, then read_file',
    ],
)
def test_listed_names_all_come_first_even_beyond_the_limit(named, names, query):
    assert names(named, query, 1) == ["search", "fetch", "read_file"]


@pytest.mark.parametrize(
    "name", ["search", "git.log", "get-logs", "sendMail", "Create Issue", "real-time"]
)
def test_any_name_can_be_asked_for(named, names, name):
    assert names(named, name, 0) == [name]
    assert names(named, f'select:"{name}", fetch', 0) == [name, "fetch"]


def test_ranked_matches_follow_the_names_without_repeats(named, names):
    assert names(named, "cheap flights with sendMail") == ["sendMail", "find_flights"]


@pytest.mark.parametrize(
    "query",
    ["search for cheap flights", "cheap flights, search, prices", "fetch real-time flight prices"],
)
def test_a_name_that_is_an_ordinary_word_does_not_jump_the_ranking(named, names, query):
    assert names(named, query, 1) == ["find_flights"]


def test_a_hyphenated_word_does_not_make_a_query_a_list(named, names):
    assert names(named, "cheap-flight search", 1) == ["find_flights"]


@pytest.mark.parametrize(
    ("data", "semantic", "floor"),
    [
        ("livemcp", False, 0.70),
        ("toole", False, 0.62),
        ("livemcp", True, 0.79),
        ("toole", True, 0.78),
    ],
)
@pytest.mark.timeout(900)
def test_hit_rate_on_public_data(dataset, tool, names, embedder, data, semantic, floor):
    rows, queries = dataset(f"{data}/tools"), dataset(f"{data}/queries")
    tools = [tool(row["name"], row["description"] or "", row["inputSchema"]) for row in rows]
    index = Index(tools, embedder=embedder if semantic else None)
    hits = sum(bool(set(names(index, row["query"])) & set(row["relevant"])) for row in queries)
    assert hits / len(queries) >= floor


@pytest.mark.parametrize("data", ["livemcp", "toole", "github"])
def test_every_real_tool_is_first_for_its_own_name(dataset, tool, names, data):
    rows = dataset(f"{data}/tools")
    index = Index(tool(row["name"], row["description"] or "", row["inputSchema"]) for row in rows)
    assert [names(index, row["name"])[0] for row in rows] == [row["name"] for row in rows]
