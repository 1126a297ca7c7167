"""A type's JSON Schema, with the way from a valid JSON value to the real object."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import attrs

from agentkit.tools._explain import MAX_FAULTS, Fault, Unfit, faults_of
from agentkit.tools._schema import Schema

Convert = Callable[[Any], Any]


class Undescribable(Exception):
    """A type cannot be shown or enforced. The text has the cause and a remedy."""


@attrs.frozen
class Shape:
    """`convert` is given only values that `schema` admits. `None` leaves them as they are."""

    schema: dict[str, Any]
    convert: Convert | None = None

    def having(self, **keywords: Any) -> "Shape":
        """The same shape, with more keywords in its schema."""
        return Shape(self.schema | keywords, self.convert)


def same(value: Any) -> Any:
    return value


def convert_each(jobs: Iterable[tuple[Any, Convert, Any]]) -> list[Any]:
    """Convert each (place, converter, value), and raise the faults of all that fail."""
    done, faults, cause = [], [], None
    for place, convert, value in jobs:
        try:
            done.append(convert(value))
        except Exception as error:
            cause = cause or (error.__cause__ if isinstance(error, Unfit) else error)
            faults += [Fault((place, *path), text) for path, text in faults_of(error)]
            if len(faults) >= MAX_FAULTS:
                break
    if faults:
        raise Unfit(faults) from cause
    return done


def array(item: Shape, make: Convert = list) -> Shape:
    """Any number of items of one shape."""
    schema = {"type": "array", "items": item.schema}
    convert = item.convert
    if convert is None:
        return Shape(schema, make)
    return Shape(schema, lambda v: make(convert_each((i, convert, x) for i, x in enumerate(v))))


def row(items: Sequence[Shape]) -> Shape:
    """A tuple of fixed length."""
    schemas = [item.schema for item in items]
    schema: dict[str, Any] = {"type": "array", "minItems": len(items), "maxItems": len(items)}
    if any(other != schemas[0] for other in schemas):
        schema["prefixItems"] = schemas
    # Some providers refuse an array that has no `items`.
    schema["items"] = schemas[0] if schemas and "prefixItems" not in schema else {}
    converts = [item.convert or same for item in items]
    return Shape(
        schema, lambda v: tuple(convert_each(zip(range(len(v)), converts, v, strict=True)))
    )


def table(key: Shape, item: Shape, make: Convert = dict) -> Shape:
    """An object with any keys."""
    schema: dict[str, Any] = {"type": "object"}
    if item.schema:
        schema["additionalProperties"] = item.schema
    if key.schema not in ({}, {"type": "string"}):
        schema["propertyNames"] = key.schema
    if key.convert is None and item.convert is None:
        return Shape(schema, make)
    to_key, to_item = key.convert or same, item.convert or same

    def pair(entry: tuple[str, Any]) -> tuple[Any, Any]:
        return to_key(entry[0]), to_item(entry[1])

    return Shape(schema, lambda v: make(dict(convert_each((e[0], pair, e) for e in v.items()))))


def record(
    fields: Mapping[str, Shape],
    required: list[str],
    factories: Mapping[str, Callable[[], Any]],
    make: Callable[..., Any] | None = None,
) -> Shape:
    """An object with these keys and no others. `factories` give defaults that `make` lacks."""
    schema: dict[str, Any] = {"type": "object"}
    schema["properties"] = {name: field.schema for name, field in fields.items()}
    if required:
        schema["required"] = required
    schema["additionalProperties"] = False
    converts = [(name, field.convert) for name, field in fields.items() if field.convert]

    def convert(value: dict[str, Any]) -> Any:
        values = value.copy()
        faults, cause = [], None
        for name, convert_field in converts:  # not `convert_each`: every call comes this way
            if name in value:
                try:
                    values[name] = convert_field(value[name])
                except Exception as error:
                    cause = cause or (error.__cause__ if isinstance(error, Unfit) else error)
                    faults += [Fault((name, *path), text) for path, text in faults_of(error)]
        if faults:
            raise Unfit(faults) from cause
        for name in factories:
            if name not in values:
                values[name] = factories[name]()
        return values if make is None else make(**values)

    return Shape(schema, convert)


def union(members: Sequence[Shape], definitions: dict[str, Any]) -> Shape:
    """The first member that admits a value, and can convert it, takes it."""
    schemas: list[dict[str, Any]] = []
    for member in members:
        if member.schema not in schemas:
            schemas.append(member.schema)
    schema = {"anyOf": schemas} if len(schemas) > 1 else schemas[0]
    if {"type": "integer"} in schemas and {"type": "number"} in schemas:
        members = [Shape(m.schema) if m.convert in (int, float) else m for m in members]
    if all(member.convert is None for member in members):
        return Shape(schema)
    others = [member for member in members if member.schema != {"type": "null"}]
    if len(others) == 1:
        only = others[0].convert or same
        return Shape(schema, lambda value: None if value is None else only(value))

    @cache  # the definitions are whole only once every parameter is described
    def choices() -> list[tuple[Schema, Convert]]:
        return [(Schema(m.schema | {"$defs": definitions}), m.convert or same) for m in members]

    def convert(value: Any) -> Any:
        errors = []
        for member, convert_member in choices():
            if member.accepts(value):
                try:
                    return convert_member(value)
                except Exception as error:
                    if definitions and isinstance(error, Unfit):
                        raise  # in a recursive type, trying each member again is exponential
                    errors.append(error)
        raise errors[0]

    return Shape(schema, convert)
