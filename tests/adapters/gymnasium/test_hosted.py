"""Through the server and the adapter, a Gymnasium environment is itself again."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from stepwire.adapters import Source
from stepwire.adapters.gymnasium import StepwireEnv, StepwireVectorEnv
from tests.hosting.helpers import CLASSICS, EVERYTHING, assert_same, hosting, play
from tests.support.servers import ServerProcess

TARGETS = (*CLASSICS, "Pendulum-v1", "Blackjack-v1", EVERYTHING)


@pytest.fixture(scope="module")
def source_of():
    flags = hosting(*TARGETS, f"{EVERYTHING},name=drawn,render_mode=rgb_array")
    with ServerProcess(*flags) as server:
        yield lambda target: Source(env=target.rpartition(":")[2], address=server.address)


@pytest.mark.parametrize("target", TARGETS)
def test_spaces_and_trajectories_are_the_originals(source_of, target):
    with gym.make(target) as original, StepwireEnv(source_of(target)) as env:
        assert env.observation_space == original.observation_space
        assert env.action_space == original.action_space
        for seed in range(3):
            (actions, ours), theirs = play(env, seed), play(original, seed)
            assert_same((actions, ours), theirs)


@pytest.mark.filterwarnings("ignore:.*Box")
@pytest.mark.parametrize("target", TARGETS[:-1])
def test_check_env_passes(source_of, target):
    with StepwireEnv(source_of(target)) as env:
        check_env(env, skip_render_check=True)


def test_an_info_keeps_its_types(source_of):
    with StepwireEnv(source_of(EVERYTHING)) as env:
        info = play(env, 0)[1][-1][-1]
    assert list(map(type, info["scalars"])) == [np.float32, np.uint64, np.bool_]


def test_frames_and_options_come_through(source_of):
    with StepwireEnv(source_of("drawn")) as env:
        observation, _ = env.reset(seed=0, options={"steps": np.int64(1)})
        assert_same(env.render(), observation["pixels"][::-1])
        assert env.step(env.action_space.sample())[3]


def test_a_mistake_repeats_the_observation(source_of):
    with StepwireEnv(source_of("Pendulum-v1")) as env:
        before, _ = env.reset(seed=0)
        after, reward, _, _, info = env.step(np.float32([np.nan]))
    assert_same(after, before)
    assert (reward, info["is_error"]) == (0, True)


def test_gymnasiums_wrappers_work_on_it(source_of):
    envs = gym.wrappers.vector.RecordEpisodeStatistics(
        StepwireVectorEnv(source_of("CartPole-v1"), 4)
    )
    envs.reset(seed=0)
    infos = [envs.step(np.zeros(4, int))[4] for _ in range(15)]
    envs.close()
    ended = [info["episode"] for info in infos if "episode" in info]
    assert ended
    assert all((episode["r"] == episode["l"]).all() for episode in ended)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("target", ["CartPole-v1", "Blackjack-v1", EVERYTHING])
def test_the_vector_equals_gymnasiums_own(source_of, target, mode):
    source = source_of(target)
    ours = StepwireVectorEnv(source, 3, mode)
    theirs = SyncVectorEnv([lambda: StepwireEnv(source)] * 3, autoreset_mode=mode)
    assert ours.observation_space == theirs.observation_space
    assert ours.action_space == theirs.action_space
    assert_same(ours.reset(seed=7), theirs.reset(seed=7))
    ours.action_space.seed(0)
    endings = 0
    while endings < 5:
        actions = ours.action_space.sample()
        assert_same(result := ours.step(actions), theirs.step(actions))
        ended = result[2] | result[3]
        endings += ended.sum()
        if mode is AutoresetMode.DISABLED and ended.any():
            with pytest.raises(ResetNeeded):
                ours.step(actions)
            assert_same(*(envs.reset(options={"reset_mask": ended}) for envs in (ours, theirs)))
    ours.close()
    theirs.close()
