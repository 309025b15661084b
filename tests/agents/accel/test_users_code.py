"""A user's parts train on the fast path as they do in plain torch, whatever their Python does."""

import copy
import functools
import inspect
import itertools
import json
import math
import random
from collections import deque
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import seedbed
from helpers import (
    QUICK,
    Script,
    cli,
    is_recorded,
    kernels_if,
    make_trainer,
    phases_of,
    trained,
    weights,
)
from seedbed import PPO, Term
from seedbed.agents.ops.info_nce import info_nce
from seedbed.envs.registry import find_env

HERE = QUICK | {"seeds": 2, "workers": 1, "quiet": True, "n_eval_episodes": 2}
ITERATIONS = 5


def with_term(term):
    return replace(PPO, terms=[term], logs=["probe"])


def course(make, fused, env="Pendulum-v1"):
    """The trainer, and the first run's `probe` after each iteration."""
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    trainer, probes = make_trainer(env, make(), (0, 1), fused=fused, learning_rate=0.003), []
    for _ in range(ITERATIONS):
        trainer.iterate(measure=True)
        probes.append(trainer.metrics().get("probe", [0])[0])
    return trainer, probes


def assert_trains_alike(make, env="Pendulum-v1"):
    (fast, probes), (plain, expected) = (course(make, fused, env) for fused in (True, False))
    assert probes == pytest.approx(expected, rel=2e-3, abs=1e-5, nan_ok=True)
    torch.testing.assert_close(weights(fast), weights(plain), atol=1e-4, rtol=0)
    return fast, probes


def marked_line(function):
    lines, first = inspect.getsourcelines(function)
    [offset] = [number for number, line in enumerate(lines) if line.rstrip().endswith("# here")]
    return f"(test_users_code.py, line {first + offset})"


def pull(weight, ratio):
    """A loss that shows in the weights, and its weight as the probe."""
    return {"loss": weight * ratio.square(), "probe": weight * torch.ones_like(ratio)}


# Each of these makes an algorithm that a recording would get wrong. It marks the line to be named.
UNSTEADY = {}


def unsteady(expected=None):
    """`expected` is the probe in each iteration."""

    def register(make):
        UNSTEADY[make] = expected
        return make

    return register


@unsteady([1, 2, 3, 4, 5])
def counter_in_an_attribute():
    class Counts(Term):
        count = 0

        def before_rollout(self, policy, scalars):
            self.count += 1  # here

        def forward(self, ratio):
            return pull(self.count, ratio)

    return with_term(Counts)


@unsteady([0, 0, 0, 1, 1])
def counter_in_the_class():
    class Late(Term):
        seen = 0

        def after_step(self, policy, stepped, scalars):
            type(self).seen += 1  # here

        def forward(self, ratio):
            return pull(float(self.seen >= 18), ratio)

    return with_term(Late)


@unsteady([3.5, 9.5, 15.5, 21.5, 27.5])
def counter_in_a_closure():
    calls = 0

    def term(ratio):
        nonlocal calls
        calls += 1  # here
        return pull(calls, ratio)

    return with_term(term)


@unsteady([3.5, 9.5, 15.5, 21.5, 27.5])
def counter_in_a_global():
    globals()["CALLS"] = 0

    def count():
        global CALLS
        CALLS += 1  # here
        return CALLS

    return with_term(lambda ratio: pull(count(), ratio))


@unsteady([3.5, 9.5, 15.5, 21.5, 27.5])
def list_in_a_default():
    def term(ratio, *, _seen=[]):  # noqa: B006  # here
        _seen.append(0)
        return pull(len(_seen), ratio)

    return with_term(term)


@unsteady([3.5, 9.5, 15.5, 21.5, 27.5])
def dict_in_a_helper_object():
    state = SimpleNamespace(counts={"calls": 0})

    def term(ratio):
        state.counts["calls"] += 1  # here
        return pull(state.counts["calls"], ratio)

    return with_term(term)


@unsteady([3.5, 9.5, 15.5, 21.5, 27.5])
def iterator():
    counts = itertools.count(1)
    return with_term(lambda ratio: pull(next(counts), ratio))  # here


@unsteady()
def window_of_past_advantages():
    class Window(Term):
        def __init__(self, setup):
            super().__init__(setup)
            self.past = deque(maxlen=3)

        def after_estimate(self, rollout, estimate, scalars):
            self.past.append(estimate.advantage)  # here
            return replace(estimate, advantage=sum(self.past))

    return replace(PPO, terms=[Window])


