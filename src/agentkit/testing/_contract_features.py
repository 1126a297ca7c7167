"""The tests of `AdapterContract` that the framework's own features keep working."""

from contextlib import suppress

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


async def test_a_sequential_tool_runs_alone_whatever_govern_says(office: Office) -> None:
    office.agent.sequential = ("write",)
    office.govern(events := Events(), govern={"*": {"concurrency_safe": True}})
    await office.say([office.call("write", text="a", pause=0.3), office.call("delete", name="b")])
    assert (office.done, len(events.seen)) == (["a", "-b"], 2)


async def _retry(office: Office, failures: int) -> tuple[list[bool], bool]:
    """Call a tool until it works. Return whether each try failed, and whether the run answered."""
    tries = 0

    async def connect() -> str:
        """Connect."""
        nonlocal tries
        tries += 1
        if tries <= failures:
            raise ConnectionError("The line is busy.")
        return "Connected."

    office.agent.tools, office.agent.retries = [connect], 2
    office.govern(events := Events())
    answered = False
    with suppress(Exception):
        await office.say(*[lambda: [office.call("connect")] if tries <= failures else []] * 6)
        answered = True
    assert len(events.seen) == tries, "Each try must go through the session."
    return [event.result.is_error for event in events.seen], answered


async def test_the_framework_retries_a_tool_up_to_its_limit(office: Office) -> None:
    assert await _retry(office, failures=2) == ([True, True, False], True)
    assert await _retry(office, failures=9) == ([True, True, True], False)


async def _report(office: Office, length: int) -> str:
    """Call `report` with a budget of 1,000 characters. Return its text from before any cut."""
    office.agent.report, office.agent.artifacts, office.agent.state = "x" * length, [], {}
    office.govern(events := Events(), govern={"report": {"max_result_chars": 1_000}})
    await office.say([call := office.call("report")])
    assert 400 < len(office.agent.results[call.id]) < 1_200
    assert len(events.seen) == 1
    return events.seen[0].result.text


async def test_an_artifact_survives_a_cut_and_never_reaches_the_model(office: Office) -> None:
    for length in (500, 50_000):
        whole = await _report(office, length)  # The model can get all of this with `read_result`.
        assert office.agent.artifacts == ["receipt"]
        assert not any("receipt" in text for text in (whole, *office.agent.results.values()))


async def test_a_state_update_survives_a_cut(office: Office) -> None:
    for length in (500, 50_000):
        await _report(office, length)
        assert office.agent.state.get("reported") is True
