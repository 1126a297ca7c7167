"""The `agentkit` command. Exit 0 is success, 1 a failure, and 2 a usage error."""

from agentkit.cli._main import main

__all__ = ["main"]