@unsteady([0, 1, 2, 3, 4])
def rebound_buffer():
    class Rebinds(Term):
        def __init__(self, setup):
            super().__init__(setup)
            self.register_buffer("level", -torch.ones(setup.n_runs, 1))

        def after_estimate(self, rollout, estimate, scalars):
            self.level = self.level + 1  # here
            return estimate

        def forward(self, ratio):
            return pull(self.level, ratio)

    return with_term(Rebinds)


@unsteady([0, 0.1, 0.2, 0.3, 0.4])
def tensor_from_a_list():
    def term(progress, ratio):
        return pull(torch.tensor([row.mean() for row in progress])[:, None], ratio)  # here

    return with_term(term)


@unsteady([0, 0, 0, 1, 1])
def output_that_appears_late():
    class Appears(Term):
        def after_estimate(self, rollout, estimate, scalars):
            if scalars.progress[0] > 0.25:  # here
                return replace(estimate, notes={"extra": torch.ones_like(estimate.advantage)})
            return estimate

        def forward(self, ratio, extra=0):
            return pull(extra, ratio)

    return with_term(Appears)


@unsteady()
def pythons_random_numbers():
    return with_term(lambda ratio: pull(random.random(), ratio))  # here


@unsteady()
def numpys_random_numbers():
    def objective(ratio, advantage):
        return ratio * advantage * np.random.rand()  # here

    return replace(PPO, objective=objective)


@unsteady()
def reseeding():
    def term(ratio):
        torch.manual_seed(3)  # here
        return pull(torch.rand(()), ratio)

    return with_term(term)


@unsteady()
def weights_replaced_through_data():
    class Shrinks(Term):
        def before_rollout(self, policy, scalars):
            for weight in policy.parameters():
                weight.data = 0.9 * weight.data  # here

    return replace(PPO, terms=[Shrinks])


@unsteady()
def setting_replaced_by_another_tensor():
    class Decays(Term):
        def before_rollout(self, policy, scalars):
            scalars.max_grad_norm = 0.1 * scalars.max_grad_norm.min()  # here

    return replace(PPO, terms=[Decays])


@unsteady()
def std_frozen_late():
    class Freezes(Term):
        def before_rollout(self, policy, scalars):
            policy.log_std.requires_grad_(bool(scalars.progress[0] < 0.15))  # here

    return replace(PPO, terms=[Freezes])


@unsteady()
def optimiser_of_its_own():
    class Fits(Term):
        def __init__(self, setup):
            super().__init__(setup)
            self.guess = torch.zeros(setup.n_runs, 1, requires_grad=True)
            self.adam = torch.optim.Adam([self.guess], 0.1)

        def after_step(self, policy, stepped, scalars):
            self.guess.grad = self.guess.detach() - 1
            self.adam.step()  # here

        def forward(self, ratio):
            return pull(self.guess.detach(), ratio)

    return with_term(Fits)


@unsteady()
def sampler_that_rebinds():
    class Narrows(seedbed.Sampler):
        def forward(self, batch, first_epoch, ratio, scalars):
            if not first_epoch:
                self.kept = self.kept & (batch.estimate.advantage > -5)  # here
            return super().forward(batch, first_epoch, ratio, scalars)

    return replace(PPO, sampler=Narrows)


@unsteady()
def sampler_that_writes_notes():
    class Notes(seedbed.Sampler):
        def forward(self, batch, first_epoch, ratio, scalars):
            batch.estimate.notes["weight"] = ratio().square() + (not first_epoch)  # here
            return super().forward(batch, first_epoch, ratio, scalars)

    return replace(with_term(lambda weight, ratio: pull(weight, ratio)), sampler=Notes)


