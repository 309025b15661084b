"""Runs that share a batch never influence one another."""

import itertools

import numpy as np
import pytest
import torch

import seedbed
from helpers import (
    EVERY_ALGORITHM,
    Script,
    enough_digits,
    estimated,
    make_trainer,
    ppo_settings,
    slow_unless_core,
    trained,
    weights,
)
from seedbed.agents.settings.core import per_run_names
from seedbed.experiments.catalog import ALGORITHMS

SEEDS = (0, 1, 2)
EVERYTHING = {"normalize_obs": True, "normalize_reward": True, "ent_coef": 0.01, "target_kl": 0.05}
_PENALIZED = {"trust_region": "adaptive-kl", "advantage_scope": "rollout", "clip_range_vf": 0.2}
_RANDOM_DROPS = {"drop_rule": "random", "noise_correlation": 0.5}
CASES = [
    *(slow_unless_core(name, env, {}) for name, env in EVERY_ALGORITHM),
    *(("ppo", env, _PENALIZED) for env in ("CartPole-v1", "Pendulum-v1")),
    *(("d-ppo", env, _RANDOM_DROPS) for env in ("CartPole-v1", "Pendulum-v1")),
]
every_case = pytest.mark.parametrize(("algorithm", "env", "extra"), CASES)


def state_of(trainer, runs):
    return {name: x[runs] for name, x in trainer.state_dict().items()}


def assert_identical(first, second):
    torch.testing.assert_close(first, second, atol=0, rtol=0)


@every_case
@pytest.mark.parametrize("fused", [True, False])
def test_another_runs_learning_rate_or_nan_changes_nothing(algorithm, extra, env, fused):
    settings = EVERYTHING | extra | {"fused": fused}

    def train(rate, poison=False):
        rates = {"learning_rate": (1e-3, rate, 1e-3)}
        trainer = trained(1, env, algorithm, SEEDS, rates, **settings)
        if poison:
            for parameter in trainer.parameters():
                parameter.data[1] = torch.nan
        for _ in range(2):
            trainer.iterate(measure=True)
        return trainer

    usual, faster, poisoned = train(1e-3), train(0.1), train(1e-3, poison=True)
    for other in (faster, poisoned):
        assert_identical(state_of(usual, [0, 2]), state_of(other, [0, 2]))
    assert not torch.equal(weights(usual)[1], weights(faster)[1])
    assert poisoned.health.alive.flatten().tolist() == [True, False, True]
    assert poisoned.health.reason(1) == "the gradient was not finite in update 2"


@every_case
@pytest.mark.parametrize("fused", [True, False])
def test_a_seed_alone_agrees_with_the_same_seed_anywhere_in_a_batch(algorithm, extra, env, fused):
    settings = EVERYTHING | extra | enough_digits(algorithm) | {"fused": fused}
    alone, batch = (trained(3, env, algorithm, seeds, **settings) for seeds in ((7,), (3, 0, 7)))
    torch.testing.assert_close(weights(alone)[0], weights(batch)[2], atol=2e-5, rtol=0)


@every_case
@pytest.mark.slow
def test_in_float64_they_agree_to_many_more_digits(algorithm, env, extra):
    settings = EVERYTHING | extra | {"precision": "float64"}
    alone, batch = (trained(3, env, algorithm, s, **settings) for s in ((7,), (3, 7)))
    assert weights(alone).dtype == torch.float64
    torch.testing.assert_close(weights(alone)[0], weights(batch)[1], atol=1e-11, rtol=0)


@pytest.mark.parametrize("name", per_run_names(type(ppo_settings())))
def test_each_per_run_setting_reaches_its_own_run(name):
    """With as many samples as runs, a scalar on the wrong axis would broadcast in silence."""
    settings = {
        **{"n_envs": 3, "n_steps": 3, "minibatch_size": 3, "n_epochs": 4, "learning_rate": 0.01},
        "trust_region": "adaptive-kl" if "kl_coef" in name or "adaptive" in name else "clip",
    }
    values, algorithm = (0.001, 0.6, 0.02), "d-ppo"
    if name in ("root_kl_coef", "surrogate_coef"):
        algorithm, settings["trust_region"] = "decentralized-po", "clip"
    env, kwargs = "Pendulum-v1", None
    for special in ("cppo", "ppo-lagrangian", "ppo-ewma"):
        if hasattr(ALGORITHMS[special].schema(), name) and not hasattr(seedbed.PPO.schema(), name):
            algorithm, env, kwargs = special, "seedbed/HazardReach-v0", {"max_episode_steps": 2}
            settings |= {"layer_norm": False, "multiplier_init": 1.0}
    if name == "advantage_span":
        values = (1.0, 6.0, 2.0)
    if name == "cost_limit":
        values = (0.0, 0.6, 0.02)  # Adam sees the sign of an excess, hardly its size
    batch = trained(3, env, algorithm, (5, 5, 5), {name: values}, kwargs, **settings)
    for run, value in enumerate(values):
        alone = trained(3, env, algorithm, (5,), None, kwargs, **settings | {name: value})
        torch.testing.assert_close(weights(alone)[0], weights(batch)[run], atol=1e-5, rtol=0)
    assert not torch.equal(weights(batch)[0], weights(batch)[1])


