"""Actions made from tool schemas alone: plausible ones at random, and awkward ones in turn."""

import math
import random
import re
import string
from collections.abc import Iterator, Mapping
from typing import Any

from stepwire import Action, ToolCall
from stepwire_service.runtime.spec import EnvSpec

_DEEPEST = 6
_READ_CHARACTERS = 4000
_AWKWARD: dict[str, list[Any]] = {
    "string": ["", " ", "-1", "nan", "'\"\\%s{0}([", "é漢🙂\u202e", "a\0b\n", "x" * 20_000],
    "integer": [0, -1, 10**18, -(10**18), 10**400],
    "number": [0, -1, 0.5, 1e-320, 1e308, -1e308],
    "boolean": [True, False],
    "null": [None],
    "array": [[]],
    "object": [{}],
}
_AWKWARD_TEXTS = ["{", "null", "[" * 5000, "```", '{"name": 1}', "9" * 5000]
_WRONG_TYPES: list[Any] = [None, "x", 1.5, [[]], {"x": None}]
_MALFORMED = ["", "{", "[]", "null", '{"no_such_argument": 1}']


class RandomPlay:
    """Fills in schemas with the words and numbers that the environment has shown."""

    def __init__(self, spec: EnvSpec, rng: random.Random) -> None:
        self._spec, self._rng = spec, rng
        self._words, self._numbers = ["a"], [0, 10]
        self._root: Mapping[str, Any] = {}

    def action(self, *shown: str) -> Action:
        self.read(*shown)
        tool = self._rng.choice([*self._spec.tools.values(), *[None] * self._spec.takes_text])
        if tool is None:
            return self._phrase({})
        self._root = {**tool.parameters, "type": "object"}
        return ToolCall(tool.name, self._value(self._root))

    def awkward_actions(self) -> Iterator[Action]:
        """For each tool, malformed calls, and calls in which just one argument is unusual."""
        yield ToolCall("no_such_tool")
        yield from (*_AWKWARD["string"], *_AWKWARD_TEXTS)
        for tool in self._spec.tools.values():
            self._root = {**tool.parameters, "type": "object"}
            yield from (ToolCall(tool.name, text) for text in _MALFORMED)
            for arguments in self._awkward(self._root):
                yield ToolCall(tool.name, arguments)
            for name in tool.parameters.get("properties", ()):
                for wrong in _WRONG_TYPES:
                    yield ToolCall(tool.name, self._value(self._root) | {name: wrong})

    def read(self, *shown: str) -> None:
        text = " ".join(part[:_READ_CHARACTERS] for part in shown)
        self._words = re.findall(r"\w+", text) or ["a"]
        self._numbers = [0, 10, *map(int, re.findall(r"\b[0-9]{1,4}\b", text))]

    def _options(self, schema: Any, depth: int = 0) -> list[dict[str, Any]]:
        """A schema's alternatives, each with one type or with an `enum`."""
        if not isinstance(schema, Mapping) or depth > _DEEPEST:
            return [{"type": "string"}]
        if "$ref" in schema:
            target: Any = self._root
            for part in schema["$ref"].split("/")[1:]:
                target = target.get(part, {})
            return self._options(target, depth + 1)
        if branches := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
            return [option for branch in branches for option in self._options(branch, depth + 1)]
        if "const" in schema:
            return [{"enum": [schema["const"]]}]
        kinds = schema.get("type", "string")
        return [{**schema, "type": kind} for kind in (kinds if type(kinds) is list else [kinds])]

    def _value(self, schema: Any, depth: int = 0) -> Any:
        rng = self._rng
        option = rng.choice(self._options(schema))
        if option.get("enum"):
            return rng.choice(option["enum"])
        match option.get("type") if depth <= _DEEPEST else "null":
            case "object":
                return {
                    name: self._value(inner, depth + 1)
                    for name, inner in option.get("properties", {}).items()
                    if name in option.get("required", ()) or rng.random() < 0.5
                }
            case "array":
                least = option.get("minItems", 0)
                count = rng.randint(least, max(least, min(option.get("maxItems", 3), least + 3)))
                items = option.get("prefixItems") or [option.get("items")] * count
                return [self._value(item, depth + 1) for item in items]
            case "integer" | "number":
                return self._number(option)
            case "boolean":
                return rng.random() < 0.5
            case "string":
                return self._phrase(option)
        return None

    def _number(self, schema: Mapping[str, Any]) -> float:
        low, high = _range_of(schema)
        if low is None or high is None or high - low > 1e9:
            near = sorted(self._rng.choice(self._numbers) for _ in range(2))
            low = near[0] if low is None else max(low, near[0])
            high = max(low, near[1]) if high is None else high
            low, high = min(low, high), min(high, low + 1e4)
        if schema["type"] == "number":
            return self._rng.uniform(low, high)
        return self._rng.randint(math.ceil(low), max(math.ceil(low), math.floor(high)))

    def _phrase(self, schema: Mapping[str, Any]) -> str:
        rng, least = self._rng, schema.get("minLength", 0)
        text = " ".join(rng.choices(self._words, k=rng.choice((1, 1, 2, 4))))
        if alphabet := _alphabet(schema.get("pattern")):
            text = "".join(rng.choices(alphabet, k=max(least, len(text))))
        return text.ljust(least, "a")[: schema.get("maxLength")]

    def _awkward(self, schema: Any, depth: int = 0) -> Iterator[Any]:
        for option in self._options(schema) if depth <= _DEEPEST // 2 else ():
            if "enum" in option:
                yield from option["enum"][:8]
                continue
            yield from _AWKWARD.get(option["type"], ())
            yield from (end for end in _range_of(option) if end is not None)
            for name, inner in option.get("properties", {}).items():
                for value in self._awkward(inner, depth + 1):
                    yield self._value(option) | {name: value}
            if option["type"] == "array":
                count = max(1, option.get("minItems", 0))
                item = (option.get("prefixItems") or [option.get("items")])[0]
                yield from ([value] * count for value in self._awkward(item, depth + 1))
                yield [self._value(item)] * min(option.get("maxItems", 200), 200)


def _range_of(schema: Mapping[str, Any]) -> tuple[Any, Any]:
    inside = 1 if schema["type"] == "integer" else 1e-9
    low, high = schema.get("exclusiveMinimum"), schema.get("exclusiveMaximum")
    return (
        schema.get("minimum", None if low is None else low + inside),
        schema.get("maximum", None if high is None else high - inside),
    )


def _alphabet(pattern: str | None) -> list[str]:
    """The characters that match a pattern alone. That solves the common `^[...]*$`."""
    try:
        return [c for c in string.printable[:95] if re.search(pattern, c)] if pattern else []
    except re.error:
        return []
