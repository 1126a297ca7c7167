"""Reads a callable's name, parameters, type hints and Google, NumPy or Sphinx docstring."""

import inspect
import re
import sys
from collections.abc import Callable, Mapping
from functools import partial, partialmethod
from types import FrameType, FunctionType, MethodType, SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from agentkit.tools._call import ToolContext
from agentkit.tools._frameworks import is_injected

_LAZY: dict[str, Any] = {}  # Keeps `inspect.signature` from evaluating annotations.
if sys.version_info >= (3, 14):
    from annotationlib import Format

    _LAZY["annotation_format"] = Format.FORWARDREF

_CONTEXT_TEXT = re.compile(r"""['"]?(?:Optional\[|None \| )?(?:\w+\.)*ToolContext\b""")
# Detect the style from its headings, because trying every parser is several times slower.
_STYLES = {
    "NUMPYDOC": re.compile(r"^(?:Parameters|Attributes|Returns|Raises|Examples)\n-{3,}", re.M),
    "REST": re.compile(r"^:(?:param|parameter|arg|key|keyword|returns?|raises?)\b", re.M),
    "GOOGLE": re.compile(
        r"^(?:Args|Arguments|Parameters|Params|Attributes|Returns|Raises|Examples?): *$", re.M
    ),
}


class FunctionInfo:
    """A callable's signature. Its local types are found only while their scope still runs.

    Attributes:
        target: The function or class that was written, under any partials and decorators.
        parameters: The parameters that a call must fill, without `self` and fixed keywords.
        fixed_keywords: The parameters that a partial or a wrapper fixed. A model cannot set them.
        local_names: The variables of the enclosing functions and classes, for resolving hints.
        unbound: It is a method that has no instance yet.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.target, self.fixed_keywords, self.is_async = unwrap(function)
        frames = _defining_frames(self.target)
        inner = function.__func__ if isinstance(function, classmethod) else function
        declared = list(inspect.signature(inner, **_LAZY).parameters.values())
        self.unbound = inner is not function or _lacks_instance(function, declared, frames)
        self.parameters = [
            p
            for p in (declared[1:] if self.unbound else declared)
            if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) or p.name not in self.fixed_keywords
        ]
        self.local_names = {name: value for f in reversed(frames) for name, value in _names_in(f)}
        self._hints: dict[str, Any] = {}

    def hint(self, parameter: inspect.Parameter) -> Any:
        """The parameter's type. Raises whatever evaluating a postponed annotation raises."""
        if parameter.annotation is parameter.empty:
            return Any
        if parameter.name not in self._hints:
            hint = resolve(parameter.annotation, self.target, self.local_names)
            self._hints[parameter.name] = hint
        return self._hints[parameter.name]

    def is_context(self, parameter: inspect.Parameter) -> bool:
        """Whether the parameter takes a `ToolContext`, even one imported only for type checks."""
        try:
            return _is_context(self.hint(parameter))
        except Exception:
            return bool(_CONTEXT_TEXT.match(str(parameter.annotation)))

    def is_injected(self, parameter: inspect.Parameter) -> bool:
        """Whether another framework fills the parameter."""
        try:
            return is_injected(parameter, self.hint(parameter))
        except Exception:
            return is_injected(parameter, str(parameter.annotation))


def unwrap(function: Any) -> tuple[Any, frozenset[str], bool]:
    """Return the innermost callable, the names that wrappers fix, and whether it is async."""
    fixed: set[str] = set()
    is_async = False
    while True:
        if type(function) is FunctionType and not vars(function):  # Nothing is wrapped in it.
            is_coroutine = bool(function.__code__.co_flags & inspect.CO_COROUTINE)
            return function, frozenset(fixed), is_async or is_coroutine
        is_async = is_async or inspect.iscoroutinefunction(function)
        if isinstance(function, partial):
            fixed.update(function.keywords)
            if hasattr(function, "__wrapped__"):  # Its signature then shows every parameter.
                fixed.update(list(_parameters(function.func))[: len(function.args)])
            function = function.func
        elif method := _partial_method(function):
            fixed.update(method.keywords)
            function = method.func
        elif inspect.ismethod(function) or isinstance(function, classmethod | staticmethod):
            function = function.__func__
        elif hasattr(function, "__wrapped__"):
            # A sync wrapper may run the coroutine itself, and so must stay off the event loop.
            target, inner_fixed, _ = unwrap(function.__wrapped__)
            is_async = is_async or inspect.iscoroutinefunction(type(function).__call__)
            return target, inner_fixed | fixed | _not_passed_on(function), is_async
        elif inspect.isroutine(function) or inspect.isclass(function):
            return function, frozenset(fixed), is_async
        elif inspect.isfunction(type(function).__call__):
            function = type(function).__call__
        else:
            return function, frozenset(fixed), is_async


