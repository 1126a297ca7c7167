"""What `govern` does with the OpenAI Agents SDK's sandbox, local tools and model settings."""

import json

import agents
import pytest
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Filesystem, Memory, Shell
from agents.sandbox.config import MemoryGenerateConfig
from agents.sandbox.sandboxes.unix_local import UnixLocalSandboxClient
from agents.testing import ScriptedModel, assistant_message, function_call
from openai.types.responses import (
    ResponseApplyPatchToolCall,
    ResponseCustomToolCall,
    ResponseFunctionShellToolCall,
)

from agentkit import Permissions, Session
from agentkit.adapters.openai_agents import SessionRunner

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


def scripted(*turns):
    return ScriptedModel([*turns, [assistant_message("Done.")]])


def custom(name, text, id="1"):
    return ResponseCustomToolCall(type="custom_tool_call", call_id=id, name=name, input=text)


def patch(*lines):
    return custom("apply_patch", "\n".join(["*** Begin Patch", *lines, "*** End Patch"]))


def outputs(result):
    return " ".join(str(i.output) for i in result.new_items if i.type == "tool_call_output_item")


class Approver:
    def __init__(self, answer):
        self.answer, self.asked = answer, []

    def __call__(self, request):
        self.asked.append(request.call.arguments)
        return self.answer


class Local:
    """An agent with a shell, a patch and a custom tool, which only note what they are given."""

    def __init__(self, *turns, **options):
        self.ran = []
        tools = [
            agents.ShellTool(executor=lambda r: self.note(*r.data.action.commands), **options),
            agents.ApplyPatchTool(editor=self, **options),
            agents.CustomTool("sql", "Query.", lambda _, text: self.note(text), **options),
        ]
        self.agent = agents.Agent("local", model=scripted(*turns), tools=tools)

    def note(self, text):
        self.ran.append(text)
        return "Ran."

    def delete_file(self, operation):
        return self.note(operation.path)


def local_call(kind, text, id="1"):
    fields = {"id": id, "call_id": id, "type": f"{kind}_call", "status": "completed"}
    if kind == "shell":
        return ResponseFunctionShellToolCall(**fields, action={"commands": [text]})
    if kind == "apply_patch":
        return ResponseApplyPatchToolCall(**fields, operation={"type": "delete_file", "path": text})
    return custom(kind, text, id)


KINDS = ["shell", "apply_patch", "sql"]


@pytest.mark.parametrize("answer", [True, False])
@pytest.mark.parametrize("declared", [True, False])
async def test_the_approve_function_alone_decides_on_local_calls(declared, answer):
    calls = [local_call(kind, kind + n, kind + n) for kind in KINDS for n in "12"]
    local, approver = Local(calls, needs_approval=declared), Approver(answer)
    session = Session(use=[] if declared else [Permissions(ask=["*"])], approve=approver)
    result = await SessionRunner(local.agent, session, govern=True).run("Go.")
    assert (result.final_output, len(approver.asked)) == ("Done.", 6)
    assert (len(local.ran), outputs(result).count("not approved")) == ((6, 0) if answer else (0, 6))


@pytest.mark.parametrize("answer", [True, False])
@pytest.mark.parametrize("kind", KINDS)
async def test_a_local_call_waits_in_the_session_if_there_is_no_approve_function(kind, answer):
    local, session = Local([local_call(kind, "a")]), Session(use=[Permissions(ask=["*"])])
    runner = SessionRunner(local.agent, session, govern=True)
    result = await runner.run("Go.")
    result = await runner.run(result.to_state())
    assert (len(result.interruptions), len(session.pending()), local.ran) == (1, 1, [])
    result = await runner.run(result.to_state(), decisions={"1": answer})
    assert (result.final_output, local.ran, session.pending()) == ("Done.", ["a"] * answer, [])


async def test_the_approve_function_decides_a_message_with_function_and_local_calls():
    calls = [local_call("shell", "a"), function_call("note", {"text": "b"}, call_id="2")]
    local, approver = Local([*calls, local_call("sql", "c", "3")]), Approver(True)
    local.agent.tools.append(agents.function_tool(local.note))
    session = Session(use=[Permissions(ask=["*"])], approve=approver)
    result = await SessionRunner(local.agent, session, govern=True).run("Go.")
    assert (result.final_output, sorted(local.ran), len(approver.asked)) == ("Done.", [*"abc"], 3)


