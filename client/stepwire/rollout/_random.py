"""A policy that needs no model: the floor that any model should beat."""

import math
import random
from collections.abc import Mapping
from typing import Any

from stepwire.rollout._chat import assistant_message
from stepwire.rollout._policy import Policy, Reply, Turn
from stepwire.values import Action, ToolCall

_MOST_DEPTH = 6
_SPAN = 100


class RandomPolicy(Policy):
    """Calls tools at random, with arguments drawn from their schemas and words from the task.

    Where text is taken, it may say such words. The same seed and case give the same episode.
    """

    name = "random"

    def __init__(self, seed: int = 0) -> None:
        self._seed = seed

    async def reply(self, turn: Turn) -> Reply:
        session, task = turn.session, turn.session.observation.text
        case = task if session.sealed else session.seed
        rng = random.Random(f"{self._seed}/{case}/{turn.member}/{session.steps}")
        words = task.split() or ["word"]
        action: Action
        if tool := rng.choice([*session.tools, *[None] * session.info.takes_text] or [None]):
            drawing = _Drawing(rng, words, tool.parameters.get("$defs", {}))
            action = ToolCall(tool.name, drawing.members(tool.parameters, 0))
        else:
            action = " ".join(rng.choices(words, k=rng.randint(1, 20)))
        return Reply(assistant_message(action))


class _Drawing:
    """Values that have a schema's types and bounds. Patterns and formats are left to luck."""

    def __init__(self, rng: random.Random, words: list[str], shared: Mapping[str, Any]) -> None:
        self._rng, self._words, self._shared = rng, words, shared

    def members(self, schema: Mapping[str, Any], depth: int) -> dict[str, Any]:
        return {
            name: self.value(member, depth + 1)
            for name, member in schema.get("properties", {}).items()
            if name in schema.get("required", ()) or self._rng.random() < 0.5
        }

    def value(self, schema: Any, depth: int) -> Any:
        rng = self._rng
        match schema:
            case _ if depth > _MOST_DEPTH:
                return None
            case {"$ref": str(reference)}:
                return self.value(self._shared.get(reference.rpartition("/")[2]), depth + 1)
            case {"const": only}:
                return only
            case {"enum": [_, *_] as values}:
                return rng.choice(values)
            case {"anyOf": [_, *_] as options} | {"oneOf": [_, *_] as options}:
                return self.value(rng.choice(options), depth)
            case {"type": [_, *_] as kinds}:
                return self.value({**schema, "type": rng.choice(kinds)}, depth)
            case {"type": "object"}:
                return self.members(schema, depth)
            case {"type": "array", "prefixItems": items}:
                return [self.value(item, depth + 1) for item in items]
            case {"type": "array"}:
                least = schema.get("minItems", 0)
                count = rng.randint(least, min(least + 3, schema.get("maxItems", math.inf)))
                return [self.value(schema.get("items"), depth + 1) for _ in range(count)]
            case {"type": "integer"}:
                low, high = _bounds(schema, 1)
                return rng.randint(math.ceil(low), max(math.ceil(low), math.floor(high)))
            case {"type": "number"}:
                return rng.uniform(*_bounds(schema, 0))
            case {"type": "boolean"}:
                return rng.random() < 0.5
            case {"type": "null"}:
                return None
            case {"type": "string"}:
                word = rng.choice(self._words).ljust(schema.get("minLength", 0), "x")
                return word[: schema.get("maxLength")]
        return rng.choice(self._words)


def _bounds(schema: Mapping[str, Any], gap: int) -> tuple[float, float]:
    low = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf) + gap)
    high = schema.get("maximum", schema.get("exclusiveMaximum", math.inf) - gap)
    if math.isinf(low):
        low = 0 if high > 0 else high - _SPAN
    return low, low + _SPAN if math.isinf(high) else high
