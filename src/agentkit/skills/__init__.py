"""Skills that learn from their runs: record, analyse, patch."""

from agentkit.skills._analysis import Analysis, Pattern, SharedCause, analyze, shared_causes
from agentkit.skills._effect import Effect
from agentkit.skills._errors import PackageError, PatchConflictError, PatchError, SkillError
from agentkit.skills._extension import Skills
from agentkit.skills._install import install
from agentkit.skills._interceptor import Interceptor
from agentkit.skills._log import Log, read_log
from agentkit.skills._manager import PatchManager
from agentkit.skills._package import pack
from agentkit.skills._patch import Patch
from agentkit.skills._recording import Recording
from agentkit.skills._review import analyze_skill
from agentkit.skills._run import Modification, Run, Step
from agentkit.skills._skill import Skill
from agentkit.skills._suggest import Suggestion
from agentkit.skills._traces import import_runs

__all__ = [
    "Analysis",
    "Effect",
    "Interceptor",
    "Log",
    "Modification",
    "PackageError",
    "Patch",
    "PatchConflictError",
    "PatchError",
    "PatchManager",
    "Pattern",
    "Recording",
    "Run",
    "SharedCause",
    "Skill",
    "SkillError",
    "Skills",
    "Step",
    "Suggestion",
    "analyze",
    "analyze_skill",
    "import_runs",
    "install",
    "pack",
    "read_log",
    "shared_causes",
]
