"""JSON, with no duplicate keys and no NaN."""

import jiter

from stepwire_service.envs.structured.formats.base import Format
from stepwire_service.envs.structured.schemas.base import Schema
from stepwire_service.envs.structured.values import Json, plain, pretty


class JsonFormat(Format):
    name = "json"

    def write(self, value: Json, schema: Schema) -> str:
        return pretty(value)

    def conventions(self, schema: Schema) -> str:
        return "Write standard JSON: no comments, trailing commas or repeated keys."

    def _parse(self, text: str, schema: Schema) -> Json:
        return plain(jiter.from_json(text.encode(), allow_inf_nan=False, catch_duplicate_keys=True))
