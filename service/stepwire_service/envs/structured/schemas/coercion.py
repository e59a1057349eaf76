"""Pydantic's lax reading of a value, for schemas that have no model behind them."""

from datetime import date
from functools import cache
from typing import Any
from uuid import UUID

from pydantic import AwareDatetime, FiniteFloat, TypeAdapter, ValidationError
from pydantic_core import to_json

from stepwire_service.envs.structured.schemas.shape import Shape
from stepwire_service.envs.structured.values import Json


def coerce(value: Json, shape: Shape) -> Json:
    """Drops unknown keys, and converts each scalar that Pydantic would convert."""
    option = shape.option_for(value)
    if isinstance(value, list):
        return [coerce(item, option.item(index)) for index, item in enumerate(value)]
    if isinstance(value, dict):
        is_map = not option.properties or option.keywords.get("additionalProperties")
        return {
            key: coerce(child, option.field(key))
            for key, child in value.items()
            if is_map or key in option.properties
        }
    wanted = option.keywords.get("format") or next(
        (name for name in ("number", "integer", "boolean") if name in option.types), ""
    )
    adapter = _adapters().get(wanted)
    if (
        adapter is None
        or value is None
        or (option.allows(value) and "format" not in option.keywords)
    ):
        return value
    try:
        return adapter.dump_python(adapter.validate_json(to_json(value)), mode="json")
    except ValidationError:
        return value


@cache
def _adapters() -> dict[str, TypeAdapter[Any]]:
    types = {
        "number": FiniteFloat,
        "integer": int,
        "boolean": bool,
        "date": date,
        "date-time": AwareDatetime,
        "uuid": UUID,
    }
    return {name: TypeAdapter(annotation) for name, annotation in types.items()}
