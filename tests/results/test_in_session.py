import json
import re
import tracemalloc

import pytest

from agentkit import Extension, Session, ToolCall, ToolError, build_tool
from agentkit.results import FileResultStore, MemoryResultStore

pytestmark = pytest.mark.anyio

LINES = "".join(f"line {n}\n" for n in range(20_000))


class CountingStore(MemoryResultStore):
    writes = 0

    def write(self, *arguments):
        self.writes += 1
        super().write(*arguments)


def giving(value, **options):
    return build_tool(lambda: value, name="give", description="Give a value.", **options)


def suggested(result):
    """The arguments of the `read_result` call that a result spells out, if any."""
    call = re.search(r'read_result\(id="(\w+)", offset=(\d+)\)', result.text)
    return call and {"id": call[1], "offset": int(call[2])}


def content(page):
    return page.text.rpartition("\n[")[0]


async def test_the_notice_spells_out_the_call_that_continues_the_head(store):
    session = Session([giving(LINES, max_result_chars=500)], results=store)
    result = await session.call("give")
    assert len(result.text) <= 500
    assert result.value == LINES
    head, missing, tail = re.split(r"\[\.\.\. (\d+) characters cut.*\n", result.text)
    assert len(head) + int(missing) + len(tail) == len(LINES)
    page = await session.call("read_result", suggested(result))
    assert LINES.startswith(head + content(page))
    assert len(content(page)) > 29_000


async def test_four_results_each_just_within_budget_keep_to_the_turn_budget(store):
    session = Session([giving("x" * 29_999)], results=store)
    results = await session.run([ToolCall("give") for _ in range(4)])
    assert 99_000 < sum(len(result.text) for result in results) <= 100_000
    for result in results:
        assert store.read(session.id, result.result_id, 0, 50_000)[0] == "x" * 29_999


@pytest.mark.parametrize("text", [LINES, "x" * 200_000], ids=["lines", "one line"])
async def test_pages_are_bounded_advance_and_are_never_stored_again(text):
    store = CountingStore()
    session = Session([giving(text)], results=store, max_turn_chars=20_000)
    arguments, whole = {"id": (await session.call("give")).result_id}, ""
    while arguments:
        pages = await session.run([ToolCall("read_result", arguments) for _ in range(2)])
        assert sum(len(page.text) for page in pages) <= 20_000
        assert content(pages[0])
        whole += content(pages[0])
        arguments = suggested(pages[0])
    assert whole == text
    assert store.writes == 1


async def test_squeezing_a_page_does_not_undo_a_redaction():
    class Redact(Extension):
        name = "redact"

        async def around(self, call, proceed):
            result = await proceed(call)
            if call.name != "read_result":
                return result
            return result.replace(text=result.text.replace("line", "****"))

    store = CountingStore()
    session = Session([giving(LINES)], results=store, use=[Redact()], max_turn_chars=1000)
    page = await session.call("read_result", suggested(await session.call("give")))
    assert len(page.text) <= 1000
    assert "****" in page.text
    assert "line" not in page.text
    assert store.writes == 1


async def test_a_long_error_is_cut_and_stored_too(store):
    @build_tool(max_result_chars=300)
    def fail():
        """Fail at length."""
        raise ToolError(LINES)

    session = Session([fail], results=store)
    result = await session.call("fail")
    assert result.error == "failed"
    assert len(result.text) <= 300
    found = await session.call("read_result", {"id": result.result_id, "pattern": "line 12345"})
    assert found.text.startswith(f"{LINES.index('line 12345')}: line 12345\n")


async def test_only_the_session_that_got_a_result_reads_it(store):
    session = Session([giving(LINES)], results=store)
    arguments = suggested(await session.call("give"))
    assert (await Session(results=store).call("read_result", arguments)).error == "failed"
    resumed = Session(results=store, state=session.state())
    assert not (await resumed.call("read_result", arguments)).is_error


async def test_a_call_still_returns_when_storing_fails(tmp_path, caplog):
    (tmp_path / "file").touch()
    session = Session([giving(LINES)], results=FileResultStore(tmp_path / "file" / "results"))
    result = await session.call("give")
    assert (result.error, result.result_id, result.value) == (None, None, LINES)
    assert len(result.text) <= 30_000
    assert "Storing them failed" in result.text
    assert "read_result" not in result.text
    assert "could not be stored" in caplog.text


async def test_huge_json_with_a_few_wide_characters_stays_narrow_and_searchable():
    # The run of emoji lies across the end of a block.
    value = ["x" * 65_530 + "😀" * 3, *["y" * 1000] * 25_000, '\\é"日本語']
    store = MemoryResultStore()
    session = Session([giving(value)], results=store)
    await session.call("read_result", {"id": "loads the libraries"})
    tracemalloc.start()
    try:
        result = await session.call("give")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    text, length = store.read(session.id, result.result_id, 0, 10**9)
    assert json.loads(text) == value
    assert peak < 3 * length
    found = await session.call("read_result", {"id": result.result_id, "pattern": "日本"})
    assert found.text.startswith(f"{text.index('u65e5') - 1}: ")


async def test_huge_json_that_is_mostly_wide_is_not_escaped():
    session = Session([giving(["日本語" * 1000] * 2_500)], results=MemoryResultStore())
    assert (await session.call("give")).text.startswith('["日本語')