async def test_a_tools_own_on_approval_can_still_refuse():
    options = {"needs_approval": True, "on_approval": lambda *_: {"approve": False}}
    local = Local([local_call("shell", "a")], **options)
    result = await SessionRunner(local.agent, Session(approve=Approver(True)), govern=True).run(
        "Go"
    )
    assert (result.final_output, local.ran) == ("Done.", [])


@pytest.mark.parametrize("ask", ["Edit(b)", "Edit"])
async def test_a_later_operation_of_a_patch_call_pauses_the_run(ask):
    operations = [{"type": "delete_file", "path": path} for path in "ab"]
    local = Local([custom("apply_patch", json.dumps({"operations": operations}))])
    session = Session(use=[Permissions(ask=[ask], default="allow")], approve=Approver(True))
    runner = SessionRunner(local.agent, session, govern=True)
    result = await runner.run("Go.")
    assert (len(result.interruptions), local.ran) == (1, [])
    await runner.run(result.to_state(), decisions={"1": True})
    assert local.ran == ["a", "b"]


@pytest.mark.parametrize("kind", KINDS)
async def test_a_call_of_a_hidden_local_tool_ends_the_run_and_does_not_run(kind):
    local, session = Local([local_call(kind, "a")]), Session(use=[Permissions(deny=["*"])])
    with pytest.raises(agents.ModelBehaviorError):
        await SessionRunner(local.agent, session, govern=True).run("Go.")
    assert local.ran == []


@pytest.mark.parametrize("field", ["extra_body", "extra_args"])
@pytest.mark.parametrize("owner", ["agent", "run"])
@pytest.mark.parametrize("key", ["tools", "user"])
async def test_tools_in_the_model_settings_are_warned_of(caplog, key, owner, field):
    given = {owner: {"model_settings": agents.ModelSettings(**{field: {key: []}})}}
    agent = agents.Agent("a", model=scripted(), **given.get("agent", {}))
    await SessionRunner(agent, Session(), govern=True).run("Go.", run_config=given.get("run"))
    assert (f"tools in the model settings' {field}" in caplog.text) == (key == "tools")


@pytest.mark.parametrize("govern", [True, None])
async def test_a_stored_prompt_is_warned_of_when_governing(caplog, govern):
    agent = agents.Agent("a", model=scripted(), prompt={"id": "pmpt_1"})
    await SessionRunner(agent, Session(), govern=govern).run("Go.")
    assert ("stored prompt of a" in caplog.text) == bool(govern)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "private").mkdir()
    (tmp_path / "old").write_text("a\n")
    return tmp_path.resolve()


@pytest.fixture
def in_sandbox(folder):
    """Runs a sandbox agent in `folder`. With `decision`, it also decides the pause and goes on."""

    async def run(session, *turns, cwd=None, decision=None, **options):
        agent = SandboxAgent(name="s", model=scripted(*turns), **options)
        runner = SessionRunner(agent, session, govern=True)
        async with await UnixLocalSandboxClient().create(
            manifest=Manifest(root=str(folder))
        ) as box:
            config = {"sandbox": SandboxRunConfig(session=box, cwd=cwd)}
            result = await runner.run("Go.", run_config=config)
            if decision is not None:
                state = await agents.RunState.from_string(
                    runner.agent, result.to_state().to_string()
                )
                result = await runner.run(state, run_config=config, decisions={"1": decision})
            return result

    return run


def denying(*rules, **options):
    return Session(use=[Permissions(deny=rules, default="allow", **options)])


@pytest.mark.parametrize("generates", [True, False])
async def test_the_agent_that_writes_memories_is_warned_of(in_sandbox, caplog, generates):
    notes = json.dumps({"rollout_slug": "s", "rollout_summary": "s", "raw_memory": "m"})
    models = {"phase_one_model": ScriptedModel([[assistant_message(notes)]])}
    generate = MemoryGenerateConfig(**models, phase_two_model=scripted()) if generates else None
    await in_sandbox(Session(), capabilities=[Filesystem(), Shell(), Memory(generate=generate)])
    assert ("the sandbox's Memory" in caplog.text) == generates


