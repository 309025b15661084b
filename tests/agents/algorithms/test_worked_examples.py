"""Values worked out by hand from the papers' equations."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import tensor

from helpers import kernels_if, ppo_settings
from seedbed.agents.algorithms.a2c import a2c_objective, n_step_advantage
from seedbed.agents.algorithms.d_ppo import cross_terms, survivors_of
from seedbed.agents.algorithms.ppo import (
    adapt_kl_coef,
    clip_objective,
    kl_objective,
    unconstrained_objective,
)
from seedbed.agents.algorithms.spo import spo_objective
from seedbed.agents.models.distributions import Categorical, Gaussian
from seedbed.agents.on_policy.critic import ValuedSteps, gae
from seedbed.agents.ops.tensors import weighted_variance
from seedbed.agents.settings.scalars import Scalars

RATIO, ADVANTAGE, EPS = tensor([[1.5, 0.5, 1.1, 0.7]]), tensor([[1, 1, -2, -1.0]]), tensor([[0.2]])
SURROGATE = tensor([[3, 2, 1, 0.5, -0.5, -1, -2, -2.5, 4, -1.5]])


def assert_values(actual, expected):
    assert actual.flatten().tolist() == pytest.approx(expected, abs=2e-6)


@pytest.mark.parametrize(
    ("objective", "terms", "slopes"),
    [
        (clip_objective, [1.2, 0.5, -2.2, -0.8], [0, 1, -2, 0]),
        (spo_objective, [0.875, -0.125, -2.25, -0.925], [-1.5, 3.5, -3, 0.5]),
    ],
)
def test_terms_and_slopes(objective, terms, slopes):
    ratio = RATIO.clone().requires_grad_()
    result = objective(ratio, ADVANTAGE, EPS)
    assert_values(result, terms)
    assert_values(torch.autograd.grad(result.sum(), ratio)[0], slopes)


def test_unconstrained_loss():
    assert_values(-unconstrained_objective(RATIO, ADVANTAGE).mean(), [0.225])


def test_both_branches_of_the_clip():
    loss = -clip_objective(tensor([[1.5, 1.5]]), tensor([[1.0, -1.0]]), EPS)
    assert_values(loss, [-1.2, 1.5])


def test_kl_penalty():
    old, new = (Categorical(tensor([[p]]).log()) for p in ([0.5, 0.5], [0.6, 0.4]))
    assert_values(old.kl(new), [0.020411])
    result = kl_objective(tensor(1.2), tensor(1.0), new, old, tensor([[1.0], [3.0]]))
    assert_values(result, [1.179589, 1.138767])


def test_the_adaptive_weight_doubles_halves_or_stays():
    scalars = Scalars([ppo_settings()] * 3)
    adapt_kl_coef(tensor([[0.020411], [0.005], [0.01]]), torch.ones(3, 1), scalars)
    assert_values(scalars.kl_coef, [2, 0.5, 1])


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(
    ("rule", "expected"),
    [(gae, [2.533946, 1.741569, 0.898]), (n_step_advantage, [2.66416, 1.78602, 0.898])],
)
def test_advantages(rule, expected, fused):
    columns = ([1.0, 1, 1], [0.5, 0.4, 0.3], [0.4, 0.3, 0.2], [False] * 3)
    steps = ValuedSteps(*(tensor(column).view(1, 3, 1, 1) for column in columns))
    scalars = SimpleNamespace(gamma=tensor([[0.99]]), gae_lambda=tensor([[0.95]]))
    with kernels_if(fused):
        assert_values(rule(steps, scalars), expected)


def test_a2c_and_ppo_share_a_gradient_but_not_a_loss():
    logits, advantage = torch.zeros(1, 1, 2, requires_grad=True), tensor([[2.0]])
    log_prob = Categorical(logits).log_prob(tensor([[0]]))
    a2c = -a2c_objective(log_prob, advantage)
    ppo = -clip_objective((log_prob - log_prob.detach()).exp(), advantage, EPS)
    for loss, value in ((a2c, 1.386294), (ppo, -2)):
        assert_values(loss, [value])
        assert_values(torch.autograd.grad(loss, logits, retain_graph=True)[0], [-1, 1])


def test_dropout_example():
    everyone = torch.ones(1, 10, dtype=torch.bool)
    phi = cross_terms(SURROGATE, everyone)
    assert_values(phi, [0, 2, 2, 1.25, -1.75, -4, -10, -13.75, -4, -6.75])
    kept = survivors_of(SURROGATE, everyone, tensor([[0.2]]))
    assert (~kept[0]).nonzero().flatten().tolist() == [0, 6, 7]
    assert_values(weighted_variance(SURROGATE, everyone.float()), [4.31])
    assert_values(weighted_variance(SURROGATE, kept.float()), [3.122449])


@pytest.mark.parametrize("seed", range(20))
def test_dropout_follows_the_plain_rule_and_its_bound_holds(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(rng.normal(size=(3, 1)), 1, (3, 41))
    kept, ratios = rng.random((3, 41)) < 0.8, rng.choice([0.1, 0.2, 0.25, 0.5], (3, 1))
    survivors = survivors_of(tensor(values), tensor(kept), tensor(ratios).float())
    all_phi = cross_terms(tensor(values), tensor(kept)).numpy()
    for run in range(3):
        x = values[run, kept[run]]
        phi, expected = x * (x.sum() - x), np.zeros(len(x), bool)
        for group in (phi < 0, phi >= 0):
            if group.any():
                expected[group] = phi[group] > np.quantile(phi[group], ratios[run, 0])
        assert survivors[run, kept[run]].tolist() == expected.tolist()
        assert not survivors[run, ~kept[run]].any()
        slack = (x**2).mean() - all_phi[run].sum() / len(x) ** 2 - x.var()
        assert slack == pytest.approx((x**2).mean() / len(x))


def test_distributions_agree_with_torch():
    generator = torch.Generator().manual_seed(0)
    a, b, c, d, x = torch.randn(5, 2, 7, 3, generator=generator)
    normal = torch.distributions.Normal
    cases = [
        (Categorical(a), Categorical(b), x.argmax(-1)),
        (Gaussian(a, b), Gaussian(c, d), x),
    ]
    references = [
        [torch.distributions.Categorical(logits=logits) for logits in (a, b)],
        [torch.distributions.Independent(normal(m, s.exp()), 1) for m, s in ((a, b), (c, d))],
    ]
    for (p, q, action), (their_p, their_q) in zip(cases, references, strict=True):
        torch.testing.assert_close(p.log_prob(action), their_p.log_prob(action))
        torch.testing.assert_close(p.entropy(), their_p.entropy())
        torch.testing.assert_close(p.kl(q), torch.distributions.kl_divergence(their_p, their_q))
