"""The `Extension` base class, which adds behaviour to a session, and its hooks' arguments."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self

import attrs

from agentkit.tools._call import Caller, ToolCall, ToolResult
from agentkit.tools._tool import Tool

if TYPE_CHECKING:
    from agentkit.session import Decision, Session

Action = Literal["allow", "ask", "deny"]
ACTIONS: tuple[Action, ...] = ("allow", "ask", "deny")  # from the loosest to the strictest


@attrs.frozen
class Verdict:
    """A guard's answer about one call. If several guards answer, the strictest one wins.

    Attributes:
        rules: For `ask`, the rules that would let this call run unasked in future.
        remember: For `ask`, adds those rules. It is called in a thread, with a decision that has
            `remember` set, once the call has passed all the guards as it was approved.
    """

    action: Action = attrs.field(validator=attrs.validators.in_(ACTIONS))
    reason: str = ""
    rules: tuple[str, ...] = attrs.field(default=(), kw_only=True)
    remember: "Callable[[Decision], object] | None" = attrs.field(
        default=None, kw_only=True, eq=False, repr=False
    )

    @classmethod
    def allow(cls) -> Self:
        """Run the call, even a destructive one, unless another guard is stricter."""
        return cls("allow")

    @classmethod
    def ask(
        cls,
        reason: str = "",
        *,
        rules: Iterable[str] = (),
        remember: "Callable[[Decision], object] | None" = None,
    ) -> Self:
        """Run the call only once it is approved. The approver reads `reason`."""
        return cls("ask", reason, rules=tuple(rules), remember=remember)

    @classmethod
    def deny(cls, reason: str = "") -> Self:
        """Refuse the call. The model reads `reason`."""
        return cls("deny", reason)


@attrs.frozen
class Check:
    """What a guard is told about a call that is about to run.

    Attributes:
        tool: The tool that would run.
        arguments: The validated JSON arguments. Defaults are not filled in.
        caller: On whose behalf it would run.
        state: The guard's own JSON state in this session, which it may change.
        session: The session that makes the call. For a child's call, `caller` may be an ancestor's.
    """

    tool: Tool[..., Any]
    arguments: Mapping[str, Any]
    caller: Caller
    state: dict[str, Any] = attrs.field(factory=dict)
    session: "Session | None" = attrs.field(default=None, kw_only=True, eq=False, repr=False)


@attrs.define(eq=False)
class Request:
    """One thing that a user asked for, from `session.request(text)`. The host sets `outcome`."""

    text: str
    session: "Session" = attrs.field(repr=False)
    outcome: Literal["success", "failed", "unknown"] = attrs.field(
        default="unknown", validator=attrs.validators.in_(("success", "failed", "unknown"))
    )


class Proceed(Protocol):
    """Runs the rest of the pipeline. `Extension.around` receives it as `proceed`."""

    @property
    def session(self) -> "Session":
        """The session that runs the call."""

    async def __call__(self, call: ToolCall | None = None, /) -> ToolResult:
        """Go on with the call, or with a changed one. Await it again to retry."""


class Extension:
    """Adds behaviour to sessions. Override any methods; they are called anew each time.

    One extension can serve many sessions, so it should keep no data about a conversation.
    Each session holds a JSON object for that purpose, which the hooks receive as `state`.

    Attributes:
        name: The key of its state. It is the class's own name, unless the class or a base sets it.
        state_is_optional: Whether a session without this extension may discard its saved state.
        hides_revision: A value that changes whenever the answers of `hides` may, so that sessions
            can keep those answers. If a class overrides `hides` and not this, it is `None`, and
            then every tool is asked about at each model step.
    """

    name: str = "Extension"
    state_is_optional: bool = False
    hides_revision: object = 0
    # The names of this class and its bases that defaulted to the class name, most derived first.
    _default_names: tuple[str, ...] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if _defined_by(cls, "hides") < _defined_by(cls, "hides_revision"):
            cls.hides_revision = None
        if cls.__module__ == "agentkit.tools._observer":
            return  # `Observer` is only a base class, like this one, and gets no name.
        inherited = "name" not in vars(cls) and cls._default_names[:1] == (cls.name,)
        if inherited or cls.name == "Extension":
            cls.name = cls.__name__
            cls._default_names = (cls.name, *cls._default_names)

    def tools(self) -> Sequence[Tool[..., Any]]:
        """Tools that come with the extension."""
        return ()

    def instructions(self, state: dict[str, Any]) -> str:
        """Text for the system prompt."""
        return ""

    def session_instructions(self, session: "Session", state: dict[str, Any]) -> str:
        """Override this in place of `instructions` if the text depends on the session."""
        return self.instructions(state)

    def hides(self, tool: Tool[..., Any], caller: Caller) -> bool:
        """Whether to hide `tool` and refuse calls to it. An exception counts as `True`."""
        return False

    def guard(self, check: Check) -> Verdict | Awaitable[Verdict | None] | None:
        """Judge a call, or return `None`. An exception denies it.

        It may be async, and may run more than once for one call.
        """
        return None

    async def around(self, call: ToolCall, proceed: Proceed) -> ToolResult:
        """Wrap a call. It sees the call before validation, and the result before the budget."""
        return await proceed(call)

    def during(self, request: Request) -> AbstractContextManager[None]:
        """A context that is held for the length of `with session.request(...)`."""
        return nullcontext()

    def before_state_saved(self, state: dict[str, Any]) -> None:
        """Change `state` just before `session.state()` copies it, even if no call was made yet."""


def _defined_by(cls: type, member: str) -> int:
    """How far up the bases of `cls` the member is defined. It is 0 for the class itself."""
    return next(index for index, base in enumerate(cls.__mro__) if member in vars(base))


def former_name(extension: Extension) -> str | None:
    """Return the key that older saved states use for this extension, if the key has changed.

    Those states name an extension after its base class that derives directly from `Extension`.
    """
    names = extension._default_names  # noqa: SLF001
    return names[-1] if len(names) > 1 and extension.name == names[0] != names[-1] else None