@pytest.mark.parametrize(
    "lines",
    [
        ["*** Add File: new", "+a", "*** Add File: private/a", "+a"],
        ["*** Add File: {folder}/private/a", "+a"],
        ["*** Add File: private\\a", "+a"],
        ["*** Update File: old", "*** Move to: private/a", "@@", "-a", "+b"],
    ],
)
async def test_edit_rules_judge_every_path_of_a_sandboxs_patch(in_sandbox, folder, lines):
    call = patch(*(line.format(folder=folder) for line in lines))
    result = await in_sandbox(denying("Edit(private/**)"), [call])
    assert outputs(result).startswith("Error: apply_patch was denied. The rule Edit(private/**)")
    assert sorted(path.name for path in folder.rglob("*")) == ["old", "private"]


async def test_a_patchs_paths_start_from_the_working_folder(in_sandbox, folder, caplog):
    session = denying("Edit(/a)", root=folder / "private")
    result = await in_sandbox(session, [patch("*** Add File: a", "+a")], cwd="private")
    assert "was denied" in outputs(result)
    assert "links and absolute paths" not in caplog.text


async def test_a_root_that_is_not_the_sandboxs_folder_is_warned_of(in_sandbox, caplog):
    await in_sandbox(denying("Edit(a)"))
    assert caplog.text.count("links and absolute paths in the sandbox") == 1


@pytest.mark.parametrize(("line", "text"), [("Hi.", "Invalid"), ("*** Delete File: ../a", "../a")])
async def test_nobody_is_asked_about_a_patch_that_cannot_be_applied(in_sandbox, line, text):
    result = await in_sandbox(Session(use=[Permissions()]), [patch(line)])
    assert (result.final_output, text in outputs(result)) == ("Done.", True)


@pytest.mark.parametrize("by_function", [True, False])
@pytest.mark.parametrize("declared", [True, False])
async def test_a_sandboxs_patch_is_approved_once(in_sandbox, folder, declared, by_function):
    def configure(tools):
        tools.apply_patch.needs_approval = lambda _, change, id: declared and change.path == "b"

    approver = Approver(True) if by_function else None
    rules = Permissions(ask=[] if declared else ["Edit(b)"], default="allow")
    await in_sandbox(
        Session(use=[rules], approve=approver),
        [patch("*** Add File: a", "+a", "*** Add File: b", "+b")],
        capabilities=[Filesystem(configure_tools=configure)],
        decision=None if by_function else True,
    )
    assert [(folder / name).read_text().strip() for name in "ab"] == ["a", "b"]
    assert not approver or [each["paths"] for each in approver.asked] == [["a", "b"]]


@pytest.mark.parametrize(
    ("name", "arguments", "verdict"),
    [
        ("exec_command", {"cmd": "echo hi"}, "runs"),
        ("exec_command", {"cmd": "touch a"}, "denied"),
        ("exec_command", {"cmd": "echo hi > private/a"}, "denied"),
        ("exec_command", {"cmd": "echo hi > a", "workdir": "private"}, "asks"),
        ("exec_command", {"cmd": "echo hi", "shell": "./old"}, "asks"),
        ("write_stdin", {"session_id": 1, "chars": "touch a\n"}, "denied"),
        ("write_stdin", {"session_id": 1, "chars": "echo hi > a\n"}, "asks"),
        ("write_stdin", {"session_id": 1, "chars": "echo \x15touch a\n"}, "asks"),
        ("view_image", {"path": "private/a.png"}, "denied"),
    ],
)
async def test_rules_judge_a_sandboxs_commands(in_sandbox, folder, name, arguments, verdict):
    deny = ["Bash(touch *)", "Edit(private/**)", "Read(*.png)"]
    rules = Permissions(allow=["Bash(echo *)", "Edit(**)"], deny=deny, root=folder)
    result = await in_sandbox(Session(use=[rules]), [function_call(name, arguments, call_id="1")])
    denied = "was denied" in outputs(result)
    assert verdict == ("asks" if result.interruptions else "denied" if denied else "runs")
