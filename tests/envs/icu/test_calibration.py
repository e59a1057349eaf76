"""The model holds to the published figures, and the manual's table is the command's output."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from stepwire_service.envs.icu.calibration.__main__ import main
from stepwire_service.envs.icu.calibration.targets import TARGETS, markdown, measure

MANUAL = Path(__file__).parents[3] / "docs" / "icu.md"
# Two older ceilings that cannot be met together with the mortality of sepsis. The manual says why.
KNOWN_MISSES = {"sofa_0_6", "sofa_7_9"}
each_trial = pytest.mark.parametrize("trial", TARGETS, ids=lambda trial: trial.__name__)


@pytest.mark.slow
@each_trial
def test_the_model_holds_on_two_thousand_seeds(trial):
    rows = list(measure(trial, 2000))
    assert {row.target.figure for row in rows if not row.holds} <= KNOWN_MISSES
    manual = MANUAL.read_text("utf-8")
    assert [line for line in markdown(rows).splitlines() if line not in manual] == []


@pytest.mark.parametrize(
    "name", ["antibiotic_choice", "antibiotic_delay_in_shock", "source_control", "tidal_volume"]
)
def test_a_paired_effect_holds_on_a_few_seeds(name):
    trial = next(trial for trial in TARGETS if trial.__name__ == name)
    assert all(row.holds for row in measure(trial, 10))


def test_the_command_prints_a_table_or_json():
    arguments = ["--seeds", "20", "--only", "hyperkalemia"]
    table = CliRunner().invoke(main, arguments)
    assert table.exit_code == 0
    assert "| The same, insulin | 0.6-1.2 (Bianchi 2019) |" in table.stdout
    rows = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)
    assert [row["holds"] for row in rows] == [True] * 5
