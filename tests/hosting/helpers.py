"""Gymnasium in this process is the judge of what a server should give."""

from itertools import count

import gymnasium as gym
import numpy as np

TAXI = max(name for name in gym.registry if name.startswith("Taxi-"))
CLASSICS = ("CartPole-v1", "FrozenLake-v1", TAXI)
EVERYTHING = "tests.hosting.gym_envs:Everything-v0"
FUSSY = "tests.hosting.gym_envs:Fussy-v0"


def hosting(*targets):
    return ["--no-installed", *(f"--env=gymnasium:{target}" for target in targets)]


def play(env, seed, actions=None):
    """An episode's actions, random by default, and what the reset and each step gave."""
    env.action_space.seed(seed)
    taken, results = [], [env.reset(seed=seed)]
    for action in actions or (env.action_space.sample() for _ in count()):
        taken.append(action)
        results.append(env.step(action))
        if any(results[-1][2:4]):
            break
    return taken, results


def assert_same(ours, theirs, where="value"):
    """Equal in structure and in every bit. A plain number may stand for one of NumPy's."""
    if isinstance(theirs, np.ndarray) and theirs.dtype != object:
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), where
        assert ours.tobytes() == theirs.tobytes(), where
    elif isinstance(theirs, dict):
        assert ours.keys() == theirs.keys(), where
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{where}.{key}")
    elif isinstance(theirs, list | tuple | np.ndarray):
        assert (type(ours), len(ours)) == (type(theirs), len(theirs)), where
        for place, item in enumerate(theirs):
            assert_same(ours[place], item, f"{where}[{place}]")
    else:
        assert ours == theirs or (ours != ours and theirs != theirs), where