@unsteady()
def network_that_cools():
    class Cools(nn.Linear):
        calls = 0

        def forward(self, x):
            self.calls += 1  # here
            return super().forward(x) / (1 + self.calls // 40)

    return replace(PPO, network=Cools)


@unsteady()
def gradient_hook_with_state():
    calls = []

    def fade(grad):
        calls.append(0)  # here
        return grad * (len(calls) % 2)

    class Hooks(Term):
        def __init__(self, setup):
            super().__init__(setup)
            setup.policy.log_std.register_hook(fade)

    return replace(PPO, terms=[Hooks])


@unsteady([0, 0, 1, 1, 1])
def error_that_is_caught():
    def term(progress, ratio):
        try:
            torch.linalg.cholesky(0.15 - progress[..., None])
            failed = 0
        except RuntimeError:  # here
            failed = 1
        return pull(failed, ratio)

    return with_term(term)


@unsteady()
def read_in_a_backward_pass():
    class Scales(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, progress):
            ctx.save_for_backward(progress)
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            return grad * torch.tensor([ctx.saved_tensors[0].mean()]), None  # here

    return replace(PPO, terms=[lambda ratio, progress: 100 * Scales.apply(ratio, progress)])


@unsteady()
def copy_of_the_policy():
    class Copies(Term):
        def before_rollout(self, policy, scalars):
            self.old = [copy.deepcopy(policy)]  # here

        def forward(self, obs, dist):
            return self.old[0](obs)[0].kl(dist)

    return replace(PPO, terms=[Copies])


@pytest.mark.parametrize("make", UNSTEADY)
def test_a_part_that_a_recording_cannot_follow_runs_as_plain_torch_and_its_line_is_named(make):
    fast, probes = assert_trains_alike(make)
    assert UNSTEADY[make] is None or probes == pytest.approx(UNSTEADY[make], abs=1e-6)
    [note] = fast.notes()
    assert note.startswith("The fast path steps aside") and marked_line(make) in note


@dataclass(frozen=True)
class Config:
    scale: float = 0.5
    powers: tuple = (1, 2)


class ReverseGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return -grad


class Average(Term):
    def __init__(self, setup):
        super().__init__(setup)
        print("building may do anything", random.random())
        self.config, self.names = Config(), ["probe"]
        self.net = setup.stacked(lambda: nn.Sequential(nn.Linear(3, 4), nn.GELU(), nn.Linear(4, 1)))
        self.stream = setup.stream("noise")
        self.register_buffer("mean", torch.zeros(setup.n_runs, 1))

    @torch.no_grad()
    def after_estimate(self, rollout, estimate, scalars):
        self.mean += self.rate * (rollout.reward.flatten(1).mean(1, keepdim=True) - self.mean)
        return estimate

    @property
    def rate(self):
        return self.config.scale / math.sqrt(2) * np.log(2)

    def forward(self, obs, ratio):
        noisy = obs + self.stream.normal(*obs.shape[1:]) + torch.randn_like(obs)
        guess = ReverseGradient.apply(self.net(noisy).squeeze(-1))
        loss = sum(functional.softplus(guess * ratio) ** power for power in self.config.powers)
        return {"loss": loss, self.names[0]: self.mean.expand_as(ratio)}


class Penalty(Term):
    """On the norm of a gradient, which takes a second derivative through the policy."""

    def __init__(self, setup):
        super().__init__(setup)
        self.of = list(setup.policy.parameters())

    def forward(self, log_prob):
        grads = torch.autograd.grad(log_prob.mean(1).sum(), self.of, create_graph=True)
        norm = sum(grad.flatten(1).square().sum(1, keepdim=True) for grad in grads)
        return {"loss": 10 * norm.expand_as(log_prob), "probe": norm.expand_as(log_prob)}


def input_penalty(obs, policy):
    obs = obs.detach().requires_grad_()
    [slope] = torch.autograd.grad(policy(obs).mode().sum(), obs, create_graph=True)
    return {"loss": 100 * slope.square().sum(-1), "probe": slope.abs().sum(-1)}


def directional_penalty(obs, policy):
    slope = torch.func.jvp(lambda x: policy(x).mode(), (obs,), (torch.ones_like(obs),))[1]
    return {"loss": 100 * slope.square().sum(-1), "probe": slope.abs().sum(-1)}


def scaled(scale, ratio, advantage):
    return scale * ratio * advantage - (ratio - 1.5).sgn() * (ratio - 1.5)


class Residual(nn.Module):
    def __init__(self, n_in, n_out):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(n_in, 8), nn.Linear(8, 8), nn.Linear(8, n_out)])
        self.norm, self.table = nn.LayerNorm(8), nn.Embedding(2, 8)

    def forward(self, x):
        hidden = self.layers[0](x).tanh() + self.table((x[:, 0] > 0).long())
        return self.layers[2](self.norm(hidden + self.layers[1](hidden)))