def _parameters(function: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function, **_LAZY).parameters


def _partial_method(function: Any) -> partialmethod[Any] | None:
    """The `partialmethod` that made this function. Python 3.13 renamed the attribute."""
    found = getattr(function, "__partialmethod__", getattr(function, "_partialmethod", None))
    return found if isinstance(found, partialmethod) else None


def _not_passed_on(wrapper: Any) -> set[str]:
    """The parameters that `functools.wraps` shows for a wrapper, but that it does not take."""
    called = wrapper if inspect.isfunction(wrapper) else type(wrapper).__call__
    if not inspect.isfunction(called) or called.__code__.co_flags & inspect.CO_VARKEYWORDS:
        return set()
    code = called.__code__
    taken = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    shown = _parameters(wrapper).values()
    return {p.name for p in shown if p.kind is not p.POSITIONAL_ONLY and p.name not in taken}


def identify(function: Any) -> tuple[str, str | None]:
    """Return a callable's name and docstring. A callable object is named after its class."""
    while isinstance(function, partial) and not hasattr(function, "__name__"):
        function = function.func
    if hasattr(function, "__name__"):
        return function.__name__, function.__doc__
    call = type(function).__call__
    doc = call.__doc__ if inspect.isfunction(call) else None
    return type(function).__name__, doc or function.__doc__


def resolve(annotation: Any, owner: Any, local_names: dict[str, Any]) -> Any:
    """Evaluate the quoted and postponed parts of `annotation` in the scope of `owner`."""
    if type(annotation) is type:
        return annotation
    names = getattr(owner, "__globals__", None)
    if names is None:
        names = getattr(sys.modules.get(getattr(owner, "__module__", "")), "__dict__", {})
    own = {variable.__name__: variable for variable in getattr(owner, "__type_params__", ())}
    holder: Any = SimpleNamespace(__annotations__={"it": annotation})
    return get_type_hints(holder, names, local_names | own, include_extras=True)["it"]


def _is_context(hint: Any) -> bool:
    if type(hint) is type or hint is Any:
        return issubclass(hint, ToolContext)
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
    """List a scope's variables. Skip methods, or one named `list` would hide that type."""
    is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
    variables = frame.f_locals.items()
    return [(k, v) for k, v in variables if is_function or not hasattr(type(v), "__get__")]


def _defining_frames(target: Any) -> list[FrameType]:
    """The running functions and class bodies that enclose `target`, innermost first."""
    qualname = getattr(target, "__qualname__", "")
    if "." not in qualname:
        return []
    frames: dict[str, FrameType] = {}
    frame = inspect.currentframe()
    while frame is not None:
        scope = frame.f_code.co_qualname
        encloses = qualname.startswith(f"{scope}.")
        if encloses and frame.f_globals.get("__name__") == target.__module__:
            frames.setdefault(scope, frame)
        frame = frame.f_back
    return list(frames.values())


def _lacks_instance(
    function: Any, parameters: list[inspect.Parameter], frames: list[FrameType]
) -> bool:
    if not parameters or isinstance(function, (MethodType, staticmethod, partial)):
        return False
    scope = getattr(function, "__qualname__", "").rpartition(".")[0]
    if not scope or scope.endswith("<locals>") or not hasattr(function, "__get__"):
        return False
    first = parameters[0]
    if first.kind not in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD):
        return False
    in_class_body = bool(frames) and frames[0].f_code.co_qualname == scope
    return first.name in ("self", "cls") or (in_class_body and first.annotation is first.empty)


def read_docstring(doc: str | None) -> tuple[str, dict[str, str]]:
    """Return the text before the first section, and the parameters' descriptions by name."""
    text = inspect.cleandoc(doc or "")
    first, _, rest = text.partition("\n")
    if not rest and ":" not in first:  # It has no sections.
        return text, {}
    if _STYLES["GOOGLE"].match(first) and not rest.startswith(" "):
        # A heading on the line of the opening quotes has lost the indent of its section.
        text = first + "\n" + re.sub(r"(?m)^(?=.)", "    ", rest)
    style = next((name for name, marks in _STYLES.items() if marks.search(text)), None)
    if style is None:
        return text, {}

    import docstring_parser

    try:
        # The parser dedents all but the first line, which would flatten a section that is first.
        parsed = docstring_parser.parse("\n" + text, docstring_parser.DocstringStyle[style])
    except (docstring_parser.ParseError, IndexError, ValueError):
        return text, {}
    notes = {
        name.strip(): " ".join(parameter.description.split())
        for parameter in parsed.params
        if parameter.description
        for name in parameter.arg_name.split(",")
    }
    return (parsed.description or "").strip(), notes
