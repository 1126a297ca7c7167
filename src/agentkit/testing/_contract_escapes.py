"""The tests of `AdapterContract` that nothing gets past the session's rules in silence."""

from agentkit.plan import PlanMode
from agentkit.testing._contract_office import Office, logged_warnings
from agentkit.tools import Check, Extension, Permissions, Verdict


async def test_without_govern_native_tools_run_and_one_warning_names_them(office: Office) -> None:
    office.govern(Permissions(deny=["write"]))
    office.agent.options = {}
    with logged_warnings() as warnings:
        await office.say([office.call("write", text="a")], [office.call("write", text="b")])
    assert office.done == ["a", "b"]
    assert ["delete, forecast, read, write" in text for text in warnings] == [True], warnings


async def test_guards_judge_a_call_after_other_hooks_have_edited_it(office: Office) -> None:
    class NoSecrets(Extension):
        def guard(self, check: Check) -> Verdict | None:
            return Verdict.deny("No.") if check.arguments["text"] == "secret" else None

    office.agent.edit = lambda arguments: arguments | {"text": arguments["text"].lower()}
    office.govern(NoSecrets())
    await office.say([office.call("write", text="SECRET"), office.call("write", text="B")])
    assert office.done == ["b"]


async def test_a_providers_tool_is_left_out_unless_it_is_allowed(office: Office) -> None:
    office.agent.web_search = True
    read_only = {"*_search": {"read_only": True}}
    for use, govern, sent in [
        (Permissions(default="allow"), True, True),
        (Permissions(deny=["*_search"]), read_only, False),
        (Permissions(ask=["*_search"]), read_only, False),
        (PlanMode(start=True), True, False),
        (PlanMode(start=True), read_only, True),
    ]:
        office.govern(use, govern=govern)
        await office.say()
        assert ("web_search" in office.agent.offered[-1]) is sent, (use, govern)
