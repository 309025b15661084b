"""The newer variants, against values worked out from their equations."""

import ast
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from torch import tensor

import seedbed
from helpers import Script, estimated, make_trainer, trained, weights
from seedbed.agents.algorithms import variants
from seedbed.agents.algorithms.variants import (
    band_po,
    bounded_po,
    discovered_po,
    ripo,
    scheduled_noise,
    sp3o,
)
from seedbed.agents.algorithms.variants.vc_ppo import decoupled_gae
from seedbed.agents.on_policy.critic import ValuedSteps
from seedbed.experiments.catalog import VARIANTS
from seedbed.experiments.claims.probes import lake


def close(actual, expected, tolerance=2e-6):
    assert actual.flatten().tolist() == pytest.approx(expected, abs=tolerance)


def test_discovered_losses_and_slopes():
    ratio = tensor([1.5, 3, 0.5, 0.8, 0.5, 1.5, 0.55938], requires_grad=True)
    advantage = tensor([1.0, 2, 1, -1, -1, -1, -1])
    result = discovered_po.discovered_objective(ratio, advantage, tensor(2.0), tensor(0.6))
    close(-result[:6], [-1.489837, -3.928055, -0.5, 0.809749, 0.701457, 1.5])
    slopes = torch.autograd.grad(result.sum(), ratio)[0]
    close(slopes, [0.940015, 0.141302, 1, -0.841885, 0.343109, -1, 0], 5e-6)


def test_with_one_step_per_rollout_discovered_po_is_ppo():
    settings = {"n_epochs": 1, "minibatch_size": None}
    ours, ppo = (trained(2, "Pendulum-v1", name, **settings) for name in ("discovered-po", "ppo"))
    torch.testing.assert_close(weights(ours), weights(ppo), atol=1e-6, rtol=0)


def test_bounded_losses():
    median, ratio = tensor([1.5, 1.5, 2.5, 1.5]), tensor([1.1, 1.5, 1.1, 1.1])
    temperature, target = tensor([0.001, 0.001, 0.001, 1]), tensor(2.0)
    result = bounded_po.bounded_objective(
        ratio, target, tensor(1.0), median, tensor(0.3), temperature
    )
    close(-result, [0.2, 0.2, 0.4, 0.026524])
    close(bounded_po.median_loss(target, median), [0.724077] * 4)


def bounded_step(policy, q, temperature):
    """The target ratios, which the objective gives at a ratio of 0 and a weight of 1."""

    def wanted(median):
        numbers = (0.0, q, q - 1, median, 0.3, temperature)
        return -bounded_po.bounded_objective(
            *(tensor(x, dtype=torch.float64) for x in numbers)
        ).numpy()

    median = brentq(lambda u: policy @ wanted(u) - 1, q.min() - 1, q.max() + 1, xtol=1e-14)
    return policy * wanted(median), median


def test_the_bounded_bandit_and_the_median_that_its_loss_learns():
    old, q = np.array([0.25, 0.25, 0.5]), np.array([0.0, 1, 3])
    new, median = bounded_step(old, q, 1.0)
    assert [*new, median] == pytest.approx([0.196572, 0.222019, 0.581409, 1.78398], abs=1e-6)
    u = tensor(median, requires_grad=True)
    close(torch.autograd.grad(bounded_po.median_loss(tensor(q), u) @ tensor(old), u)[0], [0])


@pytest.mark.parametrize("seed", range(3))
def test_exact_bounded_steps_never_lower_the_value_of_any_state(seed):
    rng = np.random.default_rng(seed)
    moves, rewards = rng.dirichlet(np.ones(5), (5, 3)), rng.normal(size=(5, 3))
    policy, values = np.full((5, 3), 1 / 3), []
    for _ in range(8):
        steps = np.einsum("sa,sat->st", policy, moves)
        values.append(np.linalg.solve(np.eye(5) - 0.9 * steps, (policy * rewards).sum(1)))
        q = rewards + 0.9 * moves @ values[-1]
        policy = np.array([bounded_step(*pair, 0.1)[0] for pair in zip(policy, q, strict=True)])
        assert policy.sum(1) == pytest.approx(1)
    assert (np.diff(values, axis=0) > 0).all()


def test_bands():
    p, delta = tensor([0.01, 0.08, 0.5, 0.9]), tensor(0.05)
    kl, widened = (torch.stack(f(p, delta)) for f in (band_po.kl_bounds, ripo.ripo_bounds))
    close(kl[0], [0.002497, 0.261696, 0.691516, 0.866579])
    close(kl[1], [7.809846, 2.410554, 1.308484, 1.076357])
    close(widened, [0.5, 0.5, 0.683772, 0.764298, 3.236068, 1.790569, 1.316228, 1.235702])
    close(
        torch.stack(band_po.kl_bounds(tensor([0.0, 1]), delta)), [0, math.exp(-0.05), 100, 1], 1e-5
    )
    close(-band_po.banded_objective(tensor(2.0), tensor(1.0), *kl[:, 1]), [-2])
    close(-ripo.ripo_objective(tensor(2.0), tensor(1.0), p[1].log(), delta), [-1.790569])


def test_each_sample_carries_the_band_of_its_own_action():
    batch = estimated(
        make_trainer("Acrobot-v1", "band-po", (0, 1), {"band_delta": (0.02, 0.2)})
    ).batch
    p = batch.old_log_prob.exp()
    for ratio in (batch.estimate.notes[name] for name in ("low", "high")):
        kl = -p * ratio.log() - (1 - p) * ((1 - ratio * p) / (1 - p)).log()
        torch.testing.assert_close(kl, tensor([[0.02], [0.2]]).expand_as(kl), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("algorithm", "env"),
    [("band-po", "Pendulum-v1"), ("ripo", "Pendulum-v1"), ("scheduled-noise", "CartPole-v1")],
)
def test_the_wrong_kind_of_action_is_refused(algorithm, env):
    with pytest.raises(seedbed.UsageError, match=algorithm):
        seedbed.train(algorithm, env)


