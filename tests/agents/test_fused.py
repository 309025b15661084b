"""The CPU fast path against plain torch, which is the definition."""

import random
from dataclasses import replace

import pytest
import torch

from helpers import trained, weights
from seedbed import PPO
from seedbed.agents import collector
from seedbed.agents.algorithms import ALGORITHMS
from seedbed.agents.fused import replay
from seedbed.agents.fused.replay import Replayed
from seedbed.agents.networks import MLP
from seedbed.agents.settings import Settings
from seedbed.envs.streams import Stream


@pytest.mark.parametrize("seed", range(24))
def test_the_mlp_kernels_match_autograd(seed):
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    hidden = [rng.choice([32, 64, 96, 128]) for _ in range(rng.randint(1, 4))]
    sizes = (rng.choice([1, 3, 17, 70]), *hidden, rng.choice([1, 2, 5, 40]))
    settings = Settings(activation=rng.choice(["tanh", "relu"]), ortho_init=False)
    if seed % 2:
        activation = rng.choice(["tanh", "relu", "silu", "silu"])
        settings = replace(settings, activation=activation, layer_norm=seed % 4 == 1)
    x = 3 * torch.randn(3, rng.choice([1, 2, 7, 64, 65, 131]), sizes[0], generator=generator)
    direction = torch.randn(*x.shape[:2], sizes[-1], generator=generator)
    results = []
    for fused in (True, False):
        mlp = MLP(sizes, 1.0, replace(settings, fused=fused), Stream(range(3), "test"))
        y = mlp(x)
        assert ("Differentiable" in y.grad_fn.next_functions[0][0].name()) == fused
        with torch.no_grad():
            unrecorded = mlp(x)
        results.append((y, unrecorded, torch.autograd.grad(y, mlp.weights, direction)[0]))
    torch.testing.assert_close(*results, atol=5e-5, rtol=1e-4)


@pytest.mark.parametrize("algorithm", [k for k, x in ALGORITHMS.items() if not x.requires])
@pytest.mark.parametrize("env", ["Acrobot-v1", "Pendulum-v1"])
def test_training_matches_plain_torch_and_is_replayed(algorithm, env):
    settings = {"normalize_obs": True, "normalize_reward": True, "clip_range_vf": 0.2}
    fast, plain = (trained(3, env, algorithm, (0, 1), fused=f, **settings) for f in (True, False))
    torch.testing.assert_close(weights(fast), weights(plain), atol=1e-5, rtol=0)
    rows = fast.metrics(), plain.metrics()
    for row in rows:  # the reciprocal of a KL near 0 magnifies rounding
        row["data_to_divergence"] = [1 / x for x in row["data_to_divergence"]]
    torch.testing.assert_close(*rows, atol=1e-4, rtol=1e-3, equal_nan=True)
    [own] = fast.learners
    for phase in (fast.collect, fast.collector.play, own.estimate, own.minibatches, own.learn):
        assert all(tape.program for tape in phase.tapes.values())


OPERATIONS = [
    lambda x, y: x + y,
    lambda x, y: x - 0.5 * y,
    lambda x, y: torch.add(x, y, alpha=3),
    lambda x, y: 2 - x * y,
    lambda x, y: x / (y.abs() + 1),
    lambda x, y: torch.div(x, y.abs() + 1, rounding_mode="floor"),
    lambda x, y: (x.square() + 1).sqrt() + (y.square() + 1).reciprocal(),
    lambda x, y: x.abs().pow(1.5) * y.sign(),
    lambda x, y: x.tanh().exp() + (y.abs() + 1).log(),
    lambda x, y: x.sigmoid() * y.relu(),
    lambda x, y: torch.where(x > y, x, 0.5),
    lambda x, y: torch.where((x >= 0.1) & ~(y < 0.3) | (x != y) ^ (x <= 1), x, y),
    lambda x, y: torch.minimum(x, y) + torch.maximum(x, -y),
    lambda x, y: x.clamp(-0.5, 0.7) + x.clamp(min=y) + y.clamp(max=0),
    lambda x, y: x.clamp(-y.abs(), y.abs()),
    lambda x, y: x.masked_fill(y > 0, 2.0),
    lambda x, y: x + y.sum(0) + y.sum(-1, keepdim=True) + y.sum(),
    lambda x, y: x * y.mean(1, keepdim=True) + y.amax((0, 2), keepdim=True),
    lambda x, y: x * (y > 0).sum(1, keepdim=True) + (y > 1).any(-1, keepdim=True),
    lambda x, y: x.log_softmax(-1) + y.log_softmax(1) + y.softmax(0),
    lambda x, y: x + x.gather(-1, y.argmax(-1, keepdim=True)),
    lambda x, y: x.index_select(1, y[0, :, 0].argsort()),
    lambda x, y: x.sort(1).values + y.sort(descending=True).values,
    lambda x, y: torch.cat([x[:, 1:], y[:, :1]], 1) + torch.stack([x, y], 1).sum(1),
    lambda x, y: (x.double() * y).float().to(x.dtype) + (3 * y.detach()).long(),
    lambda x, y: x + ((y.detach() * 99).long() >> 2 & 5) / 4,
    lambda x, y: (x.mT.contiguous() + y.mT).mT + y[:1, :, :1],
    lambda x, y: x.clone().mul_(y).add_(1) + torch.zeros_like(x).add_(y),
    lambda x, y: x + torch.tensor(0.25).add_(y.detach().mean()),
    lambda x, y: x + (y.detach() / (y > 0)).nan_to_num().clamp(-2, 2),
    lambda x, y: (x @ y.mT).mean(-1, keepdim=True) + x.cumsum(1) / 9,
]


