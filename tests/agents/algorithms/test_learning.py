"""Probe envs, whose right values and actions are known, and the details of an update."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from helpers import Bandit, Script, make_trainer, slow_unless_core, trained, weights
from seedbed.experiments.catalog import ALGORITHMS

FOR_ANY_ENV = [name for name, algorithm in ALGORITHMS.items() if not algorithm.requires]
every_algorithm = pytest.mark.parametrize("algorithm", list(map(slow_unless_core, FOR_ANY_ENV)))


def solve(env, algorithm, **settings):
    common = {"n_envs": 4, "n_steps": 8, "steps": 32 * 250, "learning_rate": 2e-3}
    return trained(250, env, algorithm, **common | settings)


def values(trainer, *observations):
    return (
        trainer.learners[0].estimator.value(torch.tensor(observations).view(1, -1, 1))[0].tolist()
    )


def distribution(trainer):
    return trainer.learners[0].policy(torch.tensor([[[-1.0], [1.0]]]))[0]


@every_algorithm
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([(0.0, 1, True, False)], [1]),
        ([(1.0, 0, False, False), (1.0, 1, True, False)], [0.5, 1]),
        ([(0.0, 1, False, True)], [2]),
    ],
    ids=["one step", "discounted", "endless under a time limit"],
)
def test_the_critic_finds_the_true_values(algorithm, steps, expected):
    trainer = solve(lambda: Script(steps), algorithm, gamma=0.5)
    if algorithm == "sp3o":
        expected = expected[:1]  # its critic never trains on an episode's last state
    assert values(trainer, 0.0, 1.0)[: len(expected)] == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [slow_unless_core(name, {}) for name in FOR_ANY_ENV]
    + [("ppo", {"trust_region": form}) for form in ("fixed-kl", "adaptive-kl", "none")],
)
def test_the_policy_finds_the_best_action_for_each_observation(algorithm, settings):
    trainer = solve(Bandit, algorithm, **settings)
    assert distribution(trainer).log_probs.exp()[0].diagonal().min() > 0.95
    assert values(trainer, -1.0, 1.0) == pytest.approx([1, 1], abs=0.08)


@every_algorithm
def test_continuous_actions_are_learnt_within_shifted_bounds(algorithm):
    def make():
        return Bandit(lambda obs, a: -(((a[0] - 15 - 2 * obs) / 5) ** 2), Box(10, 20, (1,)))

    trainer = solve(make, algorithm, log_std_init=-1.0)
    best = trainer.learners[0].policy.head.to_env(distribution(trainer).mode())
    assert best.flatten().tolist() == pytest.approx([13, 17], abs=0.5)


def test_the_env_gets_a_clipped_action_and_the_update_the_sampled_one():
    class Meddler(Script):
        action_space = Box(-1, 1, (1,))

        def step(self, action):
            assert -1 <= action[0] <= 1
            action[:] = 0
            return super().step(action)

    def make():
        return Meddler([(0.5, 1, False, False)])

    trainer = trained(1, make, n_epochs=1, minibatch_size=None)
    assert trainer.learners[0].rollout.action.abs().max() > 1.5
    assert trainer.metrics()["ratio_deviation"][0] < 1e-6


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_the_ratio_is_one_before_the_first_step(env):
    trainer = trained(3, env, n_epochs=1, minibatch_size=None, normalize_obs=True)
    assert trainer.metrics()["max_ratio_deviation"][0] < 1e-6


@every_algorithm
@pytest.mark.parametrize("fused", [True, False])
def test_a_minibatch_of_one_and_equal_advantages_stay_finite(algorithm, fused):
    settings = {"minibatch_size": 64, "n_steps": 13, "normalize_advantage": True, "fused": fused}
    for env in ("CartPole-v1", lambda: Script([(0.0, 0, True, False)])):
        trainer = trained(2, env, algorithm, **settings)
        assert trainer.health.alive.all() and weights(trainer).isfinite().all()


def test_schedules_fall_linearly():
    trainer, seen = make_trainer(steps=4 * 65, clip_schedule="linear", learning_rate=0.004), []
    for _ in range(4):
        trainer.iterate(measure=True)
        row = trainer.metrics()
        seen += row["learning_rate"] + row["clip_range"]
    assert seen == pytest.approx([0.004, 0.2, 0.003, 0.15, 0.002, 0.1, 0.001, 0.05])


def test_the_max_form_of_value_clipping_takes_the_larger_error():
    trainer = trained(1, n_envs=1, n_steps=2, clip_range_vf=0.5)
    trainer.learners[0].estimator.value = lambda obs, memory: torch.tensor([[2.0, 2.0]])
    estimate = replace(
        trainer.learners[0].batch.estimate,
        value=torch.zeros(1, 2),
        target=torch.tensor([[3.0, -1.0]]),
    )
    loss = trainer.learners[0].estimator.loss(
        replace(trainer.learners[0].batch, estimate=estimate), trainer.learners[0].scalars
    )
    assert loss.tolist() == [[2.5**2, 3.0**2]]


def test_diagnostics_match_a_direct_calculation():
    trainer = trained(1, "Pendulum-v1", n_epochs=1, learning_rate=0.01)
    trainer.metrics()
    batch = trainer.learners[0].batch
    with torch.no_grad():
        log_ratio = (
            trainer.learners[0].policy(batch.obs)[0].log_prob(batch.action) - batch.old_log_prob
        )
    ratio = log_ratio.exp().numpy()[0]
    trainer.learners[0].scalars.learning_rate.zero_()
    trainer.learners[0].gradient_step(
        trainer.health, torch.arange(65)[None], torch.ones(1, 65), True
    )
    expected = {
        "approx_kl": np.mean(ratio - 1 - np.log(ratio)),
        "ratio_deviation": np.abs(ratio - 1).mean(),
        "max_ratio_deviation": np.abs(ratio - 1).mean(),
        "clip_fraction": (np.abs(ratio - 1) > 0.2).mean(),
        "surrogate_variance": np.var(ratio * batch.estimate.advantage.numpy()),
    }
    row = trainer.metrics()
    assert {name: row[name][0] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert expected["clip_fraction"] > 0


def test_correlated_noise_keeps_its_distribution():
    def make():
        return Bandit(lambda *_: 0, Box(-np.inf, np.inf, (1,)))

    trainer = make_trainer(make, n_envs=100, n_steps=50, noise_correlation=0.8)
    noise = torch.cat([trainer.collect()[0].action[0, :, :, 0, 0].clone() for _ in range(2)])
    assert noise.std().item() == pytest.approx(1, abs=0.05)
    assert (noise[1:] * noise[:-1]).mean().item() == pytest.approx(0.8, abs=0.06)
    assert (noise[50] * noise[49]).mean() > 0.5  # also from one rollout to the next


def test_sampled_actions_follow_the_probabilities():
    trainer = make_trainer("Acrobot-v1", n_envs=200, n_steps=100)
    net = trainer.learners[0].policy.net
    matrix, bias = net.layers(net.weights.data)[-1]
    matrix.zero_()
    bias.copy_(torch.tensor([0.1, 0.3, 0.6]).log())
    shares = trainer.collect()[0].action.flatten().bincount() / 20_000
    assert shares.tolist() == pytest.approx([0.1, 0.3, 0.6], abs=0.01)
