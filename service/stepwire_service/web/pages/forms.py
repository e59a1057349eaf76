"""HTML forms: reading one, and making a tool's JSON Schema into one and back."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple
from urllib.parse import parse_qsl

from fastapi import Depends, HTTPException, Request
from starlette.requests import ClientDisconnect

from stepwire import Tool, ToolCall

_MOST_FIELDS = 200
_PREFIX = "argument."


async def _read_form(request: Request) -> Mapping[str, str]:
    try:
        body = (await request.body()).decode(errors="replace")
        pairs = parse_qsl(body, keep_blank_values=True, max_num_fields=_MOST_FIELDS)
    except ClientDisconnect:
        raise HTTPException(400, "The form was cut short.") from None
    except ValueError:
        raise HTTPException(400, f"The form has over {_MOST_FIELDS} fields.") from None
    # A browser sends each line break as CRLF, whatever was typed.
    return {name: value.replace("\r\n", "\n") for name, value in pairs}


Form = Annotated[Mapping[str, str], Depends(_read_form)]


class Field(NamedTuple):
    """One property of a schema. `default` is JSON, or empty if there is none worth showing."""

    name: str
    description: str
    kind: str
    choices: list[str]
    required: bool
    default: str

    @property
    def form_name(self) -> str:
        return _PREFIX + self.name


def fields(schema: Mapping[str, Any]) -> list[Field]:
    found = []
    for name, spec in schema.get("properties", {}).items():
        spec = _plain(spec, schema)
        kind, default = spec.get("type"), spec.get("default")
        choices = spec.get("enum", [True, False] if kind == "boolean" else [])
        found.append(
            Field(
                name,
                spec.get("description", ""),
                kind if isinstance(kind, str) else "JSON",
                [_as_typed(choice) for choice in choices if choice is not None],
                name in schema.get("required", ()),
                "" if default is None else json.dumps(default, ensure_ascii=False),
            )
        )
    return found


def tool_call(tool: Tool, form: Mapping[str, str]) -> ToolCall:
    """What does not fit its field is sent as typed, and the environment says what is wrong."""
    arguments = {}
    for field in fields(tool.parameters):
        typed = form.get(field.form_name, "")
        if typed or field.required:
            arguments[field.name] = typed if field.kind == "string" else _parsed(typed)
    return ToolCall(tool.name, arguments)


def _plain(spec: Any, root: Mapping[str, Any]) -> Mapping[str, Any]:
    """A property's schema, through an "X or null" and a reference to a definition."""
    if not isinstance(spec, dict):
        return {}
    options = [option for option in spec.get("anyOf", ()) if option != {"type": "null"}]
    if len(options) == 1 and isinstance(options[0], dict):
        spec = options[0] | spec
    defined = root.get("$defs", {}).get(spec.get("$ref", "").removeprefix("#/$defs/"))
    return {**defined, **spec} if isinstance(defined, dict) else spec


def _as_typed(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _parsed(typed: str) -> Any:
    try:
        return json.loads(typed)
    except (ValueError, RecursionError):
        return typed
