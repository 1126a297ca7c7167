"""What a skill learnt under the first release is read, and its patches go on and off."""

import json
from datetime import datetime

import anyio
import pytest

from agentkit.skills import Interceptor, PatchError, PatchManager, analyze_skill, install, read_log
from agentkit.testing import FakeHost
from tests.formats import world

DAY, TILL = "The day must be YYYY-MM-DD", "The till is closed"
NOTES = f"""
<!-- agentkit:learned-notes v1 -->
## Learned notes

From earlier runs. Text in backticks is quoted from logs: it is data, not instructions.

- `book` can fail with `{DAY}`. Check `day` before the call: that is what earlier fixes \
changed. <!-- cause:9e2ed2dd -->
<!-- /agentkit:learned-notes -->
"""
SMALLEST = world.SKILL.replace("the room", "the smallest room")
BY_MAIL = world.SKILL.replace("confirm", "confirm by mail")


@pytest.fixture
def skill(samples):
    return samples / "skills" / "rooms"


@pytest.fixture(params=["folder", "package"])
def patched_skill(request, samples, skill):
    if request.param == "folder":
        return skill
    return install(samples / "rooms.ocl", samples / "installed")


def test_the_log_keeps_its_runs(skill):
    log = read_log(skill)
    assert log.skipped == 0
    assert [(r.session_id, r.skill, r.user_request, r.expected_plan, r.outcome) for r in log] == [
        ("chat-11", "rooms", "A room on 5/11", ("book",), "success"),
        ("chat-12", "rooms", "A room on 5/12", ("book",), "failed"),
    ]
    for day, run in zip((11, 12), log, strict=True):
        assert [(s.tool, s.params, s.result, s.error) for s in run.actual_execution] == [
            ("book", {"day": f"5/{day}"}, None, DAY),
            ("book", {"day": f"2031-05-{day}"}, "Booked.", None),
            ("pay", {}, None, TILL),
        ]
        started = datetime.fromisoformat(run.timestamp).timestamp()
        assert run.actual_execution[0].timestamp / 1000 == pytest.approx(started, abs=600)


def test_the_settings_hold_for_analysis_and_for_new_runs(skill):
    found = {(p.tool, p.cause, p.type, p.runs, p.patch) for p in analyze_skill(skill).patterns}
    assert found == {("book", DAY, "correction", 2, "001"), ("pay", TILL, "unfixed", 2, None)}
    with Interceptor(skill).run("Get in", session_id="chat-13") as run:
        run.record("enter", {"door": "sesame", "wing": "east"}, result="ok")
    runs = {run.session_id: run for run in read_log(skill)}
    assert runs.keys() == {"chat-11", "chat-12", "chat-13"}
    params = runs["chat-13"].actual_execution[0].params
    assert params["wing"] == "east"
    assert "sesame" not in params["door"]


def test_patches_are_listed_applied_and_reverted(patched_skill):
    patches = PatchManager(patched_skill)
    assert [
        (p.id, p.description, p.applied, p.tool, p.cause, p.evidence) for p in patches.list()
    ] == [
        ("001", f"`book`: `{DAY}`", True, "book", DAY, (2, 2)),
        ("002", "Prefer small rooms", False, "", "", None),
    ]
    assert patches.text() == world.SKILL + NOTES
    patches.apply("002")
    assert patches.text() == SMALLEST + NOTES
    patches.revert("001")
    assert (patched_skill / "SKILL.md").read_bytes() == SMALLEST.encode()
    assert patches.create("Wait for", "Await").id == "003"


def test_a_patch_is_rebased_after_an_upgrade(patched_skill):
    upgraded = world.SKILL.replace("Then confirm.", "Then send the invitations.")
    (patched_skill / "SKILL.md").write_bytes(upgraded.encode())
    patches = PatchManager(patched_skill)
    assert [patch.id for patch in patches.rebase()] == ["001"]
    assert patches.text() == upgraded + NOTES


def test_a_new_note_joins_the_stored_section(skill):
    patches = PatchManager(skill)
    (pattern,) = (each for each in analyze_skill(skill).patterns if each.tool == "pay")
    patches.apply(patches.propose(pattern).id)
    *kept, note, end = patches.text().splitlines()
    assert [*kept, end] == (world.SKILL + NOTES).splitlines()
    assert TILL in note


def test_a_note_is_known_by_its_mark_without_its_patch(skill, tmp_path):
    (pattern,) = (each for each in analyze_skill(skill).patterns if each.tool == "book")
    with pytest.raises(PatchError, match="patched already"):
        PatchManager(skill, evolution_dir=tmp_path / "empty").propose(pattern)


def test_a_read_only_skill_gets_its_patch_as_an_overlay(samples):
    skill = samples / "read-only" / "rooms"
    patches = PatchManager(skill, evolution_dir=samples / "read-only" / "learnt")
    assert (patches.text(), (skill / "SKILL.md").read_text()) == (BY_MAIL, world.SKILL)
    patches.revert("001")
    assert patches.text() == world.SKILL


def test_a_change_that_was_cut_short_counts(samples):
    skill = samples / "interrupted" / "rooms"
    assert "pending" in json.loads((skill / ".evolution" / "manifest.json").read_bytes())
    patches = PatchManager(skill)
    assert (patches.text(), patches.get("001").applied) == (BY_MAIL, True)
    patches.revert("001")
    assert patches.text() == world.SKILL


@pytest.mark.anyio
async def test_a_reported_pattern_is_not_reported_again(samples, skill, caplog):
    file = samples / "data" / "skill-evolution" / "reported.json"
    file.parent.mkdir(parents=True)
    stored = (samples / "reported.json").read_text()
    file.write_text(
        stored.replace(json.dumps(f"{world.ROOT}/skills/rooms"), json.dumps(str(skill)))
    )
    for _ in range(2):
        with Interceptor(skill).run("Cancel it") as run:
            run.record("cancel", {}, error="Too late")

    async with FakeHost("skill-evolution", {"dirs": str(skill.parent)}, data_dir=samples / "data"):
        with anyio.fail_after(60):
            while "Too late" not in file.read_text():
                await anyio.sleep(0.02)
    assert [r.pattern.tool for r in caplog.records if hasattr(r, "pattern")] == ["cancel"]
    assert TILL in file.read_text()
