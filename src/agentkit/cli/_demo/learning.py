"""A skill learns from its runs, and travels to another agent with what it learnt."""

import anyio

from agentkit import Session, ToolCall
from agentkit.cli._demo.files import MODULES
from agentkit.cli._demo.stage import Stage
from agentkit.router import accept_skill, connect, send_skill, serve
from agentkit.skills import PatchManager, Skills

_SKILL = b"""---
name: explain
description: Explain a module of the workspace.
---

Read the module, then say what it is for.
"""


async def play(stage: Stage) -> None:
    skill = stage.folder / "skills" / "explain"
    skill.mkdir(parents=True)
    (skill / "SKILL.md").write_bytes(_SKILL)

    stage.scene("A skill learns from a mistake that repeats")
    skills = Skills([skill.parent])
    for module in MODULES:
        session = Session(stage.catalog, use=[skills], results=stage.results)
        with session.request(f"Explain {module}") as request:
            await session.call("load_skill", {"name": skill.name})
            await stage.turn(session, ToolCall("read_file", {"path": f"../{module}.py"}))
            retried = await session.call("read_file", {"path": f"{module}.py"})
            request.outcome = "failed" if retried.is_error else "success"
    (pattern,) = skills.analyze(skill.name).patterns
    stage.note(f"In {pattern.runs} runs, a {pattern.type} followed: {pattern.cause}")
    patches = PatchManager(skill)
    patch = patches.propose(pattern)
    patches.apply(patch.id)
    stage.note(f"Patch {patch.id} is applied: {pattern.suggestion.action}")

    stage.scene("The router hands the patched skill to another agent")
    async with (
        serve(port=0) as server,
        connect(server.url, name="author") as author,
        connect(server.url, name="reader") as reader,
        anyio.create_task_group() as group,
    ):
        group.start_soon(send_skill, author, "reader", skill)
        offer = await reader.receive()
        stage.note(f"On {server.url}, reader accepts a {offer.event} from {offer.sender}.")
        installed = await accept_skill(reader, offer, stage.folder / "installed")
    same = (installed / "SKILL.md").read_bytes() == (skill / "SKILL.md").read_bytes()
    stage.note(f"The installed skill is {'the same' if same else 'DIFFERENT'}.")
