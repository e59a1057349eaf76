"""`stepwire eval` and `stepwire rollout`."""

import json
import subprocess
import threading

import pytest
from click.testing import CliRunner

from stepwire import Client
from stepwire.evaluation import Analysis, Evaluations, Panel
from stepwire.rollout import read_dump
from stepwire_service.cli import main
from tests.rollout.helpers import FINISH, add, live_sessions
from tests.rollout.scripted_model import Refusal
from tests.support.servers import STEPWIRE, clean_environment, run_cli


@pytest.fixture
def flags(server, model):
    return ["--address", server.address, "--model", "scripted", "--base-url", model.url]


def test_eval_prints_the_references_figures_by_task_and_detail(server):
    done = run_cli(
        "eval", "structured", "--policy", "reference", "--episodes", 8, "--address", server.address
    )
    rows = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert done.returncode == 0, done.stderr
    assert "all 8 0 1.000 0.676 to 1.000 100% 1.000 0.000 0.000" in rows
    for start in ("editing ", "format: ", "container: ", "mode: ", "stage: none 8 "):
        assert any(row.startswith(start) for row in rows)


def test_eval_exits_with_1_when_a_rollout_failed(model, flags):
    replies = iter([[add(10), FINISH], Refusal(404, "No model \x1b[2Jhere.")])
    model.script = lambda request: next(replies)
    variables = {"STEPWIRE_API_KEY": "ours", "OPENAI_API_KEY": "theirs"}
    done = run_cli(
        "eval", "probe", *flags, "--episodes", 2, "--max-tokens", 9, "--json", **variables
    )
    overall = json.loads(done.stdout)["overall"]
    assert (done.returncode, overall["failed"], overall["score"]["mean"]) == (1, 1, 10)
    assert r"404: No model \x1b[2Jhere." in done.stderr
    assert (model.headers[0]["authorization"], model.requests[0]["max_tokens"]) == (
        "Bearer ours",
        9,
    )


def test_eval_plays_a_sealed_run_and_saves_its_analysis(server, tmp_path):
    with Client(server.address) as client:
        evaluations = Evaluations(client)
        evaluations.create_panel(Panel("commands", "structured", cases=3, min_score=0.5))
        _, token = evaluations.open_run("commands", model="random")
        key = evaluations.public_key()
    saved = tmp_path / "analysis.json"
    variables = {"STEPWIRE_ADDRESS": server.address, "STEPWIRE_TOKEN": token}
    done = run_cli("eval", "structured", "--policy", "random", "--analysis", saved, **variables)
    assert done.returncode == 0, done.stderr
    assert "The panel commands is not met. The mean score, 0, is under 0.5." in done.stdout
    assert Analysis.load(saved).is_signed_by(key)


async def test_a_terminated_rollout_frees_its_sessions_and_the_next_goes_on(
    client, model, flags, tmp_path
):
    stuck, released = threading.Event(), threading.Event()

    def script(request):
        if len(model.requests) == 6:
            stuck.set()
            released.wait(60)
        return [add(request["seed"]), FINISH]

    model.script = script
    command = ["rollout", "probe", *flags, "--out", str(tmp_path), "--seeds", "0:4", "--json"]
    command += ["--group-size", "2", "--concurrency", "1", "--sampling", '{"seed": 1}']
    before = await live_sessions(client)
    with subprocess.Popen([*STEPWIRE, *command], env=clean_environment()) as first:
        assert stuck.wait(60)
        first.terminate()
    released.set()
    assert first.returncode == 1
    assert await live_sessions(client) <= before

    counts = json.loads(run_cli(*command).stdout)["groups"]
    groups = list(read_dump(tmp_path))
    assert (counts["earlier"], counts["played"]) == (2, 2)
    assert [group["seed"] for group in groups] == [0, 1, 2, 3]
    assert {tuple(r["advantage"] for r in group["rollouts"]) for group in groups} == {(-0.5, 0.5)}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("eval echo", "Give --model and --base-url"),
        ("eval echo --model m", "Give --model and --base-url"),
        ("eval echo --policy random --model m", "Leave out --model"),
        ("eval echo --policy random --analysis a.json", "needs a sealed run"),
        ("eval echo --policy random --token run.x --task t", "--task does not apply"),
        ("rollout echo --policy random --token run.x", "withholds rewards"),
        ("rollout echo --policy random --length-penalty 5", "FREE:LIMIT:WEIGHT"),
        ("rollout echo --policy random --length-penalty 9:5:1", "free < limit"),
    ],
)
def test_wrong_flags_are_named(server, arguments, words):
    result = CliRunner().invoke(main, [*arguments.split(), "--address", server.address])
    assert result.exit_code != 0
    assert words in result.output
