"""A team shares tasks, and a member acts only once the lead has approved its plan."""

import anyio

from agentkit import Caller, Session, ToolCall
from agentkit.cli._demo.stage import Stage
from agentkit.plan import PlanMode
from agentkit.store import open_store
from agentkit.teams import Team, team_tools


async def play(stage: Stage) -> None:
    stage.scene("A worker plans, its lead approves, and a task unblocks the next")
    with open_store(stage.folder / "team.db") as store:
        team = Team.create(store, "docs", lead="lead")
        team.join("worker")
        task = team.tasks.create("Write NOTES.md")
        team.tasks.create("Review NOTES.md", blocked_by=[task.id])
        stage.catalog.add(*team_tools(team, tasks=True))
        mode = PlanMode(approve=team.approver(), start=True, folder=stage.folder / "plans")
        worker = Session(stage.catalog, caller=Caller("worker"), use=[mode], results=stage.results)

        write = ToolCall("write_file", {"path": "NOTES.md", "text": "bisect keeps lists sorted."})
        await stage.turn(worker, write)
        async with anyio.create_task_group() as group:
            ask = ToolCall("exit_plan_mode", {"plan": "Claim the task, and write NOTES.md."})
            group.start_soon(stage.turn, worker, ask)
            (request,) = await team.mailbox.receive("lead")
            stage.note(f"The lead has a {request.message.type} from {request.sender}, and agrees.")
            team.answer("lead", request.id, approved=True)
        done = ToolCall("task_update", {"id": task.id, "status": "completed"})
        await stage.turn(worker, ToolCall("task_claim"), write, done)
