"""One server's tools in a catalog that the host may change too."""

from agentkit.catalog import Catalog
from agentkit.errors import AgentKitError
from agentkit.mcp._definitions import logger
from agentkit.tools import Tool


class Shelf:
    """A name that the host has removed, or given to a tool of its own, is left to the host."""

    def __init__(self, catalog: Catalog, server: str) -> None:
        self._catalog = catalog
        self._server = server
        self._placed: dict[str, Tool] = {}
        self._ceded: set[str] = set()

    def tools(self) -> list[Tool]:
        """Those of the server's tools that are in the catalog."""
        return [tool for tool in self._placed.values() if tool in self._catalog]

    def place(self, tools: list[Tool]) -> None:
        """Put `tools` in the place of those that were placed before."""
        ours = {tool.name: tool for tool in self.tools()}
        self._ceded |= self._placed.keys() - ours.keys()
        wanted = {tool.name: tool for tool in tools if tool.name not in self._ceded}
        old = [tool for name, tool in ours.items() if wanted.get(name) is not tool]
        new = [tool for name, tool in wanted.items() if ours.get(name) is not tool]
        try:
            if old or new:
                self._catalog.replace(old, new)
        except AgentKitError:  # a name is taken, which must cost only that tool
            self._catalog.replace(old, [tool for tool in new if tool.name in ours])
            for tool in new:
                if tool.name not in ours and not self._add(tool):
                    del wanted[tool.name]
        self._placed = wanted

    def _add(self, tool: Tool) -> bool:
        try:
            self._catalog.add(tool)
        except AgentKitError as error:
            logger.warning("MCP server %r: a tool is left out. %s", self._server, error)
            return False
        return True
