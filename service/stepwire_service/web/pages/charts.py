"""The geometry of plots. templates/charts.html draws them, as SVG."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

Point: TypeAlias = tuple[float, float]

_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 14, 10, 24
_WIDEST_COLUMN = 22
_LARGEST = 1e100  # Any finite reward is allowed, and an axis's arithmetic must not overflow.


@dataclass(frozen=True, slots=True)
class Axis:
    """Maps values onto pixels. It begins and ends on a round number."""

    low: float
    high: float
    step: float
    start: float
    end: float

    @classmethod
    def over(
        cls, values: Iterable[float], start: float, end: float, ticks: int, least_step: float = 0
    ) -> Self:
        values = [_within_reach(value) for value in values] or [0]
        low, high = min(values), max(values)
        if high - low <= 1e-9 * max(1, abs(high)):
            low, high = (low - abs(low) / 10, high + abs(high) / 10) if abs(low) > 1e-9 else (0, 1)
        rough = max((high - low) / ticks, least_step)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.999)
        low, high = math.floor(low / step + 1e-6) * step, math.ceil(high / step - 1e-6) * step
        return cls(low, max(high, low + step), step, start, end)

    def at(self, value: float) -> float:
        share = (_within_reach(value) - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[float]:
        first, last = round(self.low / self.step), round(self.high / self.step)
        return [count * self.step for count in range(first, last + 1)]


class Line(NamedTuple):
    name: str
    points: Sequence[Point]


class Column(NamedTuple):
    """One step's value in one series. `base` is where it starts, above the series before it."""

    series: int
    step: int
    base: float
    value: float


@dataclass(frozen=True, slots=True)
class Plot:
    """Lines or columns on two axes. `names` are those of the series, for the legend."""

    title: str
    note: str
    width: int
    height: int
    x: Axis
    y: Axis
    names: Sequence[str]
    lines: Sequence[Line] = ()
    columns: Sequence[Column] = ()

    @property
    def column_width(self) -> float:
        return round(min(_WIDEST_COLUMN, max(1, 0.7 * (self.x.at(1) - self.x.at(0)))), 1)


def line_plot(
    title: str,
    note: str,
    series: Mapping[str, Sequence[Point]],
    *,
    width: int = 360,
    height: int = 150,
    including: Sequence[Point] = (),
) -> Plot:
    """A line for each series. The axes also reach the points in `including`."""
    points = [*including, *(point for line in series.values() for point in line)]
    x = Axis.over((x for x, _ in points), _LEFT, width - _RIGHT, ticks=8)
    y = Axis.over((y for _, y in points), height - _BOTTOM, _TOP, ticks=4)
    lines = [Line(name, line) for name, line in series.items()]
    return Plot(title, note, width, height, x, y, list(series), lines)


def step_plot(title: str, note: str, series: Mapping[str, Mapping[int, float]], steps: int) -> Plot:
    """A column for each step, with the series stacked."""
    width, height = 360, 150
    columns, tops = [], dict[int, float]()
    for number, values in enumerate(series.values()):
        for step, value in values.items():
            if value:
                columns.append(Column(number, step, tops.get(step, 0.0), value))
                tops[step] = tops.get(step, 0.0) + value
    x = Axis.over([0, steps + 0.5], _LEFT, width - _RIGHT, ticks=8, least_step=1)
    y = Axis.over([0, *tops.values()], height - _BOTTOM, _TOP, ticks=4)
    return Plot(title, note, width, height, x, y, list(series), columns=columns)


def bar_axis(values: Iterable[float | None]) -> Axis:
    """An axis in percent of a table's cell, for the bars of one column."""
    return Axis.over([0, *(value for value in values if value is not None)], 1, 99, ticks=10)


def _within_reach(value: float) -> float:
    return max(-_LARGEST, min(_LARGEST, value))
