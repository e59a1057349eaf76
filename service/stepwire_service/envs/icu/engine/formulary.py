"""The formulary and the coverage table, read from their data files, and the arithmetic of doses."""

import math
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any


class OrderError(ValueError):
    """An order that cannot be carried out. The message is written for whoever placed it."""


# Each spelling of a quantity, with its dimension and its size.
_QUANTITIES = {
    "g": ("mass", 1000.0),
    "mg": ("mass", 1.0),
    **dict.fromkeys(("mcg", "ug", "\N{MICRO SIGN}g", "\N{GREEK SMALL LETTER MU}g"), ("mass", 1e-3)),
    **dict.fromkeys(("units", "unit", "u", "iu"), ("units", 1.0)),
    **dict.fromkeys(("mmol", "meq"), ("moles", 1.0)),
    "ml": ("volume", 1.0),
}
_MINUTES = {"min": 1, "minute": 1, "h": 60, "hr": 60, "hour": 60}


@dataclass(frozen=True, slots=True)
class Unit:
    """A dosing unit such as mg, units/kg or mcg/kg/min."""

    text: str
    dimension: str
    size: float
    per_kg: bool
    per_minutes: int  # Zero for a single dose.

    def absolute(self, dose: float, weight_kg: float) -> float:
        """The dose in the dimension's base unit, a minute if it is a rate."""
        return dose * self.size * (weight_kg if self.per_kg else 1) / (self.per_minutes or 1)

    def for_whole_body(self) -> "Unit":
        """mg for mg/kg, which a dose with no unit may mean instead. Rates stay as they are."""
        return self if self.per_minutes else parse_unit(self.text.replace("/kg", ""))


@lru_cache(maxsize=64)
def parse_unit(text: str) -> Unit:
    parts = text.lower().replace(" ", "").split("/")
    quantity, divisors = parts[0], parts[1:]
    per_kg = divisors[:1] == ["kg"]
    period = divisors[per_kg:]
    if quantity not in _QUANTITIES or len(period) > 1 or (period and period[0] not in _MINUTES):
        raise OrderError(f"Unknown unit {text[:40]!r}. Examples: mg, g, units/kg/h, mcg/kg/min.")
    return Unit(
        "/".join(parts), *_QUANTITIES[quantity], per_kg, _MINUTES[period[0]] if period else 0
    )


@dataclass(frozen=True, slots=True)
class Form:
    """One way to give a drug: as doses, or as an infusion."""

    dose: float
    max: float
    unit: Unit
    every_hours: float = 0
    minutes: int = 5

    @property
    def is_infusion(self) -> bool:
        return self.unit.per_minutes > 0

    def __str__(self) -> str:
        schedule = f" every {self.every_hours:g} h" if self.every_hours else ""
        return f"{self.dose:g} {self.unit.text}{schedule} (at most {self.max:g} {self.unit.text})"


@dataclass(frozen=True, slots=True)
class Drug:
    """Anything that runs through a line. `data/formulary.toml` explains the fields."""

    name: str
    kind: str
    source: str
    aliases: tuple[str, ...]
    allergy_class: str | None
    forms: tuple[Form, ...]
    elimination: float  # A fraction a minute with normal kidneys; zero if it acts as it is given.
    renal_fraction: float
    renal_limits: tuple[tuple[float, float], ...]
    titration: str | None
    avoid: Mapping[str, float]
    effects: tuple[tuple[str, float], ...]
    breadth: float
    toxic_above: float

    @property
    def is_antimicrobial(self) -> bool:
        return self.breadth > 0

    def daily_limit(self, creatinine_clearance: float) -> float:
        """The most to give in a day, in the first form's unit."""
        limits = (most for below, most in self.renal_limits if creatinine_clearance < below)
        return min(limits, default=math.inf)


@dataclass(frozen=True, slots=True)
class Organism:
    name: str
    stain: str
    source: str
    susceptible: Mapping[str, float]


def read_table(name: str) -> dict[str, Any]:
    return tomllib.loads((Path(__file__).parent / "data" / f"{name}.toml").read_text("utf-8"))


def _drug(name: str, entry: dict[str, Any]) -> Drug:
    return Drug(
        name=name,
        kind=entry.get("kind", "drug"),
        source=entry["source"],
        aliases=tuple(entry.get("aliases", ())),
        allergy_class=entry.get("class"),
        forms=tuple(Form(**form | {"unit": parse_unit(form["unit"])}) for form in entry["forms"]),
        elimination=math.log(2) / (60 * entry.get("half_life", math.inf)),
        renal_fraction=float(entry.get("renal_fraction", 0)),
        renal_limits=tuple((below, most) for below, most in entry.get("renal_limits", ())),
        titration=entry.get("titration"),
        avoid=entry.get("avoid", {}),
        effects=tuple((effect, float(size)) for effect, size in entry.get("effects", {}).items()),
        breadth=float(entry.get("breadth", 0)),
        toxic_above=float(entry.get("toxic_above", 3)),
    )


FORMULARY = {name: _drug(name, entry) for name, entry in read_table("formulary").items()}
ORGANISMS = {name: Organism(**entry) for name, entry in read_table("coverage").items()}
DRUGS, FLUIDS, BLOOD_PRODUCTS = (
    tuple(name for name, drug in FORMULARY.items() if drug.kind == kind)
    for kind in ("drug", "fluid", "blood")
)

_ALIASES = {alias: name for name, drug in FORMULARY.items() for alias in drug.aliases}
_SEPARATORS = str.maketrans(" -/", "___")


def resolve(name: str, options: Collection[str], what: str) -> str:
    """The option that `name` spells, in any case and with any separators, or is an alias of."""
    if name in options:
        return name
    spelled = name[:60].strip().lower().translate(_SEPARATORS)
    for candidate in (spelled, _ALIASES.get(spelled, "")):
        if candidate in options:
            return candidate
    close = get_close_matches(spelled, list(options), n=1, cutoff=0.75)
    hint = f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(options) or 'none'}."
    raise OrderError(f"No {what} {name[:60]!r}. {hint}")
