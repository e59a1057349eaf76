import json
from dataclasses import replace

import pytest

from stepwire import Episode
from stepwire.rollout import Case, Dump, DumpError, read_dump
from tests.rollout.helpers import PROBE, add, groups_of

PLANS = [add(1)], [add(2, burn=1)]


def cases(count):
    return [replace(PROBE, seed=seed) for seed in range(count)]


def seeds_in(folder, series="groups"):
    return sorted(group["seed"] for group in read_dump(folder, series))


async def test_an_all_zero_group_is_kept_with_its_format_container_answer_and_reason(
    client, tmp_path
):
    config = {"formats": ["yaml"], "containers": ["tagged"], "think": "off", "mode": "editing"}
    replies = "No tags.", "<yaml_output>a: [</yaml_output>"
    with Dump(tmp_path) as dump:
        await groups_of(
            client, [Episode("structured", 1, config)], *([text] for text in replies), dump=dump
        )
        [group] = read_dump(tmp_path)  # Before any close.
    bare, broken = group["rollouts"]
    assert (group["uniform"], bare["score"], broken["score"]) == (True, 0, 0)
    details = broken["details"]
    assert (details["format"], details["container"], details["mode"]) == (
        "yaml",
        "tagged",
        "editing",
    )
    assert bare["details"]["stage"] == "container" != details["stage"]
    assert details["stage"] in broken["explanation"]
    assert (bare["answer"], broken["answer"]) == (None, "a: [")
    assert broken["conversation"][2] == {"role": "assistant", "content": replies[1]}


async def test_a_dumped_episode_replays_to_its_reward_and_cost(client, tmp_path):
    with Dump(tmp_path) as dump:
        await groups_of(client, cases(1), *PLANS, dump=dump)
    [group] = read_dump(tmp_path)
    rollout = group["rollouts"][1]
    grade = await client.grade(Episode.from_json(json.dumps(rollout["episode"])))
    assert (rollout["reward"], rollout["advantage"]) == (grade.total_reward, 0.5)
    assert rollout["cost"] == {"severe": 1, "other": 0, "by_kind": {"burn": 1}}


async def test_files_rotate_and_a_second_run_plays_only_what_is_missing(client, tmp_path):
    with Dump(tmp_path, groups_per_file=2) as dump:
        await groups_of(client, cases(4), *PLANS, dump=dump, concurrency=1)
    last = tmp_path / "groups-00001.jsonl"
    last.write_bytes(last.read_bytes()[:-20])
    assert seeds_in(tmp_path) == [0, 1, 2]

    with Dump(tmp_path, groups_per_file=2) as dump:
        played = await groups_of(client, cases(5), *PLANS, dump=dump)
    assert sorted(group.case.episode.seed for group in played) == [3, 4]
    assert seeds_in(tmp_path) == [0, 1, 2, 3, 4]
    assert [path.read_text().count("\n") for path in sorted(tmp_path.glob("*.jsonl"))] == [2, 2, 1]


async def test_dropped_groups_stay_done_and_failed_ones_are_played_again(client, tmp_path):
    with Dump(tmp_path) as dump:
        await groups_of(client, cases(1), [], [], dump=dump, drop_uniform=True)
        await groups_of(client, cases(2), None, None, dump=dump, drop_uniform=True)
    with Dump(tmp_path) as dump:
        await groups_of(client, cases(2), *PLANS, dump=dump)
    assert [seeds_in(tmp_path, name) for name in ("dropped", "failed", "groups")] == [[0], [1], [1]]
    [failed] = read_dump(tmp_path, "failed")
    assert failed["rollouts"][0]["error"]["message"] == "Down on purpose."


async def test_other_settings_and_a_second_writer_are_refused(client, tmp_path):
    Dump(tmp_path, settings={"model": "a typo"}).close()
    with Dump(tmp_path, settings={"model": "a"}) as dump:
        await groups_of(client, cases(1), *PLANS, dump=dump)
        with pytest.raises(DumpError, match="Another run"):
            Dump(tmp_path, settings={"model": "a"})
    with pytest.raises(DumpError, match="model 'a', not 'b'"):
        Dump(tmp_path, settings={"model": "b"})
    Dump(tmp_path, settings={"model": "a"}).close()


@pytest.mark.parametrize("text", ['{"mine": 1}\n{"mine": 2}', '{"mine": 1}'])
def test_someone_elses_file_is_named_and_left_alone(tmp_path, text):
    (theirs := tmp_path / "groups-00000.jsonl").write_text(text)
    with pytest.raises(DumpError, match="groups-00000"):
        Dump(tmp_path)
    assert theirs.read_text() == text


def test_a_key_depends_on_the_case_and_not_on_how_it_is_written():
    episode = Episode("probe", 1, {"a": 1, "b": 2})
    assert Case(episode).key == Case(replace(episode, config={"b": 2, "a": 1})).key
    changes = [{}, {"seed": 2}, {"split": "validation"}, {"config": {"a": 1}}, {"max_steps": 3}]
    assert len({Case(replace(episode, **change)).key for change in changes}) == len(changes)
