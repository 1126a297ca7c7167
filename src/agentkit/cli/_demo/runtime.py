"""The tool runtime: search, parallel reads, a cut result, and calls that are refused."""

from agentkit import ApprovalRequest, Decision, Permissions, Session, ToolCall
from agentkit.cli._demo.stage import Stage


async def play(stage: Stage) -> None:
    def approve(request: ApprovalRequest) -> Decision:
        return Decision(approved=False, feedback="The user wants these files left as they are.")

    session = Session(
        stage.catalog,
        use=[Permissions(deny=["delete_*"])],
        approve=approve,
        results=stage.results,
    )

    def offered() -> str:
        return ", ".join(tool.name for tool in session.tools())

    stage.scene("The model finds the tools that it needs")
    stage.note(f"Its prompt holds: {offered()}")
    await stage.turn(session, ToolCall("tool_search", {"query": "reading and listing files"}))
    stage.note(f"Now it holds: {offered()}")

    stage.scene("Reads run side by side")
    (listing,) = await stage.turn(session, ToolCall("list_files"))
    reads = await stage.turn(
        session, *(ToolCall("read_file", {"path": name}) for name in listing.value)
    )

    stage.scene("A long result is cut, and nothing is lost")
    cut = max(reads, key=lambda result: len(result.value))
    stage.note(f"The model got {len(cut.text):,} of {len(cut.value):,} characters.")
    wanted = "def get_close_matches"
    await stage.turn(session, ToolCall("read_result", {"id": cut.result_id, "pattern": wanted}))

    stage.scene("Mistakes and refusals are results that say what to do")
    before = (stage.workspace / "bisect.py").read_bytes()
    await stage.turn(
        session,
        ToolCall("read_file", {"pth": "bisect.py"}),
        ToolCall("write_file", {"path": "bisect.py", "text": ""}),
        ToolCall("delete_file", {"path": "bisect.py"}),
    )
    unchanged = (stage.workspace / "bisect.py").read_bytes() == before
    stage.note(f"bisect.py is {'unchanged' if unchanged else 'CHANGED'}.")
