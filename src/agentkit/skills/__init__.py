"""Skills that learn from their runs: record, analyse, patch."""

from agentkit.skills._errors import ConflictError, PackageError, PatchError, SkillError
from agentkit.skills._package import install, pack

__all__ = ["ConflictError", "PackageError", "PatchError", "SkillError", "install", "pack"]
