"""Time limits, resets and the statistics of episodes."""

import numpy as np
import pytest
import torch

from helpers import Script, estimated, make_trainer, trained


def estimate_with_value_equal_to_obs(steps, starts, **settings):
    trainer = make_trainer(lambda: Script(steps, starts), n_envs=1, n_steps=len(steps), **settings)
    trainer.learners[0].estimator.value = lambda obs, memory: obs.squeeze(-1) * 1
    return estimated(trainer).batch.estimate


@pytest.mark.parametrize("algorithm", ["ppo", "a2c"])
@pytest.mark.parametrize("mid_rollout", [False, True])
@pytest.mark.parametrize(
    ("terminated", "bootstrap", "target"), [(False, True, 10.9), (True, True, 1), (False, False, 1)]
)
def test_a_time_limit_bootstraps_from_the_final_observation(
    algorithm, mid_rollout, terminated, bootstrap, target
):
    steps = [(10.0, 1, terminated, True)] + [(5.0, 0, False, False)] * mid_rollout
    estimate = estimate_with_value_equal_to_obs(
        steps, (7.0, 2.0), algorithm=algorithm, bootstrap_timeouts=bootstrap
    )
    assert estimate.target[0, 0].item() == pytest.approx(target)


@pytest.mark.parametrize("algorithm", ["ppo", "a2c"])
def test_a_time_limit_cuts_the_advantage(algorithm):
    steps = [(0.0, 1, False, True), (0.0, 100, False, False)]
    estimate = estimate_with_value_equal_to_obs(
        steps, (0.0,), algorithm=algorithm, gamma=0.5, gae_lambda=1
    )
    assert estimate.advantage.tolist() == [[1, 100]]


def three_step_episodes():
    return Script([(1.0, 1, False, False), (2.0, 1, False, False), (3.0, 1, True, False)])


def test_no_reset_step_is_trained_on():
    trainer = trained(1, three_step_episodes, n_envs=1, n_steps=8)
    assert trainer.learners[0].batch.obs.flatten().tolist() == [0, 1, 2, 0, 1, 2, 0, 1]
    assert trainer.learners[0].rollout.reward.flatten().tolist() == [1] * 8
    assert trainer.learners[0].rollout.final_obs.flatten().tolist() == [1, 2, 3, 1, 2, 3, 1, 2]


@pytest.mark.parametrize("n_steps", [2, 3, 9])
def test_every_episode_is_counted_whole_and_in_raw_rewards(n_steps):
    trainer = make_trainer(three_step_episodes, n_envs=4, n_steps=n_steps, normalize_reward=True)
    count = 0
    for _ in range(18 // n_steps):
        trainer.iterate(measure=True)
        row = trainer.metrics()
        count += row["episodes"][0]
        if row["episodes"][0]:
            assert (row["episode_return"], row["episode_length"]) == ([3], [3])
        else:
            assert np.isnan(row["episode_return"]).all()
    assert count == 4 * 6


def test_the_reward_scalers_return_restarts_with_the_episode():
    steps = [(0.0, 1, False, False), (0.0, 1, False, True), (0.0, 1, False, False)]
    trainer = trained(1, lambda: Script(steps), n_envs=2, n_steps=3, normalize_reward=True)
    scaler = trainer.learners[0].estimator.reward_scaler
    assert scaler.running_return.flatten().tolist() == [1, 1]
    assert scaler.moments.count.item() == 6
    assert scaler.moments.var.item() == pytest.approx(np.var([1, 1.99, 1]))


def test_observation_statistics_match_numpy_and_keep_float64_precision():
    def make():
        env = Script([(1e9 + 2, 0, False, False), (1e9, 0, False, False)], (1e9,))
        env.observation_space = type(env.observation_space)(0, np.inf, (1,), np.float64)
        return env

    trainer = trained(3, make, n_steps=4, normalize_obs=True)
    prepared = trainer.learners[0].policy.prepare(
        torch.tensor([[[1e9], [1e9 + 2]]], dtype=torch.float64)
    )
    assert prepared.flatten().tolist() == pytest.approx([-1, 1], abs=1e-5)
    assert trainer.learners[0].policy.obs_moments.count.item() == 3 * 4 * 5
