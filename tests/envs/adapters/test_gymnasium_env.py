import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from helpers import Script
from seedbed import UsageError
from seedbed.envs.adapters.gymnasium_env import GymnasiumEnv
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


class Breaking(gymnasium.Env):
    """Counts in one array for all instances. Its second step returns what it was given."""

    observation_space = spaces.Box(0, 9, (2, 1))
    action_space = spaces.Discrete(2)
    shared = np.zeros((2, 1), np.float32)

    def __init__(self, **second_step):
        self.second_step = second_step
        self.resets = 0

    def reset(self, *, seed=None, options=None):
        self.age = 0
        self.resets += 1
        self.shared[:] = 10 * self.resets
        return self.shared, {"action_mask": [1, 0]}

    def step(self, action):
        self.age += 1
        self.shared[:] = self.age
        step = {"obs": self.shared, "reward": 1.0, "terminated": False, "truncated": False}
        step["info"] = {"action_mask": [0, 1]}
        return tuple((step | self.second_step if self.age == 2 else step).values())


def second_step_beside_a_sound_env(**changes):
    instances = iter([Breaking(), Breaking(**changes)])
    env = GymnasiumEnv(instances.__next__, find_env(Breaking).spaces, [7], 2, "train")
    env.reset()
    env.step(torch.zeros(1, 2, 1, dtype=torch.long))
    return env.step(torch.zeros(1, 2, 1, dtype=torch.long))


@pytest.mark.parametrize("truncated", [False, True])
@pytest.mark.parametrize(
    "fault",
    [
        {"obs": np.array([[1.0], [np.inf]])},
        {"reward": np.float32("nan")},
        {"obs": np.full((2, 1), np.nan), "info": {"action_mask": [np.nan, np.nan]}},
    ],
)
def test_an_episode_that_turns_nan_is_ended_and_reset_once(fault, truncated):
    step = second_step_beside_a_sound_env(truncated=truncated, **fault)
    assert step.terminated.flatten().tolist() == [False, True]
    assert step.truncated.flatten().tolist() == [False, truncated]
    assert step.obs[0, :, 0].tolist() == [[2, 2], [20, 20]]
    assert step.action_mask[0, :, 0].tolist() == [[False, True], [True, False]]
    assert not (step.final_obs[0, 1].sum() + step.reward[0, 1]).isfinite()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"obs": np.zeros(1)}, r"shape \(2, 1\)"),  # NumPy would broadcast it
        ({"obs": np.zeros((3, 2, 1))}, "3 times the size"),
        ({"obs": np.array([["1"], ["2"]])}, "array of numbers"),  # NumPy would parse it
        ({"reward": [1.0, 2.0]}, "reward must be one number"),
        ({"info": {}}, "at every reset and step, or never"),
    ],
)
def test_a_later_fault_is_refused_and_names_its_env(fault, message):
    with pytest.raises(UsageError, match=message) as caught:
        second_step_beside_a_sound_env(**fault)
    assert caught.value.__notes__ == ["Raised by env 1 of seed 7, on its step 2."]