def test_the_noise_follows_its_schedule_and_stays_put_in_an_update():
    progress = tensor([0, 0.2, 0.4, 0.6, 0.79, 0.8, 1])
    close(scheduled_noise.scheduled_std(progress), [0.2, 0.15, 0.1, 0.075, 0.05125, 0.04, 0.04])
    own = {"first_std": (0.2, 1.0, 0.2), "std_decay": (1.0, 1.0, 0.0)}
    learner = trained(3, "Pendulum-v1", "scheduled-noise", (0, 0, 0), own).learners[0]
    for log_std in (learner.policy.log_std, learner.batch.old_dist.log_std[:, 0]):
        close(log_std.exp(), [0.15, 0.75, 0.2])  # the third of ten rollouts


def test_two_lambdas():
    columns = ([0.0, 0, 1], [0.2, 0.4, 0.5], [0.4, 0.5, 0], [False, False, True])
    steps = ValuedSteps(*(tensor(column).view(1, 3, 1, 1) for column in columns))
    for critic, targets in ((1.0, [1, 1, 1]), (0.95, [0.94625, 0.975, 1])):
        numbers = {"gamma": 1.0, "gae_lambda": 0.95, "critic_lambda": critic}
        found = decoupled_gae(
            steps, SimpleNamespace(**{k: tensor([x]) for k, x in numbers.items()})
        )
        close(found[0], [0.74625, 0.575, 0.5])
        close(found[1], targets)


def test_only_the_critic_learns_during_the_warm_up():
    trainer = make_trainer("CartPole-v1", "vc-ppo", (0, 0), {"warm_up": (0.15, 0.0)})
    parts, moved = (trainer.policies[0], trainer.learners[0].estimator), []
    for _ in range(3):
        before = [weights(part) for part in parts]
        trainer.iterate()
        moved.append(
            [(weights(x) != old).any(1).tolist() for x, old in zip(parts, before, strict=True)]
        )
    assert moved == [[[False, True], [True, True]]] * 2 + [[[True, True], [True, True]]]


@pytest.mark.parametrize(
    ("length", "anchors"),
    [(1, [0]), (3, [1]), (10, [3, 5, 8]), (16, [4, 9, 14]), (100, [30, 59, 89])],
)
def test_anchors(length, anchors):
    found = sp3o.is_anchor(torch.arange(length), tensor(float(length)))
    assert found.nonzero().flatten().tolist() == anchors


def test_the_sparse_loss_and_an_episode_that_spans_two_rollouts():
    episode = [(0.0, 0.0, False, False)] * 9 + [(0.0, 1.0, True, False)]
    trainer = make_trainer(lambda: Script(episode), "sp3o", n_envs=1, n_steps=13, minibatch_size=13)
    learner = estimated(trainer)
    anchor = learner.batch.estimate.notes["anchor"]
    assert anchor[0].nonzero().flatten().tolist() == [3, 5, 8, 11]
    term, errors = learner.terms[0], (torch.arange(10) / 10 - 1).square()
    close((term(anchor[:, :10], torch.ones(1, 10))["value_weight"] * errors).mean(), [0.26])
    assert not term(anchor[:, :3], torch.ones(1, 3))["value_weight"].any()
    anchor = estimated(trainer).batch.estimate.notes["anchor"]
    assert anchor[0, :7].nonzero().flatten().tolist() == [0, 2, 5]


def test_states_that_are_no_anchors_give_the_critic_no_gradient():
    learner = estimated(make_trainer("CartPole-v1", "sp3o"))
    target = learner.batch.estimate.target.requires_grad_()
    [pull] = torch.autograd.grad(learner.losses(learner.batch, False)["loss"].sum(), target)
    assert torch.equal(pull != 0, learner.batch.estimate.notes["anchor"])


def test_the_lakes_exact_value_is_its_share_of_successes():
    env = lake.Lake(2000, side=4)
    env.reset(0)
    playing, won = torch.ones(2000, dtype=torch.bool), 0
    while playing.any():
        _, reward, ended, *_ = env.step(None)
        won, playing = won + (reward * playing).sum(), playing & ~ended
    assert won.item() / 2000 == pytest.approx(lake.chain(4)[2][0].item(), abs=0.035)


@pytest.mark.parametrize("algorithm", VARIANTS, ids=lambda x: x.name)
def test_a_seed_trains_alike_alone_in_plain_torch_and_in_a_batch_on_the_fast_path(algorithm):
    env = "Pendulum-v1" if algorithm.name == "scheduled-noise" else "Acrobot-v1"
    alone = trained(3, env, algorithm, (7,), fused=False, learning_rate=3e-3)
    batch = trained(3, env, algorithm, (3, 7), learning_rate=3e-3)
    torch.testing.assert_close(weights(alone)[0], weights(batch)[1], atol=1e-4, rtol=0)


def test_the_variants_take_only_public_names_from_seedbed():
    for file in Path(variants.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            is_seedbeds = isinstance(node, ast.ImportFrom) and node.module.startswith("seedbed")
            if is_seedbeds and not node.module.startswith(variants.__name__):
                assert {x.name for x in node.names} <= {*seedbed.__all__}, file
