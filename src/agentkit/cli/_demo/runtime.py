"""The tool runtime: search, parallel reads, a cut result, and calls that are refused."""

from pathlib import Path

from agentkit import ApprovalRequest, Catalog, Decision, Permissions, Session, ToolCall
from agentkit.cli._demo.files import file_tools
from agentkit.cli._demo.transcript import Transcript
from agentkit.results import FileResultStore


async def play(folder: Path, transcript: Transcript) -> None:
    def approve(request: ApprovalRequest) -> Decision:
        return Decision(approved=False, feedback="The user wants these files left as they are.")

    workspace = folder / "workspace"
    session = Session(
        Catalog(file_tools(workspace)),
        use=[Permissions(deny=["delete_*"])],
        approve=approve,
        results=FileResultStore(folder / "results"),
    )

    def offered() -> str:
        return ", ".join(tool.name for tool in session.tools())

    transcript.scene("The model finds the tools that it needs")
    transcript.note(f"Its prompt holds: {offered()}")
    await transcript.turn(session, ToolCall("tool_search", {"query": "reading and listing files"}))
    transcript.note(f"Now it holds: {offered()}")

    transcript.scene("Reads run side by side")
    (listing,) = await transcript.turn(session, ToolCall("list_files"))
    reads = await transcript.turn(
        session, *(ToolCall("read_file", {"path": name}) for name in listing.value)
    )

    transcript.scene("A long result is cut, and nothing is lost")
    cut = max(reads, key=lambda result: len(result.value))
    transcript.note(f"The model got {len(cut.text):,} of {len(cut.value):,} characters.")
    wanted = "def get_close_matches"
    await transcript.turn(
        session, ToolCall("read_result", {"id": cut.result_id, "pattern": wanted})
    )

    transcript.scene("Mistakes and refusals are results that say what to do")
    before = (workspace / "bisect.py").read_bytes()
    await transcript.turn(
        session,
        ToolCall("read_file", {"pth": "bisect.py"}),
        ToolCall("write_file", {"path": "bisect.py", "text": ""}),
        ToolCall("delete_file", {"path": "bisect.py"}),
    )
    unchanged = (workspace / "bisect.py").read_bytes() == before
    transcript.note(f"bisect.py is {'unchanged' if unchanged else 'CHANGED'}.")
