"""The model holds to the published figures, and the manual's table is the command's output."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from stepwire_service.envs.icu.calibration import trials
from stepwire_service.envs.icu.calibration.__main__ import main
from stepwire_service.envs.icu.calibration.targets import TARGETS, markdown, measure

MANUAL = Path(__file__).parents[3] / "docs" / "icu.md"
# The manual lists these two rows, and says why they miss.
KNOWN_MISSES = {"sofa_0_6", "sofa_7_9"}


@pytest.mark.slow
@pytest.mark.parametrize("trial", TARGETS)
def test_the_model_holds_on_two_thousand_seeds(trial):
    rows = list(measure(trial, 2000))
    assert {row.target.figure for row in rows if not row.holds} <= KNOWN_MISSES
    manual = MANUAL.read_text("utf-8")
    assert [line for line in markdown(rows).splitlines() if line not in manual] == []


@pytest.mark.parametrize(
    ("trial", "no_effect"),
    [
        (trials.antibiotic_choice, 1),
        (trials.antibiotic_delay, 1),
        (trials.source_control, 0),
        (trials.tidal_volume, 0),
        (trials.transfusion_in_bleeding, 0),
    ],
)
def test_worse_care_is_worse_on_a_few_seeds(trial, no_effect):
    assert all(row.ours > no_effect for row in measure(trial, 4))


def test_the_command_prints_a_table_or_json():
    arguments = ["--seeds", "20", "--only", "hyperkalemia"]
    table = CliRunner().invoke(main, arguments)
    assert table.exit_code == 0
    assert "| The same, insulin | 0.6-1.2 (Bianchi 2019) |" in table.stdout
    rows = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)
    assert [row["holds"] for row in rows] == [True] * 5
