"""The exceptions of the tool runtime. Other modules derive their own from `AgentKitError`.

A model's mistakes come back as results. These exceptions are for the programmer's.
"""

__all__ = [
    "AgentKitError",
    "ApprovalError",
    "DefinitionError",
    "MissingExtraError",
    "StateError",
    "ToolError",
]


class AgentKitError(Exception):
    """The base of every exception that agentkit raises."""


class DefinitionError(AgentKitError, ValueError):
    """A tool, catalog, session or extension was set up in a way that cannot work."""


class ToolError(AgentKitError):
    """Raise this in a tool to fail the call. The model reads the message as it stands."""


class StateError(AgentKitError):
    """A session's state cannot be saved or restored."""


class ApprovalError(AgentKitError):
    """A decision matches no request that is waiting for this caller."""


class MissingExtraError(AgentKitError, ImportError):
    """A feature needs an optional dependency. The message has the install command."""
