"""Reads a callable: its name, docstring and parameters, and the names that its hints can use."""

import inspect
import re
import sys
from collections.abc import Callable
from functools import partial
from types import FrameType, SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import attrs

from agentkit.tools._call import ToolContext

_CONTEXT_TEXT = re.compile(r"""['"]?(?:Optional\[|None \| )?(?:\w+\.)*ToolContext\b""")


@attrs.frozen
class Signature:
    """What a callable says about itself.

    Attributes:
        target: The function or class that was written, under any partials and decorators.
        parameters: Those left to fill: without `self`, and without those that are pinned.
        pinned: The keywords that a partial fixed. A model cannot change them.
        local_names: The variables around a definition inside a function or a class.
        unbound: It is a method that has no instance yet.
    """

    target: Any
    parameters: tuple[inspect.Parameter, ...]
    pinned: frozenset[str]
    local_names: dict[str, Any]
    is_async: bool
    unbound: bool

    def hint(self, parameter: inspect.Parameter) -> Any:
        """The parameter's type. Raises whatever evaluating a postponed annotation raises."""
        if parameter.annotation is parameter.empty:
            return Any
        return resolve(parameter.annotation, self.target, self.local_names)

    def is_context(self, parameter: inspect.Parameter) -> bool:
        """Whether the parameter takes a `ToolContext`, even one imported only for type checks."""
        try:
            return _is_context(self.hint(parameter))
        except Exception:
            return bool(_CONTEXT_TEXT.match(str(parameter.annotation)))


def read_signature(function: Callable[..., Any]) -> Signature:
    """Call it while the defining scope still runs, so that local types can be found."""
    target, pinned, is_async = unwrap(function)
    frames = _defining_frames(target)
    inner = function.__func__ if isinstance(function, classmethod) else function
    parameters = list(inspect.signature(inner, **_LAZY).parameters.values())
    unbound = isinstance(function, classmethod) or _lacks_instance(function, parameters, frames)
    return Signature(
        target=target,
        parameters=tuple(p for p in parameters[unbound:] if _is_open(p, pinned)),
        pinned=pinned,
        local_names={name: value for f in reversed(frames) for name, value in _names_in(f)},
        is_async=is_async,
        unbound=unbound,
    )


if sys.version_info >= (3, 14):
    from annotationlib import Format

    _LAZY: dict[str, Any] = {"annotation_format": Format.FORWARDREF}
else:
    _LAZY: dict[str, Any] = {}


def unwrap(function: Any) -> tuple[Any, frozenset[str], bool]:
    """What was written, the keywords that partials pin, and whether a call gives a coroutine."""
    pinned: set[str] = set()
    is_async = False
    while True:
        is_async = is_async or inspect.iscoroutinefunction(function)
        if isinstance(function, partial):
            pinned.update(function.keywords)
            function = function.func
        elif inspect.ismethod(function) or isinstance(function, classmethod | staticmethod):
            function = function.__func__
        elif hasattr(function, "__wrapped__"):
            # A sync wrapper may run the coroutine itself, and so must stay off the event loop.
            target, inner_pinned, _ = unwrap(function.__wrapped__)
            return target, inner_pinned | pinned, is_async or _has_async_call(function)
        elif inspect.isroutine(function) or inspect.isclass(function):
            return function, frozenset(pinned), is_async
        elif inspect.isfunction(type(function).__call__):
            function = type(function).__call__
        else:
            return function, frozenset(pinned), is_async


def identify(function: Any) -> tuple[str, str | None]:
    """A callable's name and docstring. An object goes by its class, and a partial by its own."""
    while isinstance(function, partial) and not hasattr(function, "__name__"):
        function = function.func
    if hasattr(function, "__name__"):
        return function.__name__, function.__doc__
    call = type(function).__call__
    doc = call.__doc__ if inspect.isfunction(call) else None
    return type(function).__name__, doc or function.__doc__


def resolve(annotation: Any, owner: Any, local_names: dict[str, Any]) -> Any:
    """`annotation` with its quoted and postponed parts evaluated where `owner` was written."""
    if type(annotation) is type:
        return annotation
    names = getattr(owner, "__globals__", None)
    if names is None:
        names = getattr(sys.modules.get(getattr(owner, "__module__", "")), "__dict__", {})
    own = {variable.__name__: variable for variable in getattr(owner, "__type_params__", ())}
    holder: Any = SimpleNamespace(__annotations__={"it": annotation})
    return get_type_hints(holder, names, local_names | own, include_extras=True)["it"]


def _has_async_call(function: Any) -> bool:
    return inspect.iscoroutinefunction(type(function).__call__)


def _is_open(parameter: inspect.Parameter, pinned: frozenset[str]) -> bool:
    return parameter.kind is not parameter.KEYWORD_ONLY or parameter.name not in pinned


def _is_context(hint: Any) -> bool:
    origin = get_origin(hint)
    if origin is Annotated:
        return _is_context(get_args(hint)[0])
    if origin in (Union, UnionType):
        return any(map(_is_context, get_args(hint)))
    if hasattr(hint, "__value__"):  # a `type` statement
        return _is_context(hint.__value__)
    cls = origin or hint
    return isinstance(cls, type) and issubclass(cls, ToolContext)


def _names_in(frame: FrameType) -> list[tuple[str, Any]]:
    """A scope's variables. A method called `list` or `date` does not hide the type."""
    is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
    return [
        (k, v) for k, v in frame.f_locals.items() if is_function or not hasattr(type(v), "__get__")
    ]


def _defining_frames(target: Any) -> list[FrameType]:
    """The running functions and class bodies that enclose `target`, innermost first."""
    qualname = getattr(target, "__qualname__", "")
    if "." not in qualname:
        return []
    frames: dict[str, FrameType] = {}
    frame = inspect.currentframe()
    while frame is not None:
        scope = frame.f_code.co_qualname
        if (
            qualname.startswith(f"{scope}.")
            and frame.f_globals.get("__name__") == target.__module__
        ):
            frames.setdefault(scope, frame)
        frame = frame.f_back
    return list(frames.values())


def _lacks_instance(
    function: Any, parameters: list[inspect.Parameter], frames: list[FrameType]
) -> bool:
    if not parameters or inspect.ismethod(function) or isinstance(function, staticmethod | partial):
        return False
    scope = getattr(function, "__qualname__", "").rpartition(".")[0]
    if not scope or scope.endswith("<locals>") or not hasattr(function, "__get__"):
        return False
    first = parameters[0]
    if first.kind not in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD):
        return False
    in_class_body = bool(frames) and frames[0].f_code.co_qualname == scope
    return first.name in ("self", "cls") or (in_class_body and first.annotation is first.empty)
