"""Wrappers that change the reward teach the policy, but do not falsify the return."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import (
    ClipReward,
    NormalizeObservation,
    NormalizeReward,
    RecordEpisodeStatistics,
    TransformReward,
)

from helpers import Script, trained
from seedbed.agents.experience.evaluation import evaluate
from seedbed.envs.check import check_env
from seedbed.envs.registry import find_env


def task():
    """Every episode pays 5 + 7."""
    return Script([(1.0, 5.0, False, False), (2.0, 7.0, True, False)])


def monitored():
    return RecordEpisodeStatistics(task())


def clipped(env):
    return ClipReward(env, -1, 1)


def sync(single, num_envs, mode=AutoresetMode.NEXT_STEP):
    return SyncVectorEnv([single] * num_envs, autoreset_mode=mode)


class Twice(gymnasium.Wrapper):
    """Takes two steps for one, and pays 1 for them."""

    def step(self, action):
        self.env.step(action)
        obs, _, *rest = self.env.step(action)
        return obs, 1.0, *rest


def returns_of(make):
    """The logged return, the evaluated one, the rewards learnt from, and the notes."""
    source = find_env(make)
    trainer = trained(1, source, n_envs=2, n_steps=6, fused=False)
    found = evaluate(trainer.policies, source.make([0], 2, "evaluation"), trainer.settings, [0])
    learnt = set(trainer.learners[0].rollout.reward.flatten().tolist()) - {0}
    [logged] = trainer.metrics()["episode_return"]
    return logged, found.returns.mean().item(), learnt, " ".join(source.notes)


@pytest.mark.parametrize(
    "make",
    [
        lambda: NormalizeReward(task()),
        lambda: RecordEpisodeStatistics(NormalizeReward(task())),
        lambda: clipped(NormalizeReward(monitored())),
        lambda: NormalizeReward(clipped(monitored())),
        lambda: TransformReward(monitored(), lambda reward: reward / 100),
        lambda: Twice(monitored()),
        *(partial(sync, lambda: clipped(monitored()), mode=mode) for mode in AutoresetMode),
        lambda num_envs: wrappers.vector.NormalizeReward(sync(task, num_envs)),
        lambda num_envs: wrappers.vector.ClipReward(sync(monitored, num_envs), -1, 1),
        lambda num_envs: wrappers.vector.ClipReward(
            wrappers.vector.RecordEpisodeStatistics(sync(task, num_envs)), -1, 1
        ),
    ],
)
def test_the_return_is_true_and_the_policy_learns_from_the_wrapped_reward(make):
    logged, evaluated, learnt, notes = returns_of(make)
    assert (logged, evaluated) == (12, 12)
    assert learnt and not learnt & {5, 7}
    assert "sums of the reward beneath" in notes


def test_cartpoles_return_is_its_length_on_the_fast_path_and_in_check():
    def make():
        return NormalizeReward(RecordEpisodeStatistics(gymnasium.make("CartPole-v1")))

    row = trained(3, make, n_steps=32).metrics()
    assert row["episode_return"] == row["episode_length"]
    assert set(check_env(find_env(lambda: NormalizeReward(task())), task, 6).returns) == {12}


def test_a_wrapper_with_no_monitor_beneath_is_part_of_the_task_and_is_named():
    logged, evaluated, _, notes = returns_of(lambda: clipped(task()))
    assert (logged, evaluated) == (2, 2)
    assert "include the change that ClipReward makes" in notes


def test_wrappers_in_other_processes_are_out_of_reach_and_are_named():
    [note] = find_env(lambda: AsyncVectorEnv([lambda: NormalizeReward(task())])).notes
    assert "sums of the reward that comes out of NormalizeReward" in note


def test_a_normaliser_above_other_processes_is_seen_through():
    source = find_env(lambda: wrappers.vector.NormalizeReward(AsyncVectorEnv([monitored])))
    trainer = trained(1, source, n_envs=1, n_steps=6, fused=False)
    trainer.env.close()
    assert trainer.metrics()["episode_return"] == [12]


@pytest.mark.parametrize(
    "make",
    [
        lambda: NormalizeObservation(task()),
        lambda: sync(lambda: NormalizeObservation(task()), 2),
        lambda: wrappers.vector.NormalizeObservation(sync(task, 2)),
    ],
)
def test_statistics_that_stay_in_the_env_are_warned_of(make):
    [note] = find_env(make).notes
    assert "NormalizeObservation" in note and "normalize_obs" in note


def test_wrappers_that_leave_the_reward_alone_draw_no_note():
    source = find_env(lambda: wrappers.TimeLimit(monitored(), 9))
    assert source.notes == () and source.make([0], 1, "train").reset().true_reward is None


def test_an_episode_that_turns_nan_can_be_reset_beneath_a_wrapper():
    def make():
        steps = [(1.0, 5.0, False, False), (1.0, np.nan, False, False)]
        return clipped(RecordEpisodeStatistics(Script(steps)))

    trainer = trained(1, make, reset_on_nan=True, n_steps=4, fused=False)
    assert trainer.metrics()["episode_return"] == [5]
