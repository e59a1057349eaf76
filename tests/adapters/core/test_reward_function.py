"""The verl-style reward function, which needs no package."""

import json
from dataclasses import replace

import pytest

from stepwire import Episode, EpisodeLostError
from stepwire.adapters.verl import compute_score, dataset_rows

pytestmark = pytest.mark.usefixtures("frees_sessions", "default_address")


def start_of(scenario):
    [row] = dataset_rows(scenario.source, [scenario.seed])
    scenario.check_shown(row["prompt"])
    return row["reward_model"]["ground_truth"]


def test_every_environment_gives_the_same_columns(structured, icu):
    answer = compute_score("", structured.actions[0], start_of(structured), source={"credit": True})
    structured.check(answer["score"], json.loads(answer["stepwire"]))
    mistake = compute_score("", "No call at all.", start_of(icu))
    assert mistake.keys() == answer.keys()
    assert (mistake["steps"], mistake["cut_short"]) == (1, 1)


def test_a_row_whose_prompt_has_changed_is_not_scored(structured):
    other_case = replace(Episode.from_json(start_of(structured)), seed=structured.seed + 1)
    with pytest.raises(EpisodeLostError):
        compute_score("", structured.actions[0], other_case.to_json())
