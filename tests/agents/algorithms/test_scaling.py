"""PPO-EWMA, the rescaling rules, and everything that is done in pieces at a large scale."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

import seedbed
from helpers import QUICK, cli, kernels_if, make_trainer, ppo_settings, trained, weights
from seedbed.agents.accel.cpu.layers import cores
from seedbed.agents.algorithms.ppo_ewma import decoupled_objective
from seedbed.agents.experience import episodes, minibatches
from seedbed.agents.on_policy.batch import Estimate
from seedbed.agents.saving.checkpoints import read_checkpoint
from seedbed.envs import streams
from seedbed.envs.registry import find_env
from seedbed.experiments.planning.rescaling import rescaled


@pytest.mark.parametrize(
    ("new", "anchor", "behaviour", "advantage", "loss"),
    [
        (0.5, 0.4, 0.25, 1, -1.92),
        (0.5, 0.4, 0.25, -1, 2.0),
        (0.44, 0.4, 0.25, 1, -1.76),
        (0.3, 0.4, 0.25, -1, 1.28),
        (0.5, 0.25, 0.25, 1, -1.2),
        (0.5, 0.5, 0.001, -1, 100),
        (0.6, 0.4, 0.5, 1, -0.96),
        (0.6, 0.4, 0.5, -1, 1.2),
    ],
)
def test_ewmas_loss_of_the_worked_examples(new, anchor, behaviour, advantage, loss):
    logs = torch.tensor([new, behaviour, anchor]).log()
    found = decoupled_objective(*logs, torch.tensor(advantage), torch.tensor(0.2))
    assert -found.item() == pytest.approx(loss, rel=1e-5)


def test_ewmas_gradient_is_finite_far_from_the_anchor():
    log_prob = torch.tensor([0.0, 0, -300, -300], requires_grad=True)
    anchor, advantage = torch.tensor([-300.0, -300, 0, 0]), torch.tensor([1.0, -1, 1, -1])
    found = decoupled_objective(log_prob, log_prob.detach(), anchor, advantage, torch.tensor(0.2))
    assert torch.autograd.grad(found.sum(), log_prob)[0].tolist() == [0, -1, 1, 0]


@pytest.mark.parametrize(
    ("age", "expected"), [(8.0, (0.529412, 1.078341, 1.646653)), (1.0, (0.666667, 1.428571))]
)
def test_the_anchor_of_the_worked_examples_and_a_run_that_sits_out(age, expected):
    learner = make_trainer(algorithm="ppo-ewma", seeds=(0, 1), anchor_age=age).learners[0]
    anchor, policy = learner.terms[0], learner.policy.requires_grad_(False)
    policy.net.weights.zero_()
    anchor.before_rollout(policy, learner.scalars)
    for position, average in enumerate(expected, 1):
        policy.net.weights.fill_(position)
        anchor.after_step(policy, torch.tensor([[True], [False]]), learner.scalars)
        anchor.before_rollout(policy, learner.scalars)  # the average carries over
        assert anchor.policy.net.weights[:, 0].tolist() == pytest.approx([average, 0], abs=1e-5)


def test_the_advantage_moments_of_the_worked_example():
    learner = make_trainer(algorithm="ppo-ewma", advantage_span=4.0).learners[0]
    for batch in ([-1.0, 3.0], [2.0, 4.0]):
        estimate = Estimate(torch.tensor([batch]))
        found = learner.terms[1].after_estimate(
            SimpleNamespace(active=None), estimate, learner.scalars
        )
    assert found.advantage[0].tolist() == pytest.approx([-0.25 / 1.75, 1], abs=1e-6)


def test_with_one_step_per_rollout_and_no_age_ewma_is_ppo():
    settings = {"n_epochs": 1, "minibatch_size": None, "n_envs": 200, "max_grad_norm": None}
    ours, ppo = trained(3, algorithm="ppo-ewma", anchor_age=0.0, **settings), trained(3, **settings)
    torch.testing.assert_close(
        weights(ours.policies[0]), weights(ppo.policies[0]), atol=1e-6, rtol=0
    )


@pytest.mark.parametrize(
    ("rule", "size", "rate"),
    [("more-minibatches", 256, 3e-4), ("fixed-count", 4096, 3e-4), ("square-root", 4096, 1.2e-3)],
)
def test_the_three_rules_of_the_worked_example(rule, size, rate):
    found = rescaled(ppo_settings(n_envs=8, n_steps=128, rescale_to=128, rescale_rule=rule))
    assert (found.n_envs, found.minibatch_size) == (128, size)
    assert found.learning_rate == pytest.approx(rate) and rescaled(found) == found


@pytest.mark.parametrize(
    ("c", "expected"), [(4, (2.5e-4, 0.969697, 0.6)), (16, (1.25e-4, 0.992248, 0.882353))]
)
def test_ewmas_rules_of_the_worked_example(c, expected):
    base = ppo_settings(n_envs=256, learning_rate=5e-4, rescale_rule="ewma")
    new = rescaled(replace(base, rescale_to=256 // c))
    decays = (
        new.anchor_age / (new.anchor_age + 1),
        (new.advantage_span - 1) / (new.advantage_span + 1),
    )
    assert (new.learning_rate, *decays) == pytest.approx(expected, rel=1e-5)
    assert new.minibatch_size == 256 // c


def test_the_command_says_what_it_rescaled_and_a_sweep_keeps_each_runs_settings(capsys):
    words = ["train", "ppo", "CartPole-v1", "--seeds", 1, "--steps", 1, "--n-steps", 16]
    words += ["--workers", 1, "--out", "run", "--rescale-rule", "square-root"]
    status, _, err = cli(capsys, *words, "--sweep", "rescale_to=32,64")
    assert status == 0
    assert "n_envs 16 -> 64, minibatch_size 256 -> 1024, learning_rate 0.001 -> 0.002" in err
    assert [run["settings"]["n_envs"] for run in seedbed.load("run").runs] == [32, 64]
    assert "no effect" in cli(capsys, *words)[2]


def test_data_to_divergence_is_samples_over_the_exact_kl():
    trainer = trained(1, "Pendulum-v1")
    batch, row = trainer.learners[0].batch, trainer.metrics()
    pair = batch.old_dist, trainer.policies[0](batch.obs)[0]
    normals = (torch.distributions.Normal(dist.mean, dist.log_std.exp()) for dist in pair)
    kl = torch.distributions.kl_divergence(*normals).mean().item()
    assert row["data_to_divergence"][0] == pytest.approx(65 / kl, rel=0.01)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("more", [{}, {"memory_size": 4, "chunk_length": 3, "target_kl": 1e-4}])
def test_an_accumulated_gradient_equals_one_pass(more, fused):
    whole, pieces = (
        trained(2, "Pendulum-v1", seeds=(0, 1), samples_per_pass=size, fused=fused, **more)
        for size in (1000, 7)
    )
    torch.testing.assert_close(weights(whole), weights(pieces), atol=1e-6, rtol=0)
    rows = (torch.tensor([*trainer.metrics().values()]) for trainer in (whole, pieces))
    torch.testing.assert_close(*rows, atol=1e-5, rtol=0.02, equal_nan=True)


def test_draws_and_episode_sums_in_pieces_change_nothing(monkeypatch):
    whole = trained(3, seeds=(0, 1))
    monkeypatch.setattr(streams, "_CHUNK", 37)
    monkeypatch.setattr(episodes, "_MAX_SAMPLES", 12)
    pieces = trained(3, seeds=(0, 1))
    assert torch.equal(weights(whole), weights(pieces))
    assert str(whole.metrics()) == str(pieces.metrics())


@pytest.mark.parametrize("fused", [True, False])
def test_a_shuffle_is_the_ranking_of_its_random_keys(fused):
    first = torch.rand(3, 1000) < 0.7
    with kernels_if(fused):
        order = minibatches.random_order(first, streams.Stream(range(3), "shuffle"))
    keys = streams.Stream(range(3), "shuffle").integers(1000) % 2**62 + 2**62 * ~first
    assert torch.equal(order, keys.argsort(1))


def test_a_stream_that_skips_continues_the_same_numbers():
    numbers = streams.Stream([3], "train").integers(9)
    assert torch.equal(
        streams.Stream([3], streams.skipping("train", 4)).integers(5), numbers[:, 4:]
    )


@pytest.mark.parametrize("env", ["CartPole-v1", "Hopper-v5"])
def test_the_cores_of_a_lone_run_change_no_result(env):
    def train(count, seeds=(0,)):
        with cores.using_cores(count):
            made = find_env(env).make(seeds, 32, "train")
            made.use_cores(count)
            return trained(2, made, seeds=seeds, n_envs=32, n_steps=16, minibatch_size=512)

    one, two = train(1), train(2)
    assert torch.equal(weights(one), weights(two))
    assert any(hasattr(k, "threaded") for k in two.policies[0].net._fused._kernels.values())
    torch.testing.assert_close(weights(one)[0], weights(train(1, (0, 1)))[0], atol=1e-5, rtol=0)


def test_threads_rest_while_they_are_slower(monkeypatch):
    now, calls = [0.0], []
    monkeypatch.setattr(cores.time, "perf_counter", lambda: now[0])

    def kernel(name, seconds):
        return lambda: (calls.append(name), now.append(now.pop() + seconds))

    for seconds, least, most in ((0.0005, 0.99, 1), (0.02, 0.001, 0.01)):
        calls.clear()
        chooser = cores._WhileFaster(kernel("threads", seconds), kernel("one", 0.001))
        for _ in range(3000):
            chooser()
        assert least < calls.count("threads") / 3000 < most


def test_drift_follows_its_equations_with_noise_of_mean_zero():
    env = find_env("seedbed/Drift-v0").make([0], 20_000, "train")
    before, action = env.reset().obs.clone(), torch.full((1, 20_000, 1, 2), 0.5)
    step = env.step(action)
    place, turn, wind = (torch.view_as_complex(x.contiguous()) for x in before.split(2, -1))
    expected = place + 0.5 * turn * (0.5 + 0.5j) + 0.2 * wind
    torch.testing.assert_close(step.final_obs[..., :2], torch.view_as_real(expected))
    noise = step.reward + (expected.abs() + 0.001).log()
    assert abs(noise.mean()) < 0.05 and 2.99 < noise.abs().max() < 3.001


def test_a_branch_starts_from_each_seeds_final_state_and_resumes_without_its_source(capsys):
    options = {"seeds": 2, "workers": 1, "quiet": True, "normalize_obs": True, **QUICK}
    trunk = seedbed.train("ppo", "CartPole-v1", out="trunk", **options)
    changes = {"n_envs": 8, "learning_rate": 0, "seeds": [1], "start_from": trunk}
    seedbed.train("ppo-ewma", "CartPole-v1", out="branch", **options | changes)
    old = read_checkpoint(trunk.path / "checkpoints/run-1.pt")
    with pytest.raises(seedbed.UsageError, match="no finished run with seed 5"):
        seedbed.train("ppo", "CartPole-v1", **options | changes | {"seeds": [5]})
    with pytest.raises(seedbed.UsageError, match="policy_layers 64x64, not 32"):
        seedbed.train("ppo", "CartPole-v1", **options | changes | {"policy_layers": 32})

    trunk.path.rename("gone")
    for file in trunk.path.with_name("branch").glob("checkpoints/run-*"):
        file.unlink()
    trunk.path.with_name("branch").joinpath("summary.json").unlink()
    new = read_checkpoint(seedbed.resume("branch", workers=1).path / "checkpoints/run-0.pt")
    for name in ("policy.net.weights", "terms.0.policy.net.weights"):
        torch.testing.assert_close(new[f"learners.0.{name}"], old["learners.0.policy.net.weights"])
    assert new["learners.0.policy.obs_moments.count"] == 2 * 640


def test_a_study_trains_a_branch_after_its_source(capsys, tmp_path):
    text = 'envs = ["CartPole-v1"]\nseeds = 2\nsteps = 64\nn_steps = 4\nminibatch_size = 64\n'
    text += (
        '[arms]\nstill = { algorithm = "ppo", start_from = "ppo", learning_rate = 0 }\nppo = {}\n'
    )
    (tmp_path / "s.toml").write_text(text)
    assert cli(capsys, "run", "s.toml", "--workers", 1)[0] == 0
    folder = tmp_path / "runs/s/CartPole-v1"
    pair = (read_checkpoint(folder / arm / "checkpoints/run-1.pt") for arm in ("still", "ppo"))
    assert torch.equal(*(state["learners.0.policy.net.weights"] for state in pair))
    (tmp_path / "s.toml").write_text(text.replace('from = "ppo"', 'from = "still"'))
    assert "Unknown arm for still to start from" in cli(capsys, "run", "s.toml")[2]


def test_a_job_that_cannot_fit_is_told_its_size_and_what_would(capsys):
    status, _, err = cli(capsys, "train", "ppo", "CartPole-v1", "--n-envs", 2**34)
    assert status == 2 and "GB of memory" in err and "It would fit with n_envs" in err
