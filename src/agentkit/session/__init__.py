"""The way of a call."""

from agentkit.session._approvals import ApprovalRequest, Decision
from agentkit.session._blocking import BlockingSession
from agentkit.session._session import Session

__all__ = ["ApprovalRequest", "BlockingSession", "Decision", "Session"]
