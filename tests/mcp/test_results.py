"""What a server answers, as the model and the host get it."""

import pytest

from agentkit import Image
from agentkit.mcp import McpServers

pytestmark = pytest.mark.anyio


@pytest.fixture
async def answer(catalog, session, plain):
    async def call(**result):
        return await session.call("s__answer", {"result": result})

    entry = plain.knowing("answer", "refuse", env={"API_TOKEN": "hunter2-sesame"})
    async with McpServers(catalog, {"s": entry}):
        yield call


async def test_every_kind_of_content_is_shown_or_named(answer):
    result = await answer(
        content=[
            {"type": "text", "text": "one"},
            {"type": "image", "data": "aGk", "mimeType": "image/gif"},
            {"type": "image", "data": "a", "mimeType": "image/gif"},
            {"type": "audio", "data": "aGk=", "mimeType": "audio/wav"},
            {"type": "resource", "resource": {"uri": "a://1", "text": "two"}},
            {
                "type": "resource",
                "resource": {"uri": "a://B", "blob": "aGk=", "mimeType": "text/x"},
            },
        ]
    )
    assert result.images == (Image(b"hi", "image/gif"),)
    assert result.text.splitlines() == [
        "one",
        "[Not shown: image, image/gif, not valid base64]",
        "[Not shown: audio, audio/wav, 2 bytes]",
        "[Resource a://1]",
        "two",
        "[Resource a://B]",
        "hi",
    ]


async def test_structure_alone_becomes_the_text(answer):
    result = await answer(structuredContent={"tools": ["é"]})
    assert (result.text, result.value) == ('{"tools":["é"]}', {"tools": ["é"]})


async def test_errors_pass_through_without_secrets(answer, session):
    result = await answer(isError=True, content=[{"type": "text", "text": "no hunter2-sesame"}])
    assert (result.error, result.text) == ("failed", "no [hidden]")
    assert "no reason" in (await answer(isError=True, content=[])).text
    refused = await session.call("s__refuse")
    assert refused.error == "failed"
    assert "bad [hidden]" in refused.text


async def test_an_answer_that_is_no_result_says_that_the_tool_ran(answer):
    assert "ran answer" in (await answer(content="text")).text
    assert (await answer(content=[])).error is None


async def test_nulls_and_odd_blocks_cost_only_themselves(answer):
    assert (await answer(content=None, isError=None)).error is None
    assert "no reason" in (await answer(isError=True)).text
    result = await answer(content=[{"type": "video"}, 7, {"type": "text", "text": "kept"}])
    *odd, kept = result.text.splitlines()
    assert ([line[:10] for line in odd], kept) == (["[Not shown"] * 2, "kept")


@pytest.mark.parametrize(
    ("sent", "told"),
    [
        ({"result": None}, "not a valid result"),
        ({"result": "done"}, "not a valid result"),
        ({"error": "boom"}, "boom"),
        ({"error": {"message": "boom"}}, "boom"),
    ],
)
async def test_an_answer_of_the_wrong_shape_ends_the_call(answer, session, sent, told):
    result = await session.call("s__refuse", sent)
    assert result.error == "failed"
    assert told in result.text
