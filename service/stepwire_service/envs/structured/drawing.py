"""Draws one case from a seed. Training and evaluation share this, and it changes nothing shared."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from random import Random
from typing import get_args

from stepwire_service.envs.structured import prompts
from stepwire_service.envs.structured.builtin.generator import invent
from stepwire_service.envs.structured.case import Case, is_empty
from stepwire_service.envs.structured.config import StructuredConfig
from stepwire_service.envs.structured.datasets.rows import Row
from stepwire_service.envs.structured.demand import Demand
from stepwire_service.envs.structured.editing.damage import Damage, assess, inflict, undamaged
from stepwire_service.envs.structured.envelope import Container, Envelope
from stepwire_service.envs.structured.faults import UnusableError
from stepwire_service.envs.structured.formats import FORMATS, Format
from stepwire_service.envs.structured.sampling import find_instance
from stepwire_service.envs.structured.schemas.base import Schema
from stepwire_service.envs.structured.schemas.json_schema import load_json_schema
from stepwire_service.envs.structured.values import ABSENT, Json, overlaid

_BUILT_IN_TRIES = 200
_INSTANCE_TRIES = 4


@dataclass(frozen=True, slots=True)
class Draw:
    """The choices that a seed makes before it meets a schema."""

    config: StructuredConfig
    rng: Random
    notations: Sequence[Format]
    """In order of preference: the first in which the task can be won is used."""
    container: Container
    coin: bool
    error_count: int

    @classmethod
    def make(cls, config: StructuredConfig, rng: Random) -> "Draw":
        notations = [FORMATS[name] for name in config.formats or FORMATS]
        rng.shuffle(notations)
        container = rng.choice(config.containers or get_args(Container))
        coin, is_broken = rng.random() < 0.5, rng.random() < config.error_probability
        count = rng.randint(1, config.max_errors) if is_broken else 0
        return cls(config, rng, notations, container, coin, count)

    def built_in(self) -> Case:
        notation, config = self.notations[0], self.config
        for _ in range(_BUILT_IN_TRIES):
            record = invent(self.rng, config.difficulty, config.strict)
            schema, value = record.schema, record.value
            origin = {"source": "built_in", "domain": record.domain}
            if not self._edits(by_default=False):
                prompt = prompts.from_facts(schema, notation, record.facts(self.rng))
                demand = Demand(value, "the facts", exact=True)
                return self._case(schema, notation, prompt, _given(value), origin, demand)
            if damage := self._damage(value, schema, notation):
                return self._editing(schema, notation, damage, origin)
        raise UnusableError(self._unbreakable())

    def inline(self) -> Case:
        schema = load_json_schema(json.dumps(self.config.inline_schema))
        origin = {"source": "inline"}
        if case := self._edit_if_drawn(schema, origin, None):
            return case
        notation = self._winnable(schema, self.notations)
        prompt = prompts.from_schema(schema, notation)
        return self._case(schema, notation, prompt, self._solver(schema, notation), origin)

    def row(self, row: Row) -> Case:
        schema = row.schema(self.config.strict)
        origin = {"source": "dataset", "row": row.id}
        if case := self._edit_if_drawn(schema, origin, row):
            return case
        # A row that asks for a format in its own words gets it, where the config allows.
        notations = sorted(self.notations, key=lambda notation: notation.name != row.format)
        if row.pinned is not None:
            pinned = overlaid(_witness(schema, FORMATS["json"]), row.pinned)
            notations = [x for x in notations if _survives(pinned, schema, x)]
        notation = self._winnable(schema, notations)
        if row.conversation:
            shown = schema if row.hides_schema else None
            prompt = prompts.from_conversation(row.conversation, shown, notation)
        else:
            prompt = prompts.from_schema(schema, notation, row.brief(notation.name), row.pinned)
        demand = None if row.pinned is None else Demand(row.pinned, "the required values")
        solve = self._solver(schema, notation, row.pinned)
        case = self._case(schema, notation, prompt, solve, origin, demand)
        return replace(case, refuses_empty=_can_hold_more(schema))

    def _edits(self, by_default: bool) -> bool:
        mode = self.config.mode
        return by_default if mode is None else mode == "editing" or (mode == "mixed" and self.coin)

    def _edit_if_drawn(
        self, schema: Schema, origin: Mapping[str, str], row: Row | None
    ) -> Case | None:
        if not self._edits(by_default=row is not None and row.is_editing):
            return None
        try:
            supplied = row and row.erroneous_data is not None and _assess_row(row, schema)
            if supplied:
                witness = supplied.data if supplied.repair is ABSENT else supplied.repair
                fitting = (x for x in self.notations if _survives(witness, schema, x))
                return self._editing(schema, self._first(fitting), supplied, origin)
            return self._edit_sample(schema, origin)
        except UnusableError:
            if self.config.mode == "mixed":
                return None
            raise

    def _edit_sample(self, schema: Schema, origin: Mapping[str, str]) -> Case:
        notation = self._winnable(schema, self.notations)
        if _witness(schema, notation) is ABSENT:
            raise UnusableError("no valid instance could be made, so there is nothing to break")
        for _ in range(_INSTANCE_TRIES):
            value = _sample(schema, notation, self.rng)
            if damage := self._damage(value, schema, notation):
                return self._editing(schema, notation, damage, origin)
        raise UnusableError(self._unbreakable())

    def _damage(self, value: Json, schema: Schema, notation: Format) -> Damage | None:
        if schema.check(value):
            return None
        if not self.error_count:
            return undamaged(value)
        return inflict(value, schema, notation, self.config.error_types, self.error_count, self.rng)

    def _unbreakable(self) -> str:
        return f"none of the error_types ({', '.join(self.config.error_types)}) can break its data"

    def _winnable(self, schema: Schema, notations: Sequence[Format]) -> Format:
        return self._first(x for x in notations if _is_winnable(schema, x))

    def _first(self, notations: Iterable[Format]) -> Format:
        for notation in notations:
            return notation
        names = " or ".join(sorted(notation.name for notation in self.notations))
        raise UnusableError(f"no valid answer can be written in {names}: allow json in formats")

    def _solver(self, schema: Schema, notation: Format, pinned: Json = None) -> Callable[[], Json]:
        seed = self.rng.getrandbits(64)
        if pinned is None:
            return lambda: _sample(schema, notation, Random(seed))
        fits = partial(_survives, schema=schema, notation=notation)
        return lambda: find_instance(schema, Random(seed), fits, pinned)

    def _editing(
        self, schema: Schema, notation: Format, damage: Damage, origin: Mapping[str, str]
    ) -> Case:
        prompt = prompts.for_editing(schema, notation, damage.data)
        case = self._case(schema, notation, prompt, _given(damage.repair), origin, damage.demand)
        is_full = damage.repair is ABSENT or not is_empty(damage.repair, schema)
        return replace(case, damage=damage, refuses_empty=is_full and schema.accepts_empty)

    def _case(
        self,
        schema: Schema,
        notation: Format,
        prompt: str,
        solve: Callable[[], Json],
        origin: Mapping[str, str],
        demand: Demand | None = None,
    ) -> Case:
        envelope = Envelope(notation.name, self.container, self.config.think)
        return Case(schema, notation, envelope, prompt, solve, origin, demand)


def _given(value: Json) -> Callable[[], Json]:
    return lambda: value


def _sample(schema: Schema, notation: Format, rng: Random) -> Json:
    value = find_instance(schema, rng, lambda x: _is_full_answer(x, schema, notation))
    return _witness(schema, notation) if value is ABSENT else value


def _is_full_answer(value: Json, schema: Schema, notation: Format) -> bool:
    return _survives(value, schema, notation) and not is_empty(
        notation.round_trip(value, schema), schema
    )


def _survives(value: Json, schema: Schema, notation: Format) -> bool:
    """Whether the format can carry the value, without changing it or making it invalid."""
    copied = notation.round_trip(value, schema)
    if copied is ABSENT or Demand(value, "the value").check(copied, schema):
        return False
    return not schema.check(copied) or bool(schema.check(value))


@lru_cache(maxsize=512)
def _witness(schema: Schema, notation: Format) -> Json:
    """A valid answer in the format, empty only if no other is found. The same for every seed."""
    value = find_instance(schema, Random(0), lambda x: _is_full_answer(x, schema, notation))
    if value is ABSENT:
        value = find_instance(schema, Random(1), lambda x: _survives(x, schema, notation))
    return value


def _is_winnable(schema: Schema, notation: Format) -> bool:
    """A format is ruled out when JSON has an answer and it has none, or by the root's type."""
    if notation.name == "json" or _witness(schema, notation) is not ABSENT:
        return True
    if notation.name == "toml" and "object" not in schema.shape.types:
        return False
    return _witness(schema, FORMATS["json"]) is ABSENT


def _can_hold_more(schema: Schema) -> bool:
    """Whether the schema takes an empty answer though it has room for values."""
    if not schema.accepts_empty:
        return False
    witness = _witness(schema, FORMATS["json"])
    return witness is ABSENT or not is_empty(witness, schema)


@lru_cache(maxsize=512)
def _assess_row(row: Row, schema: Schema) -> Damage | None:
    return assess(row.erroneous_data, schema)