STEADY = {
    "average": with_term(Average),
    "penalty": with_term(Penalty),
    "input penalty": with_term(input_penalty),
    "any": with_term(lambda reward, ratio: pull(reward.any(1, keepdim=True).float(), ratio)),
    "partial": replace(PPO, objective=functools.partial(scaled, 0.5)),
    "network": replace(PPO, network=Residual),
}


@pytest.mark.parametrize("name", STEADY)
def test_a_steady_part_is_recorded(name):
    fast, _ = assert_trains_alike(lambda: STEADY[name])
    assert fast.notes() == [] and is_recorded(fast)


def test_a_forward_derivative_goes_through_the_policy():
    _, probes = assert_trains_alike(lambda: with_term(directional_penalty))
    assert min(probes) > 0


def test_a_gradient_penalty_changes_training():
    with_it, without = (course(lambda x=x: x, True)[0] for x in (STEADY["penalty"], PPO))
    assert (weights(with_it) - weights(without)).abs().max() > 0.01


def test_a_second_derivative_goes_through_the_contrastive_loss():
    def second(fused):
        generator = torch.Generator().manual_seed(0)
        phi, psi = (torch.randn(2, 5, 3, generator=generator).requires_grad_() for _ in "ab")
        with kernels_if(fused):
            loss = info_nce(phi, psi, torch.ones(2, 5), torch.ones(2, 1), "norm").sum()
        [slope] = torch.autograd.grad(loss, phi, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), (phi, psi))

    torch.testing.assert_close(second(True), second(False), atol=1e-4, rtol=1e-4)


def test_a_stateful_term_leaves_the_rollout_recorded():
    fast, _ = course(counter_in_an_attribute, True)
    roll_out = phases_of(fast.source)["roll_out"]
    assert roll_out.recordings and roll_out.guard.cause is None


def test_a_frozen_parameter_leaves_the_others_their_own_moments():
    trainer, _ = course(std_frozen_late, True)
    before = {name: x.clone() for name, x in trainer.learners[0].optimizer.named_buffers()}
    trainer.iterate()
    after = dict(trainer.learners[0].optimizer.named_buffers())
    moved = [not torch.equal(before[f"mean_{slot}"], after[f"mean_{slot}"]) for slot in range(3)]
    assert moved == [False, True, True]  # the std, the policy's network, the critic


def test_a_bad_index_in_mid_training_raises_and_names_its_line():
    def term(progress, ratio):
        table = torch.tensor([[1.0, 2.0, 3.0]]).expand(len(ratio), 3)
        return pull(table.gather(1, (progress * 10.5).long()), ratio)  # here

    trainer = trained(3, algorithm=with_term(term))
    with pytest.raises(RuntimeError, match="index 3 is out of bounds") as caught:
        trainer.iterate(measure=True)
    assert marked_line(term).strip("()") in caught.value.__notes__[0]


def test_a_samplers_bad_index_raises():
    class Drifts(seedbed.Sampler):
        def forward(self, batch, first_epoch, ratio, scalars):
            indices, weights = super().forward(batch, first_epoch, ratio, scalars)
            return indices + (scalars.progress > 0.15) * 1000, weights

    trainer = trained(2, algorithm=replace(PPO, sampler=Drifts))
    with pytest.raises(IndexError, match="out of range"):
        trainer.iterate(measure=True)


def test_a_value_that_a_callback_changes_late_is_followed_and_noted_once(capsys):
    state = {"weight": 1.0}

    def callback(row):
        state["weight"] = 1.0 if row["step"] < 400 else 5.0

    algorithm = replace(with_term(lambda ratio: pull(state["weight"], ratio)), callback=callback)
    result = seedbed.train(algorithm, "CartPole-v1", **HERE)
    assert result.metrics.query("run == 0")["probe"].tolist() == [1] * 7 + [5] * 3
    [note] = json.loads((result.path / "run.json").read_text())["notes"]
    assert "`state` changes during training" in note and capsys.readouterr().err.count(note) == 1


def test_an_env_that_changes_what_the_network_reads_is_refused():
    shared = SimpleNamespace(gain=1.0)

    class Hardens(Script):
        def step(self, action):
            shared.gain = 2.0 if len(self.actions) > 30 else shared.gain
            return super().step(action)

    class Reads(nn.Linear):
        def forward(self, x):
            return super().forward(x) * shared.gain

    env = find_env(lambda: Hardens([(0.0, 1.0, False, False)]))
    shared.gain = 1.0  # finding the env has played it
    with pytest.raises(seedbed.UsageError, match="`gain` changes.*--fused false"):
        trained(3, env, replace(PPO, network=Reads))


