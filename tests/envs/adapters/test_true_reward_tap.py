"""The true reward is read without disturbing the user's wrappers."""

import copy

import gymnasium
import pytest
import torch
from gymnasium.wrappers import NormalizeReward, RecordEpisodeStatistics

from helpers import Script
from seedbed.envs.adapters.wrappers import TrueReward, chain_of
from seedbed.envs.registry import find_env


class Halving(gymnasium.Wrapper):
    def step(self, action):
        obs, reward, *rest = self.inner_step(action)
        return obs, reward / 2, *rest


class KeepsTheEnv(Halving):
    def __init__(self, env):
        super().__init__(env)
        self._env = env

    def inner_step(self, action):
        return self._env.step(action)


class ReadsTheMonitor(Halving):
    def inner_step(self, action):
        self.best = max(self.env.return_queue, default=0)
        return self.env.step(action)


class LooksAhead(Halving):
    def inner_step(self, action):
        twin = copy.deepcopy(self.env)
        twin.step(action)
        return self.env.step(action)


class KeepsTheMethod(Halving):
    def __init__(self, env):
        super().__init__(env)
        self.inner_step = env.step


class PaysFive(gymnasium.Env):
    observation_space, action_space = Script.observation_space, Script.action_space

    def reset(self, *, seed=None, options=None):
        return self.step(0)[0], {}  # as LunarLander does

    def step(self, action):
        return [0.0], 5.0, False, False, {}


def first_step(source):
    env = source.make([0], 1, "training")
    env.reset()
    return env.step(torch.zeros(1, 1, 1, dtype=torch.long))


@pytest.mark.parametrize("wrapper", [KeepsTheEnv, ReadsTheMonitor, LooksAhead])
def test_a_wrapper_may_use_the_monitor_beneath_it_freely(wrapper):
    step = first_step(find_env(lambda: wrapper(RecordEpisodeStatistics(PaysFive()))))
    assert (step.reward.item(), step.score.item()) == (2.5, 5.0)


def test_a_wrapper_that_goes_round_the_tap_scores_its_own_reward_and_is_named():
    source = find_env(lambda: KeepsTheMethod(RecordEpisodeStatistics(PaysFive())))
    assert first_step(source).score.item() == 2.5
    assert source.reading == {"reward": "wrapped"}
    assert "comes out of KeepsTheMethod" in source.notes[0]


def test_a_step_that_the_env_takes_in_its_own_reset_pays_nothing():
    assert first_step(find_env(lambda: NormalizeReward(PaysFive()))).score.item() == 5.0


def test_the_stack_keeps_its_layers():
    env = NormalizeReward(RecordEpisodeStatistics(PaysFive()))
    before = chain_of(env)
    TrueReward(env)
    assert chain_of(env) == before
