"""Asks a person about waiting calls in LangChain, and reads the decisions back."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import attrs

from agentkit._util.errors import needs_extra, too_new
from agentkit.adapters.kit import WaitingCall
from agentkit.errors import StateError
from agentkit.session import Decision

with needs_extra("langchain"):
    from langchain.agents.middleware.human_in_the_loop import HITLResponse
    from langchain.agents.middleware.types import ToolCallRequest
    from langgraph.types import interrupt
    from pydantic import WrapValidator

_DECISIONS = ["approve", "edit", "reject"]


def ask(waiting: Sequence[WaitingCall]) -> dict[str, dict[str, Any]]:
    """Interrupt the graph to ask for approval. On resuming, return each call's decision."""
    requests = {pending.call.id: pending.request for pending in waiting if pending.request}

    def decisions(response: Any, validate: Callable[[Any], object]) -> dict[str, Decision]:
        validate(response)  # Its result would lack `by` and `remember`.
        answers = response["decisions"]
        if len(answers) != len(requests):
            raise ValueError(f"give one decision for each of the {len(requests)} requests")
        pairs = zip(requests.items(), answers, strict=True)
        return {id: _decision(request.call.name, answer) for (id, request), answer in pairs}

    question = {
        "action_requests": [
            {"name": each.call.name, "args": each.call.arguments, "description": each.reason}
            | ({"rules": each.rules} if each.rules else {})
            for each in requests.values()
        ],
        "review_configs": [
            {"action_name": each.call.name, "allowed_decisions": _DECISIONS}
            for each in requests.values()
        ],
    }
    # LangGraph keeps an answer only if it fits the schema, so a wrong one can be given again.
    schema: Any = Annotated[HITLResponse, WrapValidator(decisions)]
    decided = interrupt(question, response_schema=schema) if requests else {}
    return {
        pending.call.id: attrs.asdict(decided.get(pending.call.id, Decision(True)))
        for pending in waiting
    }


def _decision(name: str, answer: Any) -> Decision:
    if answer["type"] not in _DECISIONS:
        raise ValueError(f"a decision's type is one of {', '.join(_DECISIONS)}")
    extra = {"by": answer.get("by"), "remember": answer.get("remember")}
    if not isinstance(extra["by"], str | None):
        raise ValueError("a decision's `by` is text")
    if answer["type"] != "edit":
        return Decision(answer["type"] == "approve", answer.get("message"), **extra)
    if answer["edited_action"]["name"] != name:
        raise ValueError(f"an edit may change the arguments of {name}, but not the tool")
    return Decision(True, arguments=answer["edited_action"]["args"], **extra)


def stored_decision(request: ToolCallRequest) -> Decision | None:
    """The decision on this call that `ask` has left in the graph's state."""
    stored = request.state.get("agentkit_decisions") or {"version": 1, "calls": {}}
    if stored["version"] != 1:
        raise StateError(too_new("The graph's record of decisions", stored["version"], 1))
    decided = stored["calls"].get(request.tool_call["id"] or "")
    return None if decided is None else Decision(**decided)
