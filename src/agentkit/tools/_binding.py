"""Joins a schema to a function: checks JSON arguments, makes them real, and calls."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

from agentkit.errors import DefinitionError
from agentkit.tools._arguments import InvalidArguments
from agentkit.tools._call import ToolContext
from agentkit.tools._explain import faults_of, refusal, unknown_names
from agentkit.tools._schema import Schema
from agentkit.tools._signature import read_signature

if TYPE_CHECKING:
    from agentkit.tools._shape import Convert


class Binding:
    """How one function is called with JSON arguments.

    Args:
        function: Any callable.
        input_schema: The schema to enforce, or `None` to derive one from the signature.
        notes: Descriptions of the parameters, for a derived schema.

    Attributes:
        input_schema: The schema that `check` enforces.
        derived: The schema came from the signature.
        is_async: The function is known to give a coroutine.
        takes_context: `invoke` needs a `ToolContext`.
        unbound: The function is a method that was not reached through an instance.

    Raises:
        DefinitionError: If a parameter cannot be described or enforced.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        input_schema: Mapping[str, Any] | None,
        notes: Mapping[str, str],
    ) -> None:
        try:
            signature = read_signature(function)
        except (TypeError, ValueError) as error:
            raise DefinitionError(
                f"its signature cannot be read ({error}). Wrap it in a function of your own."
            ) from error
        target = signature.target
        if inspect.isgeneratorfunction(target) or inspect.isasyncgenfunction(target):
            raise DefinitionError(
                "it is a generator, and a call has one result. "
                "Return the whole result, and report on the way with ToolContext.progress()."
            )
        parameters = signature.parameters
        contexts = {p.name for p in parameters if signature.is_context(p)}
        self.function = function
        self.is_async = signature.is_async
        self.unbound = signature.unbound
        self.takes_context = bool(contexts)
        self.derived = input_schema is None
        self._contexts = contexts
        self._positional = [p for p in parameters if p.kind is p.POSITIONAL_ONLY]
        self._context_keywords = contexts - {p.name for p in self._positional}
        self._reserved = self._context_keywords | signature.pinned
        self._names: frozenset[str] | None = None
        self._convert: Convert = dict

        offered = [p for p in parameters if p.name not in contexts]
        if input_schema is None:
            from agentkit.tools._derive import derive

            self.input_schema, self._convert = derive(signature, offered, notes)
        else:
            self.input_schema = self._adopt(input_schema)
            if not any(p.kind is p.VAR_KEYWORD for p in offered):
                self._names = frozenset(p.name for p in offered if p.kind is not p.VAR_POSITIONAL)
        self._schema = Schema(self.input_schema)

    def check(self, arguments: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The repaired and valid JSON arguments, and the real objects by parameter name.

        Raises:
            InvalidArguments: If the function must not be called with them.
        """
        arguments = self._schema.admit(arguments)
        if not self.derived:
            self._refuse_unpassable(arguments)
        try:
            return arguments, self._convert(arguments)
        except Exception as error:
            raise refusal(faults_of(error)) from error

    def invoke(self, values: dict[str, Any], context: ToolContext[Any] | None) -> Any:
        """Call the function with what `check` gave. A coroutine is returned, not awaited."""
        if not (self._positional or self._contexts):
            return self.function(**values)
        keywords = values | dict.fromkeys(self._context_keywords, context)
        leading = []
        for parameter in self._positional:
            if parameter.name in self._contexts:
                leading.append(context)
            elif (value := keywords.pop(parameter.name, parameter.default)) is not parameter.empty:
                leading.append(value)
            else:
                raise TypeError(f"missing the argument {parameter.name!r}")
        return self.function(*leading, **keywords)

    def bound(self, method: Callable[..., Any]) -> Self:
        """This binding, for the same method once it has its instance."""
        binding = copy.copy(self)
        binding.function = method
        binding.unbound = False
        return binding

    def _adopt(self, schema: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(schema, Mapping):
            raise DefinitionError(f"input_schema is {schema!r}; use a JSON Schema as a mapping.")
        properties = schema.get("properties")
        if isinstance(properties, Mapping) and (taken := self._reserved.intersection(properties)):
            raise DefinitionError(
                f"input_schema offers {min(taken)!r}, a parameter that a model may not set. "
                "Rename the parameter, or make it positional-only."
            )
        try:
            copied: dict[str, Any] = _copy(schema)
        except RecursionError:
            raise DefinitionError("input_schema contains itself; use $ref to recurse.") from None
        return copied

    def _refuse_unpassable(self, arguments: dict[str, Any]) -> None:
        """An open schema admits names that the handler lacks, or that are not the model's."""
        names = self._names
        if names is not None:
            if not names.issuperset(arguments):
                raise refusal(unknown_names((), [n for n in arguments if n not in names], names))
        elif self._reserved and (taken := self._reserved.intersection(arguments)):
            raise InvalidArguments(f"Invalid arguments: {min(taken)} cannot be set. Leave it out.")


def _copy(value: Any) -> Any:
    if isinstance(value, str):
        return value
    if isinstance(value, (dict, Mapping)):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, (list, tuple)) else value
