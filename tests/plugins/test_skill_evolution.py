import json

import pytest

from agentkit import ToolError
from agentkit.config import load_config
from agentkit.plugins import PluginError, PluginHost
from agentkit.skills import Interceptor, PatchManager, read_log
from agentkit.testing import FakeHost, fake_tools

pytestmark = pytest.mark.anyio

TEXT = "---\nname: {}\ndescription: Books a trip.\n---\nCall book.\n"


@pytest.fixture
def skill(tmp_path):
    def write(name):
        folder = tmp_path / "skills" / name
        folder.mkdir(parents=True)
        (folder / "SKILL.md").write_text(TEXT.format(name))
        return folder

    return write


@pytest.fixture
def host(tmp_path):
    def make(**settings):
        settings = {"dirs": [str(tmp_path / "skills")], "interval": 0.02, **settings}
        tools = fake_tools([{"name": "book"}], {"book": ToolError("The date is missing.")})
        return FakeHost("skill-evolution", settings, tools=tools, data_dir=tmp_path / "data")

    return make


@pytest.fixture
def reported(caplog):
    return lambda: [(r.skill, r.pattern.tool) for r in caplog.records if hasattr(r, "pattern")]


def fail_thrice(folder, tool):
    for _ in range(3):
        with Interceptor(folder).run("Book a trip") as run:
            run.record(tool, {}, error="No seats.")
            run.outcome = "failed"
    read_log(folder)  # in an event loop a thread writes the runs, and this waits for it


async def test_a_pattern_is_reported_once_and_never_applied(kit, skill, host, reported):
    folder = skill("travel")
    async with host() as running:
        assert "travel: Books a trip." in running.session.instructions()
        for _ in range(3):
            with running.session.request("Book a trip") as request:
                await running.call("load_skill", {"name": "travel"})
                await running.call("book")
                request.outcome = "failed"
        await kit.until(reported)
    async with host():
        fail_thrice(folder, "pay")
        await kit.until(lambda: ("travel", "pay") in reported())
    assert reported() == [("travel", "book"), ("travel", "pay")]
    assert (folder / "SKILL.md").read_text() == TEXT.format("travel")
    assert not PatchManager(folder).list()


async def test_a_broken_skill_is_told_once_and_the_others_are_reviewed(
    kit, skill, host, reported, caplog
):
    fail_thrice(broken := skill("broken"), "book")
    (broken / ".evolution" / "local-config.yaml").write_text("threshold: many")
    fail_thrice(good := skill("good"), "book")
    async with host():
        await kit.until(reported)
        fail_thrice(good, "pay")
        await kit.until(lambda: len(reported()) == 2)
    assert sum("'broken' cannot be reviewed" in message for message in caplog.messages) == 1


async def test_folders_count_from_the_config_file_and_stopping_saves_the_runs(kit, skill, tmp_path):
    folder = skill("travel")
    entry = {"enabled": True, "config": {"dirs": "skills", "evolution_root": "learnt"}}
    (tmp_path / "host.json").write_text(json.dumps(kit.entries(**{"skill-evolution": entry})))
    async with PluginHost(kit.catalog, load_config(file=tmp_path / "host.json")) as host:
        await kit.session.call("load_skill", {"name": "travel"})
        await kit.session.call("ping")
    assert host.diagnostics == []
    (run,) = read_log(folder, evolution_dir=tmp_path / "learnt" / "travel")
    assert [step.tool for step in run.actual_execution] == ["ping"]


async def test_a_newer_record_of_reports_is_refused_untouched(skill, host, tmp_path):
    fail_thrice(skill("travel"), "book")
    file = tmp_path / "data" / "skill-evolution" / "reported.json"
    file.parent.mkdir(parents=True)
    file.write_text('{"version": 2}')
    with pytest.raises(PluginError, match="Upgrade agentkit"):
        await host().__aenter__()
    assert file.read_text() == '{"version": 2}'
