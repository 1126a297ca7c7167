"""Plugins: `register(api)` and a manifest, kept in step with the config."""

from agentkit.plugins._api import PluginApi
from agentkit.plugins._host import PluginHost
from agentkit.plugins._reports import PluginDiagnostic, PluginError, PluginStatus
from agentkit.plugins._service import Service
from agentkit.plugins._source import Plugin

__all__ = [
    "Plugin",
    "PluginApi",
    "PluginDiagnostic",
    "PluginError",
    "PluginHost",
    "PluginStatus",
    "Service",
]