@pytest.mark.parametrize("fused", [True, False])
def test_an_early_stop_holds_weights_moments_and_count_of_one_run(fused):
    limits = {"target_kl": (1e-9, 1e9)}
    trainer = trained(1, "Pendulum-v1", "ppo", (0, 0), limits, n_epochs=3, fused=fused)
    assert trainer.learners[0].optimizer.count.flatten().tolist() == [1, 9]
    one_step = make_trainer("Pendulum-v1", fused=fused)
    learner = estimated(one_step)
    learner.gradient_step(one_step.health, *(x[0] for x in learner.minibatches(True)), False)
    torch.testing.assert_close(weights(trainer)[:1], weights(one_step))
    torch.testing.assert_close(
        state_of(trainer.learners[0].optimizer, [0]), learner.optimizer.state_dict()
    )
    # R8: the epochs that it skipped drew their numbers all the same.
    assert_identical(*trainer.learners[0].sampler.stream.position)


def test_each_run_has_orthogonal_weights_of_its_own():
    net = make_trainer(seeds=SEEDS).learners[0].policy.net
    (first, _), (hidden, bias), (head, _) = net.layers(net.weights.data)
    for product, gain in ((first @ first.mT, 2), (hidden @ hidden.mT, 2), (head.mT @ head, 1e-4)):
        expected = gain * torch.eye(product.shape[1]).expand_as(product)
        torch.testing.assert_close(product, expected, atol=1e-5 * gain, rtol=0)
    assert not bias.any() and len(hidden.flatten(1).unique(dim=0)) == 3


def test_each_run_and_epoch_has_a_permutation_of_its_own():
    trainer, orders = trained(1, seeds=SEEDS), []
    for _ in range(2):
        indices, kept = trainer.learners[0].minibatches(True)
        orders += [indices[:, run][kept[:, run] > 0].tolist() for run in range(3)]
    assert all(sorted(order) == list(range(65)) for order in orders)
    assert len(set(map(tuple, orders))) == 6


def test_dropping_by_weights_equals_deleting_the_samples():
    settings = {"n_epochs": 4, "minibatch_size": 11, "fused": False}
    settings |= {"drop_for_critic": True, "drop_minibatches": "full"}
    batch = make_trainer("Pendulum-v1", "d-ppo", (0, 1), {"drop_ratio": (0.1, 0.4)}, **settings)
    ragged = make_trainer("Pendulum-v1", "ppo", (1,), **settings)
    whole, cut = estimated(batch), estimated(ragged)
    sizes = []
    for epoch in range(4):
        indices, kept = whole.minibatches(epoch == 0)
        for minibatch in zip(indices, kept, strict=True):
            whole.gradient_step(batch.health, *minibatch, False)
        survivors = indices[:, 1][kept[:, 1] > 0]
        sizes.append(len(survivors))
        for part in survivors.split(11):
            cut.gradient_step(ragged.health, part[None], torch.ones(1, len(part)), False)
    assert sizes[0] == 65 and sizes[0] > sizes[1] > sizes[2] >= sizes[3] >= 11
    assert whole.optimizer.count[0] > whole.optimizer.count[1] == cut.optimizer.count[0]
    torch.testing.assert_close(weights(batch)[1], weights(ragged)[0], atol=1e-6, rtol=0)


def test_d_ppo_that_drops_nothing_is_ppo():
    assert_identical(weights(trained(3, algorithm="d-ppo", drop_ratio=0)), weights(trained(3)))


def test_random_dropping_keeps_as_many_samples_but_other_ones():
    rule, blind = (
        trained(1, algorithm="d-ppo", drop_rule=name).learners[0] for name in ("raw", "random")
    )
    assert rule.sampler.kept.sum() == blind.sampler.kept.sum() < 65
    assert not torch.equal(rule.sampler.kept, blind.sampler.kept)


@pytest.mark.parametrize("field", ["observation", "reward"])
def test_an_envs_nan_is_named_before_it_changes_anything(field):
    numbers = itertools.count(-2)  # the first two envs are made to read the spaces

    def make():
        steps = [(0.1 * k, 1.0, False, False) for k in range(30)]
        if next(numbers) == 4 + 2:
            steps[6] = (np.nan, 1, False, False) if field == "observation" else (0, np.inf, 0, 0)
        return Script(steps)

    settings = {"n_envs": 4, "n_steps": 5, "normalize_obs": True, "normalize_reward": True}
    trainer = trained(1, make, seeds=(0, 1), **settings)
    parts = (
        trainer.learners[0].policy,
        trainer.learners[0].estimator,
        trainer.learners[0].optimizer,
    )
    before = [state_of(part, [1]) for part in parts]
    for _ in range(2):
        trainer.iterate()
    assert trainer.health.reason(1) == f"env 2 returned a non-finite {field} on its step 7"
    assert_identical(before, [state_of(part, [1]) for part in parts])
    assert trainer.health.reason(0) is None and weights(trainer).isfinite().all()


def test_counters_are_64_bit():
    trainer = make_trainer(steps=65 * 2**33, learning_rate=1.0)
    trainer.health.iterations.fill_(2**32)
    trainer.learners[0].optimizer.count.fill_(2**32)
    trainer.iterate()
    assert trainer.learners[0].scalars.learning_rate.item() == 0.5
    assert trainer.health.iterations.item() == 2**32 + 1
    assert trainer.learners[0].optimizer.count.item() == 2**32 + 6
