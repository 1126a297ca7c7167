"""Judges values by a JSON Schema."""

from itertools import islice
from typing import Any

from agentkit.tools._arguments import InvalidArguments
from agentkit.tools._explain import MAX_FAULTS, Fault, refusal


class Schema:
    def __init__(self, schema: dict[str, Any]) -> None:
        self._schema = schema

    def accepts(self, value: Any) -> bool:
        return not self._faults(value)

    def admit(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if faults := self._faults(arguments):
            raise refusal(faults)
        return arguments

    def _faults(self, value: Any) -> list[Fault]:
        import jsonschema
        import referencing

        try:
            cls = jsonschema.validators.validator_for(self._schema)
            errors = cls(self._schema, registry=referencing.Registry()).iter_errors(value)
            return [Fault(tuple(e.path), e.message) for e in islice(errors, MAX_FAULTS)]
        except Exception as error:
            raise InvalidArguments(f"The tool's schema cannot be used: {error}") from error
