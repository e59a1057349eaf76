"""The published figures, and how near the model must come.

Every published figure here is unverified: the papers are named so that a reader can check them.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from stepwire_service.envs.icu.calibration import trials


@dataclass(frozen=True, slots=True)
class Target:
    figure: str  # The name that its trial gives it.
    quantity: str
    published: str
    source: str
    low: float
    high: float

    @property
    def tolerance(self) -> str:
        if self.high == math.inf:
            return f"{self.low:g} or more"
        return (
            f"{self.high:g} or less" if self.low == -math.inf else f"{self.low:g} to {self.high:g}"
        )


@dataclass(frozen=True, slots=True)
class Row:
    target: Target
    ours: float

    @property
    def holds(self) -> bool:
        return self.target.low <= self.ours <= self.target.high


_INF = math.inf
# fmt: off
TARGETS: dict[trials.Trial, tuple[Target, ...]] = {
    trials.sepsis_mortality: (
        Target("sepsis", "Death by day 30, sepsis (%)", "24.4", "Bauer 2020", 20, 28),
    ),
    trials.shock_mortality: (
        Target("shock", "Death by day 30, septic shock (%)", "34.7", "Bauer 2020", 30, 40),
    ),
    trials.antibiotic_delay: (
        Target("delay_odds", "Antibiotic delay, hours 0-6 (odds ratio an hour)",
               "1.04; 1.09", "Seymour 2017; Liu 2017", 1.04, 1.12),
    ),
    trials.antibiotic_delay_in_shock: (
        Target("shock_delay_points", "The same in shock (points an hour)",
               "1.8", "Liu 2017", 0.9, 2.6),
        Target("shock_delay_odds", "The same in shock (odds ratio an hour)",
               "1.119, a ceiling", "Kumar 2006", -_INF, 1.119),
    ),
    trials.antibiotic_choice: (
        Target("wrong_drug", "Wrong first antibiotic, changed at 48 h (odds ratio)",
               "1.60; 2.02", "Paul 2010; Hung 2022", 1.6, 3),
        Target("breadth", "Needless meropenem and vancomycin (odds ratio)",
               "about 1.2", "Rhee 2020", 1.05, 1.3),
    ),
    trials.source_control: (
        Target("source_control", "Source control at about 18 h, not 3 h (points)",
               "16.2, unadjusted", "Bloos 2014", 5, 16),
    ),
    trials.sepsis_bundle: (
        Target("bundle", "Reference meets the first-hour bundle in shock (%)",
               "the guideline", "Evans 2021", 100, 100),
    ),
    trials.sofa_bands: (
        Target("sofa_0_6", "Death at peak SOFA 0-6 (%)",
               "under 10, a ceiling", "Ferreira 2001", -_INF, 10),
        Target("sofa_7_9", "Death at peak SOFA 7-9 (%)",
               "15-20, a ceiling", "Ferreira 2001", -_INF, 20),
        Target("sofa_10_up", "Death at peak SOFA 10 and up (%)",
               "40-60 at 10-14, a ceiling", "Ferreira 2001", -_INF, 60),
        Target("sofa_rise", "Least rise from one band to the next (points)",
               "rising", "Ferreira 2001", 0, _INF),
    ),
    trials.sofa_slope: (
        Target("sofa_slope", "Death per SOFA point, sepsis (points)",
               "1.8-3.3", "Bauer 2020", 2, 6),
    ),
    trials.culture_yield: (
        Target("yield_before", "Blood culture yield before antibiotics (%)",
               "31.4", "Cheng 2019", 27.4, 35.4),
        Target("yield_after", "The same, 70 min after (%)", "19.4", "Cheng 2019", 15.4, 23.4),
        Target("yield_kept", "Positives still found (%)", "52.9", "Cheng 2019", 48.9, 56.9),
    ),
    trials.turnaround: (
        Target("stat_in_an_hour", "Stat results within an hour (%)",
               "90, a goal", "Hawkins 2007", 90, _INF),
        Target("first_growth", "First culture report (median h)", "17.9", "Magri 2023", 17.5, 18.5),
        Target("susceptibilities", "Susceptibilities (median h)",
               "36; 54-74 elsewhere", "Magri 2023", 36, 60),
    ),
    trials.tidal_volume: (
        Target("tidal_volume", "Tidal volume 12, not 6 mL/kg (points)",
               "9", "ARDS Network 2000", 5, 12),
    ),
    trials.transfusion_in_sepsis: (
        Target("transfusion", "Red cells at Hb 10, not 7 (points)",
               "4.6, not significant", "Hebert 1999", 0, _INF),
    ),
    trials.transfusion_in_bleeding: (
        Target("bleed_transfusion", "Gut bleeding: red cells at Hb 9, not 7 (points)",
               "4", "Villanueva 2013", 2, 6),
    ),
    trials.glucose_control: (
        Target("tight_glucose", "Glucose target 95, not 180 mg/dL (points)",
               "2.6", "NICE-SUGAR 2009", 1, 4),
    ),
    trials.ketoacidosis: (
        Target("dka", "Death in treated ketoacidosis (%)", "about 1", "Umpierrez 2024", -_INF, 3),
    ),
    trials.insulin_with_low_potassium: (
        Target("low_potassium", "Insulin at K under 3.3 counts as harm (%)",
               "the guideline", "Kitabchi 2009", 100, 100),
    ),
    trials.hyperkalemia: (
        Target("calcium_minutes", "Calcium halves the risk for (min)",
               "20-50", "Bianchi 2019", 20, 50),
        Target("calcium_fall", "Fall in K at 1 h, calcium (mmol/L)", "0", "Bianchi 2019", 0, 0),
        Target("insulin_fall", "The same, insulin", "0.6-1.2", "Bianchi 2019", 0.6, 1.2),
        Target("salbutamol_fall", "The same, salbutamol", "0.5-1.0", "Bianchi 2019", 0.5, 1),
        Target("insulin_at_8_h", "What is left of insulin's fall at 8 h",
               "it rebounds", "Bianchi 2019", -_INF, 0.2),
    ),
}
# fmt: on


def measure(trial: trials.Trial, size: int, track: trials.Track = iter) -> Iterator[Row]:
    """Run a trial on `size` paired seeds."""
    figures = trial(size, track)
    return (Row(target, figures[target.figure]) for target in TARGETS[trial])


def markdown(rows: Iterable[Row]) -> str:
    lines = ["| Quantity | Published (unverified) | Ours | Tolerance | |", "|---|---|---|---|---|"]
    for row in rows:
        target, verdict = row.target, "holds" if row.holds else "**misses**"
        published = f"{target.published} ({target.source})"
        cells = (target.quantity, published, f"{row.ours:.3g}", target.tolerance, verdict)
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
