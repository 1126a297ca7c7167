"""Leaves pydantic's own types to pydantic, which is imported only if a tool uses one."""

import copy
import json
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Annotated, Any

from agentkit.tools._explain import MAX_FAULTS, Fault, Unfit
from agentkit.tools._fields import NO_DEFAULT, Field
from agentkit.tools._shape import Shape

_BY_NAME = ("properties", "patternProperties", "$defs")
_DATA = ("default", "const", "enum", "examples")


def owns(thing: Any) -> bool:
    """Whether a class or an `Annotated` marker has validation that only pydantic can run."""
    hooks = ("__get_pydantic_core_schema__", "__pydantic_validator__")
    return "pydantic" in sys.modules and any(hasattr(thing, hook) for hook in hooks)


def must_validate(markers: Iterable[Any]) -> bool:
    """Whether any of the markers is such a one."""
    return any(map(owns, markers))


def read_default(hint: Any, field: Field) -> tuple[Any, Field, Callable[[], Any] | None]:
    """The hint, field and default's factory, once any `pydantic.Field(...)` is taken apart."""
    module = sys.modules.get("pydantic.fields")
    if module is None:
        return hint, field, None
    if isinstance(field.default, module.FieldInfo):
        hint = Annotated[hint, field.default]
        field = Field(field.name, field.hint, required=True)
    for info in getattr(hint, "__metadata__", ()):
        if field.required and isinstance(info, module.FieldInfo) and not info.is_required():
            shown = NO_DEFAULT if info.default_factory else info.default
            factory = info.default_factory or partial(copy.deepcopy, info.default)
            return hint, Field(field.name, field.hint, False, shown), factory
    return hint, field, None


def reserve(name: str, definitions: dict[str, Any]) -> str:
    """Take `name` among the definitions, or a free name like it."""
    free, count = name, 1
    while free in definitions:
        count += 1
        free = f"{name}{count}"
    definitions[free] = {}
    return free


def shape(hint: Any, definitions: dict[str, Any]) -> Shape:
    """The shape that pydantic gives `hint`. Its definitions move to the tool's."""
    import pydantic

    adapter = pydantic.TypeAdapter(hint)
    schema = adapter.json_schema()
    own = schema.pop("$defs", {})
    names = {name: reserve(name, definitions) for name in own}
    references = {f"#/$defs/{old}": f"#/$defs/{new}" for old, new in names.items()}
    definitions.update({names[name]: _tidy(part, references) for name, part in own.items()})

    def convert(value: Any) -> Any:
        try:
            # As JSON, since a strict model takes a date from a string only that way.
            return adapter.validate_json(json.dumps(value))
        except pydantic.ValidationError as error:
            found = error.errors(include_url=False, include_input=False)[:MAX_FAULTS]
            raise Unfit([Fault(fault["loc"], fault["msg"]) for fault in found]) from error

    return Shape(_tidy(schema, references), convert)


def _tidy(schema: Any, references: dict[str, str]) -> Any:
    """Without titles, closed to unknown fields, and with references renamed."""
    if isinstance(schema, list):
        return [_tidy(part, references) for part in schema]
    if not isinstance(schema, dict):
        return schema
    tidied: dict[str, Any] = {}
    for keyword, value in schema.items():
        if keyword in _BY_NAME:
            tidied[keyword] = {name: _tidy(part, references) for name, part in value.items()}
        elif keyword == "$ref":
            tidied[keyword] = references.get(value, value)
        elif keyword not in ("title", "discriminator"):
            tidied[keyword] = value if keyword in _DATA else _tidy(value, references)
    if "properties" in tidied:
        tidied.setdefault("additionalProperties", False)
    return tidied
