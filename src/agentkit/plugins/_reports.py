"""What a host tells about its plugins."""

import logging
from typing import Literal

import attrs

from agentkit.errors import AgentKitError

State = Literal["disabled", "enabled", "loaded", "running", "failed"]

# A plugin that calls `sys.exit()` must not end its host.
FAULTS = (Exception, SystemExit)


class PluginError(AgentKitError):
    """A plugin, its manifest or its config is set up in a way that cannot work."""


@attrs.frozen
class Diagnostic:
    """A problem that stands now.

    Attributes:
        plugin: The plugin's id, or `""` for a problem of the config as a whole.
        message: What happened, and what to do.
        exception: What was raised, if anything.
    """

    plugin: str
    message: str
    exception: BaseException | None = attrs.field(default=None, eq=False, repr=False)

    def __str__(self) -> str:
        return f"Plugin {self.plugin!r}: {self.message}" if self.plugin else self.message


@attrs.frozen(kw_only=True)
class PluginStatus:
    """One plugin, as its host sees it now.

    Attributes:
        id: The plugin's id.
        state: `disabled`; `enabled`, but not loaded yet; `loaded`, with services that do not run;
            `running`; or `failed`.
        required: Whether calls are denied while it is not running.
        origin: Where it was found.
        kind: From the manifest, as `version` and `description` are. All three are empty for an
            installed plugin that was never imported.
        tools: The names of its tools in the catalog.
    """

    id: str
    state: State
    required: bool
    origin: str
    kind: str = ""
    version: str = ""
    description: str = ""
    tools: tuple[str, ...] = ()


def logged(diagnostic: Diagnostic) -> Diagnostic:
    logging.getLogger("agentkit.plugins").warning("%s", diagnostic)
    return diagnostic


def describe(error: BaseException) -> str:
    """An exception in one phrase. Of a task group's, the first cause."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, AgentKitError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")
