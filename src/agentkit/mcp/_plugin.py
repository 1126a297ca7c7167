"""The plugin `mcp-adapter`: `McpServers`, as a service of a plugin host."""

from agentkit.config._keys import SERVER_TABLES
from agentkit.mcp._sections import ADAPTER_SETTINGS, Entries, adapter_entries, find_entries
from agentkit.mcp._servers import McpServers
from agentkit.plugins import PluginApi

_SERVERS = {"type": ["object", "array", "null"]}

MANIFEST = {
    "id": "mcp-adapter",
    "kind": "tool",
    "apiVersion": 1,
    "description": "Offers the tools of MCP servers, which connect when first called.",
    "configSchema": {
        "type": "object",
        "properties": {"servers": _SERVERS, "mcpServers": _SERVERS},
        "additionalProperties": False,
    },
}


class Adapter(McpServers):
    """The servers in the plugin's settings, or without any those of the whole config."""

    def _find(self, data: object, *, whole: bool) -> Entries:
        return adapter_entries(data) or find_entries(data, whole=True)

    async def start(self) -> None:
        await self.__aenter__()

    async def stop(self) -> None:
        await self.__aexit__()


def register(api: PluginApi) -> None:
    api.register_service(Adapter(api.catalog, api.host_config))
    keys = [".".join(route) for route in SERVER_TABLES]
    keys += [".".join((*ADAPTER_SETTINGS, key)) for key in ("servers", "mcpServers")]
    if api.host_config._loaded is None:
        api.register_reload(prefixes=keys)
    else:  # the adapter follows the files itself, since a reload would close every connection
        api.register_reload(noop_prefixes=keys)
