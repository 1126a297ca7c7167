"""Plugins: `register(api)` and a manifest, kept in step with the config."""

from agentkit.plugins._api import PluginApi
from agentkit.plugins._host import PluginHost
from agentkit.plugins._reports import Diagnostic, PluginError, PluginStatus
from agentkit.plugins._service import Service
from agentkit.plugins._sources import Plugin

__all__ = [
    "Diagnostic",
    "Plugin",
    "PluginApi",
    "PluginError",
    "PluginHost",
    "PluginStatus",
    "Service",
]
