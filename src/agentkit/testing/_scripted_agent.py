"""The agent that `AdapterContract` asks a framework to run, and its scripted model."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from agentkit.tools import ToolCall


@attrs.define(eq=False, kw_only=True)
class ScriptedAgent:
    """Describes an agent, for `AdapterContract.run` to build in its framework.

    Attributes:
        session: The adapter's first argument. If it is `None`, run the agent with no adapter.
        options: The adapter's keyword arguments: `govern` and `save`.
        tools: Plain functions, sync or async, to make into the framework's own tools.
        needs_approval: The names of the tools to declare, in the framework, as needing approval.
        return_direct: The names of the tools whose result ends the run.
        sequential: The names of the tools to declare, in the framework, as running alone. If it
            can declare that only for a whole run, do so.
        late: The names of the tools that appear during the run, once `offered` is not empty.
        retries: If not 0, the framework must give a tool that raises this many more tries, by
            itself or by asking the model. After the last one, the run raises.
        edit: If given, a hook of the framework must replace each call's arguments with its result.
        web_search: Whether the agent also has the provider's own web search.
        whoami: Whether it also has a tool `whoami`, which takes only the framework's context and
            returns the user "ana" from it.
        report: If given, it also has a tool `report`, which returns this text. That tool attaches
            the artifact "receipt", for the host only, and sets "reported" to `True` in the state
            that the framework keeps for the run.
        mcp_server: If given, it also has this stdio server's tools, through the framework's own MCP
            client. The keys are `command` and `args`.
        subagent: If given, it also has this agent as the tool `subagent`, whose one argument is the
            text `request`.
        handoff: If given, the model's call `transfer_to_desk` hands the run over to this agent.
        artifacts: After a run with `report`, put here the artifacts that the host can read.
        state: After a run with `report`, put here the state that the framework kept.
        memory: Keep the framework's history here between runs, in a form that can be pickled.
        script: The model's coming turns. Each is a list of calls, or a function that gives one.
        offered: For each model step so far, the tools that `respond` was given.
        results: The text of each result that the model has seen, by call id.
        messages: The conversation that the model saw last.
    """

    session: Any
    options: dict[str, Any] = attrs.field(factory=dict)
    tools: list[Callable[..., Any]] = attrs.field(factory=list)
    needs_approval: tuple[str, ...] = ()
    return_direct: tuple[str, ...] = ()
    sequential: tuple[str, ...] = ()
    late: tuple[str, ...] = ()
    retries: int = 0
    edit: Callable[[dict[str, Any]], dict[str, Any]] | None = None
    web_search: bool = False
    whoami: bool = False
    report: str | None = None
    mcp_server: dict[str, Any] | None = None
    subagent: "ScriptedAgent | None" = None
    handoff: "ScriptedAgent | None" = None
    artifacts: list[str] = attrs.field(factory=list)
    state: Mapping[str, Any] = attrs.field(factory=dict)
    memory: dict[str, Any] = attrs.field(factory=dict)
    script: list[list[ToolCall] | Callable[[], list[ToolCall]]] = attrs.field(factory=list)
    offered: list[Mapping[str, Any]] = attrs.field(factory=list)
    results: dict[str, str] = attrs.field(factory=dict)
    messages: Any = None

    def respond(
        self, offered: Mapping[str, Any], results: Mapping[str, str], messages: Any
    ) -> list[ToolCall]:
        """Take the model's step. Reply with the returned calls, or with text if there are none.

        If the last call is `cut_off`, end the reply as the provider does at its token limit.

        Args:
            offered: Each offered tool's definition by its name. Web search is `"web_search"`.
            results: The text of each result in the conversation, by call id.
            messages: The whole conversation, without times or random ids, for comparing.
        """
        self.offered.append(offered)
        self.results.update(results)
        self.messages = messages
        turn = self.script.pop(0) if self.script else []
        return turn() if callable(turn) else turn
