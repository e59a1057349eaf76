"""Cross-field rules. A schema states each in a description, and code checks it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from random import Random
from typing import Self

from stepwire_service.envs.structured.builtin.specs import Spec, Style
from stepwire_service.envs.structured.faults import Path
from stepwire_service.envs.structured.values import ABSENT, Json

Fields = dict[str, Json]


@dataclass(frozen=True)
class Rule(ABC):
    """Constrains the `target` field of an object by its `basis` field."""

    target: str
    basis: str

    def styled(self, style: Style) -> Self:
        return replace(self, target=style.key(self.target), basis=style.key(self.basis))

    def involves(self, fields: Fields) -> list[Path]:
        return [(self.target,), (self.basis,)]

    @abstractmethod
    def statement(self) -> str: ...

    @abstractmethod
    def holds(self, fields: Fields) -> bool:
        """Asked only of fields that fit the schema."""

    @abstractmethod
    def establish(self, fields: Fields, specs: Mapping[str, Spec], rng: Random) -> None:
        """Changes freshly drawn fields so that the rule holds."""

    @abstractmethod
    def violation(self, fields: Fields, rng: Random) -> Json:
        """A value for the target, or ABSENT, that may break the rule and nothing else."""


class Exceeds(Rule):
    """One number is greater than another of the same range."""

    def statement(self) -> str:
        return f"`{self.target}` must be greater than `{self.basis}`"

    def holds(self, fields: Fields) -> bool:
        return bool(fields[self.target] > fields[self.basis])

    def establish(self, fields: Fields, specs: Mapping[str, Spec], rng: Random) -> None:
        while fields[self.target] == fields[self.basis]:
            fields[self.target] = specs[self.target].draw(rng)
        fields[self.basis], fields[self.target] = sorted((fields[self.basis], fields[self.target]))

    def violation(self, fields: Fields, rng: Random) -> Json:
        return fields[self.basis]


@dataclass(frozen=True)
class Follows(Rule):
    """One date, or date and time, is later than another."""

    most_days: int = 30

    def statement(self) -> str:
        return f"`{self.target}` must be later than `{self.basis}`"

    def holds(self, fields: Fields) -> bool:
        return _instant(fields[self.target]) > _instant(fields[self.basis])

    def establish(self, fields: Fields, specs: Mapping[str, Spec], rng: Random) -> None:
        fields[self.target] = _shifted(fields[self.basis], self._gap(rng))

    def violation(self, fields: Fields, rng: Random) -> Json:
        return _shifted(fields[self.basis], -self._gap(rng))

    def _gap(self, rng: Random) -> timedelta:
        days = rng.randint(min(1, self.most_days), self.most_days)
        return timedelta(days=days, minutes=5 * rng.randint(1, 48))


@dataclass(frozen=True)
class Totals(Rule):
    """The target is the sum of one field over the basis list. The facts leave it to the model."""

    part: str

    def styled(self, style: Style) -> Self:
        return replace(super().styled(style), part=style.key(self.part))

    def involves(self, fields: Fields) -> list[Path]:
        parts = range(len(fields[self.basis]))
        return [(self.target,), *((self.basis, index, self.part) for index in parts)]

    def statement(self) -> str:
        return f"`{self.target}` must be the sum of `{self.part}` over `{self.basis}`"

    def holds(self, fields: Fields) -> bool:
        return bool(abs(fields[self.target] - self._sum(fields)) < 1e-6)

    def establish(self, fields: Fields, specs: Mapping[str, Spec], rng: Random) -> None:
        total = round(self._sum(fields), 2)
        fields[self.target] = int(total) if isinstance(fields[self.target], int) else total

    def violation(self, fields: Fields, rng: Random) -> Json:
        return round(fields[self.target] + rng.randint(1, 9), 2)

    def _sum(self, fields: Fields) -> float:
        # Floats, so that the largest numbers that a reply can hold give infinity and no error.
        return sum(float(item[self.part]) for item in fields[self.basis])


@dataclass(frozen=True)
class NeededWhen(Rule):
    """The optional target must be there when the basis has one value."""

    trigger: str

    def statement(self) -> str:
        return f"`{self.target}` is required when `{self.basis}` is `{self.trigger}`"

    def holds(self, fields: Fields) -> bool:
        return fields[self.basis] != self.trigger or self.target in fields

    def establish(self, fields: Fields, specs: Mapping[str, Spec], rng: Random) -> None:
        if rng.random() < 0.5:
            fields[self.basis] = self.trigger
        if fields[self.basis] == self.trigger:
            fields[self.target] = specs[self.target].draw(rng)
        else:
            fields.pop(self.target, None)

    def violation(self, fields: Fields, rng: Random) -> Json:
        return ABSENT


def _shifted(text: str, gap: timedelta) -> str:
    moment = datetime.fromisoformat(text) + gap
    return moment.isoformat().replace("+00:00", "Z")[: len(text)]


def _instant(text: str) -> datetime:
    # RFC 3339 has a year 0 and a leap second, which datetime lacks. Year 4 is a leap year too.
    year = "0004" if text.startswith("0000") else text[:4]
    return datetime.fromisoformat(f"{year}{text[4:17]}{min(text[17:19], '59')}{text[19:]}".upper())
