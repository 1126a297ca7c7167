"""An approver that follows a script."""

import threading

from agentkit.errors import DefinitionError
from agentkit.session import ApprovalRequest, Decision


class ScriptedApprover:
    """Give it as a session's `approve`. It answers each request with the next of `decisions`.

    A request past the end of the script is denied, and `assert_done` then fails.

    Attributes:
        requests: What it was asked, in order.
    """

    def __init__(self, *decisions: Decision | bool) -> None:
        for decision in decisions:
            if not isinstance(decision, Decision | bool):
                raise DefinitionError(f"{decision!r} is not a decision. Give a Decision or a bool.")
        self.requests: list[ApprovalRequest] = []
        self._decisions = decisions
        self._lock = threading.Lock()

    async def __call__(self, request: ApprovalRequest) -> Decision | bool:
        with self._lock:
            self.requests.append(request)
            count = len(self.requests)
        if count > len(self._decisions):
            return Decision(False, "The test's script has no decision left.")
        return self._decisions[count - 1]

    def assert_done(self) -> None:
        """Fail unless there was exactly one request for each decision."""
        __tracebackhide__ = True
        if len(self.requests) != len(self._decisions):
            lines = [f"  {each.call.name} {each.call.arguments}" for each in self.requests]
            raise AssertionError(
                f"Expected {len(self._decisions)} requests for approval, but got "
                f"{len(self.requests)}." + "".join(f"\n{line}" for line in lines)
            )
