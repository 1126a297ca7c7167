"""Each adapter passes the contract, with its real framework."""

from importlib import import_module

import pytest

from agentkit.errors import DefinitionError
from agentkit.testing import AdapterContract


def driver(framework):
    async def run(self, agent, decisions=None):
        return await import_module(f"tests.adapters.drivers.in_{framework}").run(agent, decisions)

    return run


class TestPydanticAi(AdapterContract):
    run = driver("pydantic_ai")
    cannot = {
        "test_return_direct_ends_the_run_unless_the_call_is_refused": "It has no such tools.",
        "test_an_agent_as_a_tool_cannot_write_in_plan_mode_by_any_option": (
            "Such a tool is a plain function, which shows its agent only once it has run."
        ),
        "test_a_handoff_is_governed_or_warned_of_and_refused_in_plan_mode": "It has no handoffs.",
        "test_a_handoffs_target_is_governed": "It has no handoffs.",
    }


class TestOpenAiAgents(AdapterContract):
    run = driver("openai_agents")
    cannot = {
        "test_guards_judge_a_call_after_other_hooks_have_edited_it": "No hook can edit a call.",
        "test_a_slip_in_a_native_tools_name_is_repaired": "It runs only the tools that it listed.",
        "test_the_framework_retries_a_tool_up_to_its_limit": "It has no retries for a function.",
    }


class TestLangChain(AdapterContract):
    run = driver("langchain")
    cannot = {
        "test_an_agent_as_a_tool_cannot_write_in_plan_mode_by_any_option": (
            "Such a tool is a plain function, which shows its agent only once it has run."
        ),
        "test_a_handoffs_target_is_governed": "The target is a graph with its own middleware.",
        "test_a_person_is_asked_once_if_both_want_approval": (
            "HumanInTheLoopMiddleware leaves no record of what a person saw and approved."
        ),
    }


class TestGoogleAdk(AdapterContract):
    run = driver("google_adk")
    cannot = {
        "test_a_sequential_tool_runs_alone_whatever_govern_says": "It has no such declaration.",
    }


class Ungoverned(AdapterContract):
    async def run(self, agent, decisions=None):
        agent.options["govern"] = False
        return await TestPydanticAi.run(self, agent, decisions)


def test_an_adapter_that_does_not_govern_fails():
    with pytest.raises(AssertionError):
        Ungoverned().test_a_denied_tool_is_hidden_and_refused()


def test_a_stale_or_mistyped_exception_is_noticed():
    stale = type("Stale", (TestPydanticAi,), {"cannot": {"test_a_halt_ends_the_run": "It cannot."}})
    with pytest.raises(AssertionError, match="remove it"):
        stale().test_a_halt_ends_the_run()
    with pytest.raises(DefinitionError, match="no contract test"):
        type("Mistyped", (AdapterContract,), {"cannot": {"test_halt": "It cannot."}})
