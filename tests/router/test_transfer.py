"""A skill's way between two clients."""

import base64
import os

import anyio
import pytest

from agentkit import Catalog, Session
from agentkit.router import accept_skill, connect, decline_skill, router_tools, send_skill, serve
from agentkit.skills import PackageError, pack

pytestmark = pytest.mark.anyio


@pytest.fixture
def skill(tmp_path):
    folder = tmp_path / "from" / "greet"
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_text("---\nname: greet\ndescription: Greets.\n---\nSay hello.\n")
    return folder


@pytest.fixture
async def pair():
    async with (
        serve(port=0) as server,
        connect(server.url, name="ana") as ana,
        connect(server.url, name="bo") as bo,
    ):
        yield ana, bo


async def offer(pair, skill, answer):
    """What the sender learns, when the receiver gives the offer to `answer`."""

    async def receive():
        await answer(await pair[1].receive(60))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(receive)
        try:
            return await send_skill(pair[0], "bo", skill)
        except Exception as error:
            return error


async def test_a_skill_near_the_stated_size_is_installed_once_accepted(pair, skill, tmp_path):
    async def accept(delivery):
        assert (delivery.sender, delivery.payload["name"]) == ("ana", "greet")
        assert not (tmp_path / "to").exists()
        assert await accept_skill(pair[1], delivery, tmp_path / "to") == tmp_path / "to/greet"

    (skill / "data.bin").write_bytes(os.urandom(1_500_000))
    assert await offer(pair, skill, accept) is None
    assert pack(tmp_path / "to/greet") == pack(skill)


async def test_a_skill_past_it_is_refused_before_sending(pair, skill, refused):
    (skill / "data.bin").write_bytes(os.urandom(1_600_000))
    with refused("too_large", "packs to 1,6"):
        await send_skill(pair[0], "bo", skill)


async def test_the_sender_learns_of_a_refusal(pair, skill):
    error = await offer(pair, skill, lambda delivery: decline_skill(pair[1], delivery, "Not now."))
    assert (error.code, str(error)) == ("declined", "bo declined the skill. Not now.")
    error = await offer(pair, skill, lambda delivery: pair[1].reply(delivery, "installed"))
    assert error.code == "not_installed"


async def test_nothing_is_overwritten_unasked_and_no_path_is_told(pair, skill, tmp_path):
    mine = tmp_path / "to/greet/SKILL.md"
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")

    async def accept(delivery):
        with pytest.raises(PackageError):
            await accept_skill(pair[1], delivery, tmp_path / "to")

    error = await offer(pair, skill, accept)
    assert (error.code, mine.read_text()) == ("not_installed", "mine")
    assert "exists" in str(error)
    assert str(tmp_path) not in str(error)
    await offer(pair, skill, lambda it: accept_skill(pair[1], it, tmp_path / "to", overwrite=True))
    assert "Say hello." in mine.read_text()


@pytest.mark.parametrize(
    "payload",
    [None, [], {}, {"package": 5}, {"package": "é"}, {"package": base64.b64encode(b"PK").decode()}],
)
async def test_an_unsound_offer_installs_nothing(pair, tmp_path, payload):
    ana, bo = pair
    await ana.send("bo", payload, event="skill_transfer")
    with pytest.raises(PackageError):
        await accept_skill(bo, await bo.receive(60), tmp_path / "to")
    assert (await ana.receive(60)).payload["status"] == "failed"
    assert not (tmp_path / "to").exists()


async def test_a_model_cannot_accept_a_skill_and_never_sees_its_bytes(pair, skill):
    session = Session(Catalog(router_tools(pair[1])))

    async def model():
        result = await session.call("router_receive", {"timeout": 60})
        assert "Declined" in result.text
        assert "package" not in result.text

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(model)
        with pytest.raises(Exception, match="declined"):
            await send_skill(pair[0], "bo", skill)
