"""What differs between versions 2.3 and 2.4 of the MCP SDK. Strands Agents needs 2.3.

The OAuth client of 2.3 holds an HTTP request open until a person has signed in, and cannot share
tokens between processes. So OAuth is offered only with 2.4.
"""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from agentkit.mcp._client._process import MAX_MESSAGE_BYTES

__all__ = ["HAS_OAUTH", "NO_OAUTH", "SSE_OPTIONS", "AuthorizationRequiredError", "OAuthError"]

HAS_OAUTH = find_spec("mcp.client.oauth") is not None
NO_OAUTH = "OAuth sign-in needs version 2.4 or later of the mcp package, and 2.3 is installed."
SSE_OPTIONS: dict[str, Any] = {}

if TYPE_CHECKING or HAS_OAUTH:
    from mcp.client.oauth import AuthorizationRequiredError, OAuthError

    SSE_OPTIONS["max_sse_event_size"] = MAX_MESSAGE_BYTES
else:

    class OAuthError(Exception):
        """Never raised."""

    class AuthorizationRequiredError(OAuthError):
        """Never raised."""
