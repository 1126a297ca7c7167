"""What all the servers of one `McpServers` share."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

from agentkit._util.errors import needs_extra
from agentkit._util.threads import in_thread
from agentkit.catalog import Catalog
from agentkit.mcp._client._caller_oauth import CallerOAuth
from agentkit.mcp._client._credentials import Credentials
from agentkit.mcp._client._pool import ConnectionPool
from agentkit.mcp._client._questions import OnQuestion
from agentkit.mcp._client._settings import ServerSpec
from agentkit.mcp._status import McpError

if TYPE_CHECKING:
    from agentkit.mcp._client._oauth import OAuthClient


@attrs.define(eq=False, kw_only=True)
class Host:
    """The host's options. Inside `async with`, it also has the `pool` of connections."""

    catalog: Catalog
    cache_folder: Path
    credentials: Credentials | None
    caller_oauth: CallerOAuth | None
    on_question: OnQuestion | None
    resources: bool
    on_change: Callable[[], object]
    specs: dict[str, ServerSpec] = attrs.field(factory=dict)
    pool: ConnectionPool | None = None
    _oauth: "OAuthClient | None" = None
    _has_sdk: bool = False

    async def load_sdk(self) -> "OAuthClient | None":
        """Import the SDK, and return the OAuth client if the SDK's version has OAuth."""
        if not self._has_sdk:
            with needs_extra("mcp"):  # The import is slow, and must not block other calls.
                oauth = await in_thread(_import_sdk)
            if oauth is not None and self._oauth is None:
                self._oauth = oauth(self.specs, self.caller_oauth)
            self._has_sdk = True
        return self._oauth

    async def require_oauth(self) -> "OAuthClient":
        if (oauth := await self.load_sdk()) is None:
            from agentkit.mcp._client._sdk_versions import NO_OAUTH

            raise McpError(NO_OAUTH)
        return oauth

    def require_pool(self, server: str) -> ConnectionPool:
        if self.pool is None:
            raise McpError(
                f"MCP server {server!r} can connect only inside `async with servers`, or "
                "`session.blocking(servers)`."
            )
        return self.pool

    async def close(self) -> None:
        pool, self.pool = self.pool, None
        assert pool is not None
        if self._oauth is not None:
            self._oauth.stop_listening()
        await pool.close()


def _import_sdk() -> "type[OAuthClient] | None":
    import_module("agentkit.mcp._client._connection")
    from agentkit.mcp._client._sdk_versions import HAS_OAUTH

    return import_module("agentkit.mcp._client._oauth").OAuthClient if HAS_OAUTH else None
