"""The tests of `AdapterContract` that the framework's own features keep working."""

from agentkit.testing._contract_office import Events, Office
from agentkit.tools import Permissions


async def test_a_tool_gets_the_frameworks_context_and_guards_do_not(office: Office) -> None:
    office.agent.whoami = True
    office.govern(events := Events())
    await office.say([office.call("whoami")])
    assert "ana" in office.agent.results["c1"]
    assert [event.arguments for event in events.seen] == [{}]


async def test_return_direct_ends_the_run_unless_the_call_is_refused(office: Office) -> None:
    office.agent.return_direct = ("write",)
    office.govern(Permissions(ask=["write"]), approve=lambda a: a.call.arguments["text"] == "b")
    await office.say([office.call("write", text="a")], [office.call("write", text="b")])
    assert (office.done, len(office.agent.offered)) == (["b"], 2)


async def test_the_messages_are_the_same_as_without_agentkit(office: Office) -> None:
    call = office.call
    turns = [
        [call("write", text="é\n"), call("read", lines=3), call("read", lines=0)],
        [call("forecast", cities=["Oslo", "東京"]), call("whoami")],
    ]
    office.agent.whoami = True
    await office.say(*turns)
    messages, offered = office.agent.messages, office.agent.offered[-1]
    office.agent.memory = {}
    office.govern(Permissions(default="allow"))
    await office.say(*turns)
    assert office.agent.messages == messages
    assert {**office.agent.offered[-1], "read_result": None} == {**offered, "read_result": None}
