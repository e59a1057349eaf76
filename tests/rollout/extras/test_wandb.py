"""The real wandb, offline."""

import json

import wandb

from stepwire import Episode
from stepwire.rollout import WandbLog
from tests.rollout.helpers import PROBE, add, groups_of
from tests.rollout.scripted_model import in_order
from tests.support.servers import run_cli


def tables_in(folder):
    files = sorted(folder.glob("wandb/offline-run-*/files/media/table/**/*.table.json"))
    tables = (json.loads(path.read_text()) for path in files)
    return [[dict(zip(t["columns"], row, strict=True)) for row in t["data"]] for t in tables]


async def test_dropped_groups_count_and_failures_are_in_no_mean(client, tmp_path, monkeypatch):
    for name in ("DATA", "CACHE", "CONFIG"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    with wandb.init(mode="offline", dir=tmp_path) as run:
        with WandbLog(run, table_groups=2, by=["format"]) as log:
            options = {"drop_uniform": True, "on_group": log.add}
            await groups_of(client, [PROBE], [add(1)], [add(1)], **options)
            await groups_of(client, [PROBE], None, [add(18, burn=5)], [], **options)
            yaml = Episode("structured", 1, {"formats": ["yaml"]})
            await groups_of(client, [yaml], ["No."], **options)
        point = dict(run.summary)
    expected = {"groups": 3, "uniform_groups": 2, "episodes": 5, "failed": 1, "score": 4}
    expected |= {"solved": 0.2, "cost_severe": 1, "format/yaml/score": 0}
    assert {name: point[f"rollout/{name}"] for name in expected} == expected
    [[failed, wrong]] = tables_in(tmp_path)
    assert (failed["score"], failed["explanation"]) == (None, "Down on purpose.")
    assert json.loads(wrong["details"])["format"] == "yaml"
    assert "[assistant]\nNo." in wrong["conversation"]


def test_the_rollout_command_logs_and_keeps_its_key_to_itself(server, model, tmp_path):
    model.script = in_order("Polly.")
    folders = {f"WANDB_{name}DIR": str(tmp_path) for name in ("", "DATA_", "CACHE_", "CONFIG_")}
    flags = ["--address", server.address, "--model", "scripted", "--base-url", model.url]
    flags += ["--api-key", "very-private", "--seeds", "0:2", "--out", tmp_path / "out", "--json"]
    done = run_cli("rollout", "parrot", *flags, "--wandb", "tests", WANDB_MODE="offline", **folders)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["groups"]["played"] == 2
    assert [row["score"] for row in tables_in(tmp_path)[0]] == [1, 1]
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if b"very-private" in path.read_bytes()] == []
