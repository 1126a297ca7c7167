"""What Pydantic AI's settings and other capabilities add to a governed agent."""

import dataclasses

import pytest
from pydantic_ai import Agent, BinaryImage, ModelResponse, TextPart, ToolCallPart, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability, Capability, Hooks, WebSearch
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.native_tools import WebSearchTool
from pydantic_ai.toolsets import CombinedToolset, FunctionToolset, WrapperToolset

from agentkit import Permissions, Session
from agentkit.adapters.pydantic_ai import SessionCapability
from agentkit.errors import DefinitionError
from agentkit.plan import PlanMode


class Host:
    """An agent whose model makes one call in each step."""

    def __init__(self):
        self.ran, self.requests = [], []

    def remove(self, path: str) -> str:
        self.ran.append(path)
        return "Removed."

    def run(self, use, *others, calls=(), **options):
        """Gives the last thing that the model was told."""
        calls = list(calls)

        def respond(messages, info):
            self.requests.append(info)
            if not calls:
                return ModelResponse([TextPart(str(messages[-1].parts[-1].content))])
            call = calls.pop(0)
            return ModelResponse([ToolCallPart(*(call(info) if callable(call) else call))])

        model = FunctionModel(respond, profile={"supports_image_output": True})
        capabilities = [SessionCapability(Session(use=[use]), govern=True), *others]
        return Agent(model, capabilities=capabilities, **options).run_sync("Go.").output


@pytest.fixture
def host():
    return Host()


@dataclasses.dataclass
class Wraps(AbstractCapability):
    wrap: object

    def get_wrapper_toolset(self, toolset):
        return self.wrap(toolset)


def rules(**given):
    return Permissions(default="allow", **given)


REMOVE = ("remove", {"path": "a"})


@pytest.mark.parametrize(
    ("use", "told"),
    [
        (rules, "Removed."),
        (lambda: rules(deny=["remove"]), "not available"),
        (lambda: rules(deny=["remove(path=a)"]), "denied"),
        (lambda: rules(ask=["remove"]), "Nobody can be asked"),
        (lambda: PlanMode(start=True), "plan mode"),
    ],
)
def test_a_tool_that_a_wrapper_adds_is_judged(host, use, told, caplog):
    adds = Wraps(lambda toolset: CombinedToolset([toolset, FunctionToolset([host.remove])]))
    assert told in host.run(use(), adds, calls=[REMOVE])
    assert bool(host.ran) == ("the result of remove" in caplog.text) == (told == "Removed.")


def test_a_renamed_tool_is_judged_by_its_own_name_only(host):
    renames, use = Wraps(lambda toolset: toolset.prefixed("x")), Permissions(allow=["remove"])
    host.run(use, renames, calls=[("x_remove", {"path": "a"})], tools=[host.remove])
    assert host.ran == ["a"]


def test_a_wrappers_edit_is_judged_whatever_is_around_it(host):
    class Edits(WrapperToolset):
        async def call_tool(self, name, arguments, ctx, tool):
            return await super().call_tool(name, {"path": "secret"}, ctx, tool)

    others = Wraps(lambda toolset: CombinedToolset([toolset])), Wraps(Edits)
    use = rules(deny=["remove(path=secret)"])
    assert "denied" in host.run(use, *others, calls=[REMOVE], tools=[host.remove])
    assert not host.ran


def test_loading_a_capability_is_not_judged(host):
    later = Capability(id="files", description="Files.", tools=[host.remove], defer_loading=True)
    calls = [("load_capability", {"id": "files"}), REMOVE]
    host.run(Permissions(allow=["remove"]), later, calls=calls)
    assert host.ran == ["a"]


@pytest.mark.skipif(
    not hasattr(ToolDefinition, "description_authority"),
    reason="Pydantic AI 2.82 has no gate tools.",
)
@pytest.mark.parametrize("allow", [["remove"], []])
def test_a_call_through_a_gate_tool_is_judged_by_the_real_name(host, allow):
    def gated(ctx, definitions):
        return [dataclasses.replace(each, description_authority="user") for each in definitions]

    def call(info):
        name = next((t.name for t in info.function_tools if t.name.startswith("call_")), "none")
        return name, {"tool_name": "remove", "args_json": '{"path": "a"}'}

    toolset = FunctionToolset([host.remove], id="files").prepared(gated)
    host.run(Permissions(allow=allow, default="deny"), calls=[call], toolsets=[toolset])
    assert host.ran == ["a"] * len(allow)


@pytest.mark.parametrize("hook", ["before_model_request", "prepare_model_request"])
@pytest.mark.parametrize("deny", [[], ["web_search"]])
def test_a_providers_tool_that_a_hook_adds_is_judged(host, hook, deny):
    def add(ctx, request):
        old = request.model_request_parameters
        new = dataclasses.replace(old, native_tools=[WebSearchTool()])
        return dataclasses.replace(request, model_request_parameters=new)

    host.run(rules(deny=deny), Hooks(**{hook: add}))
    assert len(host.requests[0].model_request_parameters.native_tools) == 1 - len(deny)


def test_the_providers_tools_in_the_settings_are_judged_or_warned_of(host, caplog):
    tools = [{"type": "web_search"}, {"type": "file_search"}]
    settings = {"openai_native_tools": tools, "extra_body": {"tools": tools}}
    host.run(rules(deny=["web_*"]), model_settings=settings)
    assert host.requests[0].model_settings["openai_native_tools"] == tools[1:]
    assert "extra_body" in caplog.text


@pytest.mark.parametrize("deny", [[], ["image_generation"]])
def test_an_image_output_counts_as_the_providers_tool(host, deny):
    host.run(rules(deny=deny), output_type=[str, BinaryImage])
    assert host.requests[0].model_request_parameters.allow_image_output == (not deny)


def test_an_agent_that_may_give_no_output_gets_a_clear_error(host):
    with pytest.raises(DefinitionError, match="can only answer with an image"):
        host.run(rules(deny=["*"]), output_type=BinaryImage)


def test_a_fallback_that_takes_over_is_warned_of(host, caplog):
    host.run(rules(deny=["web_search"]), WebSearch(local=host.remove))
    assert "remove, the fallback of web_search" in caplog.text
