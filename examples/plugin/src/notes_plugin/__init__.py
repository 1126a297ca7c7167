"""Notes that outlast a conversation, kept apart for each caller."""

from agentkit import Check, Extension, ToolContext, ToolError, Verdict, build_tool
from agentkit.plugins import PluginApi

from notes_plugin.notebook import Notebook

MANIFEST = {
    "id": "notes",
    "kind": "tool",
    "apiVersion": 1,
    "version": "1.0.0",
    "description": "Keeps notes for each caller.",
    "configSchema": {
        "type": "object",
        "additionalProperties": False,
        "properties": {
            "limit": {"type": "integer", "minimum": 1, "default": 100},
            "forbidden": {"type": "array", "items": {"type": "string"}, "default": []},
        },
    },
}


class ForbiddenWords(Extension):
    name = "notes.forbidden"

    def __init__(self, words: list[str]) -> None:
        self._words = [word.casefold() for word in words]

    def guard(self, check: Check) -> Verdict | None:
        if check.tool.name == "add_note":
            for word in self._words:
                if word in check.arguments["text"].casefold():
                    return Verdict.deny(f"A note may not mention {word!r}. Leave that out.")
        return None


def register(api: PluginApi) -> None:
    notebook = Notebook(api.data_dir / "notes.db")
    limit = api.config["limit"]

    @build_tool
    def add_note(text: str, context: ToolContext) -> str:
        """Keep a note for later conversations.

        Args:
            text: What to remember.
        """
        if not notebook.add(context.caller.id, text, limit):
            raise ToolError(f"The limit of {limit} notes is reached. Offer to clear them.")
        return "Noted."

    @build_tool(read_only=True, concurrency_safe=True)
    def list_notes(context: ToolContext) -> list[str]:
        """List the user's notes, oldest first."""
        return notebook.read(context.caller.id)

    @build_tool(destructive=True)
    def clear_notes(context: ToolContext) -> str:
        """Delete all of the user's notes."""
        notebook.clear(context.caller.id)
        return "Cleared."

    for tool in (add_note, list_notes, clear_notes):
        api.register_tool(tool)
    api.register_service(notebook)
    api.register_extension(ForbiddenWords(api.config["forbidden"]))
