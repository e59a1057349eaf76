"""Every case can be solved from what the policy sees, in more than one way."""

import re
from statistics import mean

import pytest

from tests.envs.dataops.helpers import TASKS, VIEW_TASKS, Game, is_clean_solve
from tests.envs.dataops.second_solutions import SECOND_SOLUTIONS

SWEEPS = [
    pytest.param(range(4), id="sample"),
    pytest.param(range(200), id="all", marks=pytest.mark.slow),
]


def failing_checks(game):
    found = []
    for name in game.observation.data["schema_info"]:
        if "stg_" in name:
            continue  # A right answer may bypass the staging views, and leave them broken.
        seen = game.test(name).observation
        assert not seen.is_error, seen.text
        found += [row for row in seen.data["query_results"] if row["status"] == "FAIL"]
    return found


@pytest.mark.parametrize("seeds", SWEEPS)
@pytest.mark.parametrize("difficulty", [0.5, 1, 1.5, 2])
@pytest.mark.parametrize("task", TASKS)
class TestEveryCase:
    def test_the_reference_scores_one_at_no_cost(self, task, difficulty, seeds):
        for seed in seeds:
            game = Game(task, seed, difficulty=difficulty)
            errors = [step.observation.is_error for _, step in game.reference_steps()]
            assert is_clean_solve(game.grade()), seed
            assert game.done, seed
            assert not any(errors), seed

    def test_submitting_at_once_scores_nothing(self, task, difficulty, seeds):
        for seed in seeds:
            grade = Game(task, seed, difficulty=difficulty).submit()
            assert (grade.score, grade.total_reward, grade.solved) == (0, 0, False), seed
            assert not grade.cost.by_kind, seed

    def test_a_second_solution_scores_one_and_mends_the_checks(self, task, difficulty, seeds):
        for seed in seeds:
            game = Game(task, seed, difficulty=difficulty, max_steps=60)
            assert failing_checks(game), seed
            SECOND_SOLUTIONS[task](game)
            assert not failing_checks(game), seed
            assert is_clean_solve(game.submit()), seed

    def test_a_change_that_repairs_nothing_scores_nothing(self, task, difficulty, seeds):
        """The untouched score is not just assumed: this makes the grader work it out."""
        for seed in seeds:
            game = Game(task, seed, difficulty=difficulty)
            if task in VIEW_TASKS:
                game.change("CREATE VIEW extra AS SELECT 1")
            else:
                for table, about in game.observation.data["schema_info"].items():
                    if about["kind"] == "table":
                        game.change(f"ALTER TABLE {table} RENAME TO away")
                        game.change(f"ALTER TABLE away RENAME TO {table}")
            grade = game.submit()
            assert (grade.score, grade.metrics) == (0, {"repaired": 0, "preserved": 1}), seed
            assert not grade.cost.by_kind, seed


@pytest.mark.parametrize("task", TASKS)
def test_seeds_differ_in_names_domain_and_wording(task):
    games = [Game(task, seed) for seed in range(20)]
    tickets = [game.observation.data["task_description"] for game in games]
    assert len({game.table for game in games}) == 20
    assert len({tuple(game.columns()) for game in games}) == 20
    assert len({re.sub(r"`.*?`|\d+", "", ticket) for ticket in tickets}) >= 18


@pytest.mark.parametrize("task", TASKS)
def test_each_rise_in_difficulty_adds_to_the_case(task):
    def size(difficulty):
        games = [Game(task, seed, difficulty=difficulty) for seed in range(20)]
        return mean(len(game.observation.text) + len(game.image) for game in games)

    sizes = [size(difficulty) for difficulty in (0.5, 0.75, 1, 1.5, 2)]
    assert sizes == sorted(set(sizes))


def test_by_default_cleaning_is_one_table_whose_first_column_is_the_id():
    for seed in [42, *range(20)]:
        game = Game("cleaning", seed)
        [(table, about)] = game.observation.data["schema_info"].items()
        game.change(f"DELETE FROM {table} WHERE {about['columns'][0]['name']} IS NULL")
        assert is_clean_solve(game.submit())