@pytest.mark.parametrize("fused", [True, False])
def test_resuming_says_that_state_in_python_is_lost(fused, capsys):
    result = seedbed.train(counter_in_an_attribute(), "CartPole-v1", fused=fused, **HERE)
    assert "do not go on exactly" not in capsys.readouterr().err
    seedbed.resume(result, steps=768, algorithm=counter_in_an_attribute(), workers=1, quiet=True)
    assert "do not go on exactly as they would have, because `count`" in capsys.readouterr().err


class Halves(Term):
    def before_rollout(self, policy, scalars):
        scalars.learning_rate.mul_(0.5)
        scalars.vf_coef.mul_(0.5)

    def forward(self, vf_coef, ratio):
        return {"probe": vf_coef.expand_as(ratio)}


@pytest.mark.parametrize("schedule", ["constant", "linear"])
def test_a_hook_scales_the_scheduled_rate(schedule, capsys):
    options = HERE | {"seeds": 1, "lr_schedule": schedule, "learning_rate": 0.01}
    rates = seedbed.train(with_term(Halves), "CartPole-v1", **options).metrics["learning_rate"]
    left = 1 - np.arange(10) / 10 if schedule == "linear" else np.ones(10)
    np.testing.assert_allclose(rates, 0.005 * left, rtol=1e-5)
    assert ("changes do not add up" in capsys.readouterr().err) == (schedule == "constant")


def test_a_hooks_change_to_another_setting_lasts_and_is_resumed():
    options = HERE | {"seeds": 1, "steps": 192}
    first = seedbed.train(with_term(Halves), "CartPole-v1", **options)
    result = seedbed.resume(first, steps=384, algorithm=with_term(Halves), workers=1, quiet=True)
    np.testing.assert_allclose(result.metrics["probe"], 0.5 ** np.arange(2, 8))


def test_resuming_says_that_a_tensor_which_is_no_buffer_is_lost(capsys):
    class Counts(Term):
        def __init__(self, setup):
            super().__init__(setup)
            self.count, self.weights = torch.zeros(()), list(setup.policy.parameters())

        def before_rollout(self, policy, scalars):
            self.count.add_(1)

    for term, is_lost in ((Counts, True), (Halves, False)):
        algorithm = replace(PPO, terms=[term])
        result = seedbed.train(algorithm, "CartPole-v1", **HERE | {"steps": 128})
        seedbed.resume(result, steps=256, algorithm=algorithm, workers=1, quiet=True)
        assert ("do not go on exactly" in capsys.readouterr().err) == is_lost


def test_a_term_that_keeps_the_policy_does_not_step_it_twice():
    class Keeps(Term):
        def __init__(self, setup):
            super().__init__(setup)
            self.policy = setup.policy

    keeping, ppo = (trained(2, algorithm=x) for x in (replace(PPO, terms=[Keeps]), PPO))
    assert torch.equal(weights(keeping), weights(ppo))


@pytest.mark.slow
def test_in_a_worker_the_line_is_named_and_steady_parts_are_still_recorded(capsys):
    Path("mine.py").write_text(
        "from dataclasses import dataclass, replace\n"
        "import seedbed\n"
        "@dataclass(frozen=True)\n"
        "class Config:\n"
        "    scale: float = 0.5\n"
        "CONFIG = Config()\n"
        "def steady(ratio, advantage, gain): return CONFIG.scale * gain * ratio * advantage\n"
        "def reads(ratio, advantage): return ratio * advantage * bool(ratio[0, 0])\n"
        "STEADY = replace(seedbed.PPO, name='steady', objective=steady, settings={'gain': 1})\n"
        "READS = replace(seedbed.PPO, name='reads', objective=reads)\n"
    )
    Path("study.toml").write_text(
        'algorithms = ["mine.py:STEADY", "mine.py:READS", "bounded-po"]\n'
        'envs = ["CartPole-v1"]\nseeds = 1\nsteps = 32\nn_envs = 2\nn_steps = 16\n'
    )
    status, _, err = cli(capsys, "run", "study.toml", "--workers", 2, "--quiet")
    assert status == 0 and err.count("Note:") == 1 and "(mine.py, line 8)" in err
