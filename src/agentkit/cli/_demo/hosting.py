"""Config, a plugin and MCP servers fill the catalog."""

from agentkit import Session, ToolCall, build_tool
from agentkit.cli._demo.stage import Stage
from agentkit.config import ConfigPermissions, Layer, merge
from agentkit.mcp import McpServers
from agentkit.plugins import Plugin, PluginApi, PluginHost

_MANIFEST = {
    "id": "counter",
    "configSchema": {"properties": {"word": {"type": "string", "default": "def"}}},
}
_TRACKER = {
    "command": "tracker-server",
    "tools": [{"name": "close_ticket", "description": "Close a ticket.", "inputSchema": {}}],
}


async def play(stage: Stage) -> None:
    def register(api: PluginApi) -> None:
        @build_tool(read_only=True)
        def count_word() -> str:
            """Count the configured word in the workspace."""
            word = api.config["word"]
            count = sum(
                file.read_bytes().count(word.encode()) for file in stage.workspace.iterdir()
            )
            return f"{word!r} stands there {count} times."

        api.register_tool(count_word)

    stage.scene("A policy, a plugin that reloads, and an MCP server that is not started")
    policy = Layer("policy", {"permissions": {"deny": ["tracker__close_*"]}}, locked=True)
    user = Layer("user", {"permissions": {"deny": []}, "mcpServers": {"tracker": _TRACKER}})
    config = merge([user, policy])
    session = Session(stage.catalog, use=[ConfigPermissions(config)], results=stage.results)

    McpServers(stage.catalog, config.get("mcpServers"), cache_dir=stage.folder / "cache")
    listed = [tool.name for tool in stage.catalog if tool.name.startswith("tracker")]
    stage.note(f"Listed from the config alone: {', '.join(listed)}")
    stage.note(f"permissions.deny comes from the {config.explain('permissions.deny').layer} layer.")
    await stage.turn(session, ToolCall("tracker__close_ticket"))

    plugins = [Plugin(_MANIFEST, register)]
    async with PluginHost(stage.catalog, config, plugins=plugins) as host:
        await stage.turn(session, ToolCall("count_word"))
        edit = Layer("local", {"plugins": {"entries": {"counter": {"config": {"word": "class"}}}}})
        await host.update(merge([user, edit, policy]))
        stage.note("The plugin's settings change, and the live session follows.")
        await stage.turn(session, ToolCall("count_word"))
