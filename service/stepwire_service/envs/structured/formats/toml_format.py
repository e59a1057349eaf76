"""TOML 1.1. It has no null, so a required key that may be null is null when left out."""

import rtoml

from stepwire_service.envs.structured.formats.base import Format
from stepwire_service.envs.structured.schemas.base import Schema
from stepwire_service.envs.structured.schemas.shape import Shape
from stepwire_service.envs.structured.values import Json, plain


class TomlFormat(Format):
    name = "toml"
    has_null = False

    def write(self, value: Json, schema: Schema) -> str:
        if not isinstance(value, dict):
            raise ValueError("a TOML document is a table")
        return rtoml.dumps(_without_nulls(value)) or "# Nothing is set."

    def can_write(self, value: Json, schema: Schema) -> bool:
        return super().can_write(_without_needless_nulls(value, schema.shape), schema)

    def conventions(self, schema: Schema) -> str:
        return "TOML has no null: leave a key out to make it null, even a required one."

    def _parse(self, text: str, schema: Schema) -> Json:
        value = plain(rtoml.loads(text))
        _restore_nulls(value, schema.shape)
        return value


def _restore_nulls(value: Json, shape: Shape) -> None:
    option = shape.option_for(value)
    if type(value) is dict:
        for key, child in value.items():
            if type(child) is dict or type(child) is list:
                _restore_nulls(child, option.field(key))
        for key in option.nullable_required:
            value.setdefault(key, None)
    else:
        for index, child in enumerate(value):
            if type(child) is dict or type(child) is list:
                _restore_nulls(child, option.item(index))


def _without_nulls(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _without_nulls(child) for key, child in value.items() if child is not None}
    if value is None:
        raise ValueError("a TOML array cannot hold null")
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _without_needless_nulls(value: Json, shape: Shape) -> Json:
    """Drops each null that says no more than leaving its key out would."""
    if isinstance(value, list):
        return [_without_needless_nulls(x, shape.child(value, i)) for i, x in enumerate(value)]
    if not isinstance(value, dict):
        return value
    option = shape.option_for(value)
    return {
        key: _without_needless_nulls(child, option.field(key))
        for key, child in value.items()
        if child is not None or key in option.required or option.default_of(key) is not None
    }
