import gc

import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env

from stepwire import BadRequestError, EnvironmentFailedError, SealedError, ToolCall
from stepwire.adapters import Source
from stepwire.adapters.gymnasium import StepwireEnv, StepwireVectorEnv
from tests.adapters.scenario import failing

pytestmark = pytest.mark.usefixtures("frees_sessions")


def play(env, scenario):
    """All that a model would be shown, the summed reward, and each step's info."""
    shown, infos, total = [env.reset(seed=scenario.seed)[0]], [], 0.0
    for action in scenario.actions:
        observation, reward, terminated, truncated, info = env.step(action)
        shown.append(observation)
        infos.append(info)
        total += reward
        if terminated or truncated:
            break
    return shown, total, infos


@pytest.mark.parametrize("name", ["echo", "dataops", "structured", "icu"])
def test_check_env_passes(server, name):
    with StepwireEnv(Source(env=name, address=server.address)) as env:
        check_env(env, skip_render_check=True)


def test_the_scripted_episode_earns_what_the_plain_client_does(icu):
    with StepwireEnv(icu.source) as env:
        shown, total, infos = play(env, icu)
    icu.check(total, infos[-1]["report"].to_dict())
    icu.check_shown(shown)
    assert tuple(shown[1:]) == icu.observations
    assert sum(info["cost"] for info in infos) == icu.grade.cost.severe + icu.grade.cost.other


def test_a_vector_earns_the_same(icu):
    envs = StepwireVectorEnv(icu.source, 3)
    envs.reset(seed=[icu.seed] * 3)
    steps = [envs.step([action] * 3) for action in icu.actions]
    envs.close()
    totals, infos = sum(step[1] for step in steps), steps[-1][4]
    for total, report in zip(totals, infos["report"], strict=True):
        icu.check(total, report.to_dict())


def test_text_is_an_action(structured):
    with StepwireEnv(structured.source) as env:
        _, total, infos = play(env, structured)
    structured.check(total, infos[-1]["report"].to_dict())


def test_an_episode_cut_short_is_graded_as_it_stands(icu):
    cut = icu.cut()
    with StepwireEnv(cut.source) as env:
        play(env, cut)
        report = env.finish()
    cut.check(report.reward, report.to_dict())


def test_a_budget_ends_the_episode(icu):
    limited = icu.over_budget()
    with StepwireEnv(limited.source) as env:
        _, total, infos = play(env, limited)
        with pytest.raises(ResetNeeded):
            env.step(limited.actions[2])
    limited.check(total, infos[-1]["report"].to_dict())


def test_a_failure_is_never_a_reward(server):
    source, (good, fatal) = failing(server.address)
    with StepwireEnv(source) as env:
        env.reset()
        env.step(good)
        for call in (lambda: env.step(fatal), lambda: env.step(good), env.finish):
            with pytest.raises(EnvironmentFailedError):
                call()


def test_a_vector_needs_a_reset_after_a_failure(server):
    source, (good, fatal) = failing(server.address)
    envs = StepwireVectorEnv(source, 2)
    envs.reset()
    with pytest.raises(EnvironmentFailedError):
        envs.step([good, fatal])
    with pytest.raises(ResetNeeded):
        envs.step([good, good])
    envs.reset()
    assert not envs.step([good, good])[4]["is_error"].any()
    envs.close()


def test_options_are_config_keys(server):
    with StepwireEnv(Source(env="dataops", address=server.address)) as env:
        tasks = [env.reset(seed=1, options={"task": task})[0] for task in ("cleaning", "erasure")]
        assert tasks[0] != tasks[1]
        with pytest.raises(BadRequestError, match="No config key 'tusk'"):
            env.reset(options={"tusk": 1})


def test_a_wrong_batch_steps_nothing(server):
    envs = StepwireVectorEnv(Source(env="echo", address=server.address), 2)
    envs.reset()
    call = ToolCall("echo", {"message": "hi"})
    with pytest.raises(ValueError, match="Expected 2 actions"):
        envs.step([call])
    with pytest.raises(TypeError, match="a str or a ToolCall"):
        envs.step([call, 3])
    assert [report.steps for report in envs.finish()] == [0, 0]


def test_a_dropped_environment_frees_its_session(server):
    assert StepwireEnv(Source(env="echo", address=server.address)).reset()[0]
    gc.collect()


def test_a_sealed_run_is_refused():
    with pytest.raises(SealedError, match="Gymnasium needs"):
        StepwireEnv(Source(env="icu", token="run.example"))
