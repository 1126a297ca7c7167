import pytest
from agentkit import Caller, Session
from agentkit.plugins import PluginError
from agentkit.testing import FakeHost, ScriptedApprover, check_tools

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def test_each_caller_has_separate_notes():
    async with FakeHost("notes", caller=Caller("ana")) as host:
        await host.call("add_note", {"text": "Buy milk"})
        assert (await host.call("list_notes")).value == ["Buy milk"]
        assert (await Session(host.catalog, caller=Caller("bo")).call("list_notes")).value == []


async def test_notes_outlast_a_restart(tmp_path):
    async with FakeHost("notes", data_dir=tmp_path) as host:
        await host.call("add_note", {"text": "Buy milk"})
    async with FakeHost("notes", data_dir=tmp_path) as host:
        assert (await host.call("list_notes")).value == ["Buy milk"]


async def test_a_higher_limit_counts_at_once():
    async with FakeHost("notes", {"limit": 1}) as host:
        await host.call("add_note", {"text": "one"})
        assert "limit of 1" in (await host.call("add_note", {"text": "two"})).text
        await host.configure({"limit": 2})
        await host.call("add_note", {"text": "two"})
        assert (await host.call("list_notes")).value == ["one", "two"]


async def test_a_limit_of_zero_is_refused():
    async with FakeHost("notes") as host:
        with pytest.raises(PluginError, match="limit"):
            await host.configure({"limit": 0})


async def test_a_forbidden_word_is_denied():
    async with FakeHost("notes", {"forbidden": ["password"]}) as host:
        await host.call("add_note", {"text": "My Password is 1234"})
        host.recorder.assert_called("add_note", error="denied")


async def test_clearing_needs_approval():
    approver = ScriptedApprover(False, True)
    async with FakeHost("notes", approve=approver) as host:
        await host.call("add_note", {"text": "Buy milk"})
        await host.call("clear_notes")
        assert (await host.call("list_notes")).value == ["Buy milk"]
        await host.call("clear_notes")
        assert (await host.call("list_notes")).value == []
    approver.assert_done()


async def test_the_tools_suit_every_provider():
    async with FakeHost("notes") as host:
        assert check_tools(host.catalog).findings == ()
