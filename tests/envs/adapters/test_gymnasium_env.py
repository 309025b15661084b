import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from helpers import Script
from seedbed import UsageError
from seedbed.envs.registry import find_env

ANY_ACTION = torch.zeros(1, 1, 1, dtype=torch.long)


class Counter(gymnasium.Env):
    """Keeps its observation in one array, as many hand-written envs do."""

    observation_space = spaces.Dict(count=spaces.Box(0, 3, (1,)))
    action_space = spaces.Discrete(2)

    def __init__(self):
        self.obs = {"count": np.zeros(1, np.float32)}

    def reset(self, *, seed=None, options=None):
        self.obs["count"][:] = 0
        return self.obs, {}

    def step(self, action):
        self.obs["count"] += 1
        return self.obs, 1.0, False, self.obs["count"][0] == 3, {}


def test_a_reused_array_does_not_lose_the_final_observation():
    env = find_env(Counter).make([0], 1, "train")
    env.reset()
    seen = [(s.obs.item(), s.final_obs.item()) for s in (env.step(ANY_ACTION) for _ in range(4))]
    assert seen == [(1, 1), (2, 2), (0, 3), (1, 1)]


def test_nested_and_discrete_observations_become_one_vector():
    class Nested(Script):
        observation_space = spaces.Tuple(
            (spaces.Discrete(3, start=-1), spaces.Dict(a=spaces.MultiDiscrete([2, 2])))
        )

        def reset(self, **_):
            return (1, {"a": np.array([0, 1])}), {}

    obs = find_env(lambda: Nested([])).make([0], 1, "train").reset().obs
    assert obs.flatten().tolist() == [0, 0, 1, 1, 0, 0, 1]


def test_the_start_of_a_discrete_action_space_is_kept():
    class Shifted(Script):
        action_space = spaces.Discrete(3, start=-1)

        def step(self, action):
            return np.zeros(1), action, False, False, {}

    env = find_env(lambda: Shifted([])).make([0], 3, "train")
    assert env.step(torch.arange(3).view(1, 3, 1)).reward.flatten().tolist() == [-1, 0, 1]


def test_an_argument_that_the_native_env_lacks_selects_the_original():
    assert find_env("Pendulum-v1").backend == "native"
    assert find_env("Pendulum-v1", {"max_episode_steps": 7}).backend == "native"
    assert find_env("Pendulum-v1", {"g": 1.6}).backend == "gymnasium"


def test_envs_are_found_by_file_and_by_module(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import gymnasium\ndef make(name='Acrobot-v1'):\n    return gymnasium.make(name)\n"
    )
    assert find_env("mine.py:make").spaces.observations.size == 6
    assert find_env("mine:make", {"name": "MountainCar-v0"}).spaces.observations.size == 2
    del sys.modules["mine"]  # other tests have modules of that name
    assert find_env("gymnasium.envs.classic_control:CartPoleEnv").spaces.actions.size == 2


SHARED = Counter()


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        ("Cartpole-v1", {}, "Did you mean 'CartPole-v1'"),
        ("absent.py:make", {}, "no file absent.py"),
        ("absent:make", {}, "no module named 'absent'"),
        ("helpers:Scrip", {}, "Did you mean 'Script'"),
        ("CartPole-v1", {"gravity": 1}, "gravity"),
        ("CartPole-v1", {"max_episode_steps": 0}, "positive integer"),
        (SHARED, {}, "not an instance"),
        (lambda: SHARED, {}, "same env on every call"),
        (lambda: 3, {}, "not a gymnasium.Env"),
        (type("Words", (Counter,), {"observation_space": spaces.Text(3)}), {}, "Text observations"),
    ],
)
def test_mistakes_are_named(env, kwargs, message):
    with pytest.raises(UsageError, match=message):
        find_env(env, kwargs)