@pytest.mark.parametrize("seed", range(4 * len(OPERATIONS)))
def test_random_programs_and_their_gradients_replay_as_torch_runs_them(seed):
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    shape = rng.choice([(2, 3, 5), (1, 1, 1), (3, 17, 2), (2, 2, 700), (5, 40, 33)])
    operations = [OPERATIONS[seed % len(OPERATIONS)], *rng.choices(OPERATIONS, k=2)]

    def program(x, y):
        x = x.detach().requires_grad_()
        result = x
        for operation in operations:
            result = operation(result, y) + 0.1 * operation(y, x)
        return result.detach(), torch.autograd.grad(result.sum(), x)[0]

    replayed = Replayed(program)
    for _ in range(3):
        x, y = torch.randn(2, *shape, generator=generator, dtype=torch.float64)
        x, y = (x.float(), y.float()) if seed % 2 else (x, y)
        for ours, theirs in zip(replayed(x, y), program(x, y), strict=True):
            scale = 1 + theirs.abs().max().item()
            close = (ours - theirs).abs() <= 1e-4 * scale
            assert close.float().mean() > 0.999  # rounding may tip a comparison
    assert all(tape.program for tape in replayed.tapes.values())


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x.sum().item(),
        lambda x: x * 2 if x.sum() > 0 else -x,
        lambda x: x * sum(x.tolist()),
        lambda x: x * float(x.numpy().max()),
        lambda x: x * len(x[x > 0]),
    ],
)
def test_a_function_that_reads_values_still_gives_right_answers(function):
    replayed = Replayed(function)
    for values in ([1.0, 2.0], [-3.0, 1.0], [4.0, 4.0]):
        assert torch.equal(replayed(torch.tensor(values)), function(torch.tensor(values)))


def test_a_users_objective_that_reads_values_trains_as_in_plain_torch():
    def objective(ratio, advantage):
        return ratio * advantage * (1 + float(ratio.max().detach()))

    mine = replace(PPO, objective=objective)
    fast, plain = (trained(3, algorithm=mine, fused=fused) for fused in (True, False))
    torch.testing.assert_close(weights(fast), weights(plain), atol=1e-5, rtol=0)


@pytest.mark.parametrize("limit", [0, 100_000])
def test_phases_too_large_to_record_give_the_same_result(limit, monkeypatch):
    recorded = trained(3, trust_region="adaptive-kl", adaptive_kl_target=1e-5)
    monkeypatch.setattr(replay, "MAX_BYTES", limit)
    unrecorded = trained(3, trust_region="adaptive-kl", adaptive_kl_target=1e-5)
    assert not any(tape.program for tape in unrecorded.learners[0].learn.tapes.values())
    torch.testing.assert_close(weights(recorded), weights(unrecorded), atol=1e-5, rtol=0)


@pytest.mark.parametrize("segment", [1, 4])
def test_a_rollout_in_segments_equals_one_played_whole(segment, monkeypatch):
    settings = {"n_steps": 12, "normalize_obs": True, "memory_size": 8}
    whole = trained(3, **settings)
    monkeypatch.setattr(collector, "MAX_SEGMENT", segment)
    assert torch.equal(weights(trained(3, **settings)), weights(whole))
