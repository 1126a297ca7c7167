"""Plan mode: the model reads and plans, and acts once its plan is approved."""

from agentkit.plan._mode import PlanMode

__all__ = ["PlanMode"]
