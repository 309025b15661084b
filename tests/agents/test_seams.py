"""Each seam takes a part that seedbed does not have, with no change to the trainer."""

from dataclasses import dataclass, replace

import pytest
import torch
from torch import nn

from helpers import estimated, is_recorded, make_trainer, ppo_settings, trained, weights
from seedbed import PPO, Term
from seedbed.agents.accel.guard import Guard
from seedbed.agents.accel.phases import Phased, phase
from seedbed.agents.accel.recording import Recorded
from seedbed.agents.algorithms.ppo import PPOLearner
from seedbed.agents.coordinator import Coordinator
from seedbed.agents.experience.collector import Collector
from seedbed.agents.models.distributions import Categorical
from seedbed.agents.models.gru import Breaks
from seedbed.agents.models.heads import CategoricalHead
from seedbed.agents.ops.optimizers import Optimizer, ParameterGroup
from seedbed.agents.ops.update_rules import ADAM, UpdateRule
from seedbed.agents.saving.checkpoints import checkpoints_of, decode_checkpoint, restore
from seedbed.agents.saving.warm_start import warm_start
from seedbed.agents.settings.scalars import Scalars
from seedbed.envs.registry import find_env


def saved(trainer):
    return [decode_checkpoint(content, "") for content in checkpoints_of(trainer, 1)]


@dataclass(frozen=True)
class Momentum(UpdateRule):
    slots = ("velocity",)

    def __call__(self, grad, state, count, rate, eps):
        velocity = 0.9 * state[0] + grad
        return rate * velocity, [velocity]


@pytest.mark.parametrize(
    ("rule", "theirs"),
    [
        (Momentum(), lambda groups: torch.optim.SGD(groups, momentum=0.9)),
        (ADAM, lambda groups: torch.optim.Adam(groups, eps=1e-5)),
    ],
)
def test_groups_with_their_own_rate_and_clip_step_as_in_torch(rule, theirs):
    generator = torch.Generator().manual_seed(0)
    ours = [nn.ParameterList([torch.zeros(2, size)]) for size in (3, 5)]
    groups = [ParameterGroup([ours[0]]), ParameterGroup([ours[1]], "critic_lr_factor")]
    optimizer = Optimizer(groups, rule, separate_clips=True)
    scalars = Scalars([ppo_settings(learning_rate=0.1, critic_lr_factor=3.0)] * 2)
    plain = [nn.Parameter(torch.zeros(size)) for size in (3, 5)]
    reference = theirs([{"params": [plain[0]], "lr": 0.1}, {"params": [plain[1]], "lr": 0.3}])
    for _ in range(4):
        grads = [torch.randn(2, size, generator=generator) for size in (3, 5)]
        optimizer.step(grads, torch.tensor([[True], [False]]), scalars)
        for parameter, grad in zip(plain, grads, strict=True):
            parameter.grad = grad[0].clone()
            nn.utils.clip_grad_norm_(parameter, 0.5)
        reference.step()
    torch.testing.assert_close([own[0][0] for own in ours], plain)
    assert not any(own[0][1].any() for own in ours)


def test_an_algorithms_update_rule_is_recorded_and_saved():
    mine = replace(PPO, update_rule=Momentum())
    fast, plain = (trained(3, algorithm=mine, fused=fused) for fused in (True, False))
    torch.testing.assert_close(weights(fast), weights(plain), atol=1e-6, rtol=0)
    assert is_recorded(fast) and saved(fast)[0]["learners.0.optimizer.velocity_0"].any()
    assert "optimizer" not in mine.settings_read(fast.settings, fast.env.spaces)


class NeverFirst(CategoricalHead):
    def forward(self, output, mask, log_std):
        return Categorical.masked(output, self.options > 0)


def test_a_head_decides_the_distribution_in_acting_and_in_learning():
    mine = replace(PPO, head=lambda actions, runs: NeverFirst(actions))
    learner = estimated(trained(2, "Acrobot-v1", mine))
    assert set(learner.rollout.action.unique().tolist()) == {1, 2}
    torch.testing.assert_close(learner.ratio(), torch.ones(1, 65))


class InTurn(Coordinator):
    """Only one learner updates in each iteration."""

    def __init__(self, learners):
        super().__init__(learners)
        self.register_buffer("turn", torch.zeros(1, 1, dtype=torch.int64))

    def learn(self, rollouts, health, measure):
        turn = int(self.turn) % len(rollouts)
        self.learners[turn].observe(rollouts[turn], health)
        self.learners[turn].update(health, measure)
        self.turn += 1


def test_a_coordinator_orders_the_updates_and_its_state_is_saved():
    def team():
        return make_trainer(
            "simple_spread_v4", replace(PPO, coordinator=InTurn), share_weights=False
        )

    def steps_of(trainer):
        return [learner.optimizer.count.item() for learner in trainer.learners]

    first, resumed = team(), team()
    first.iterate()
    assert steps_of(first) == [6, 0, 0]
    restore(resumed, saved(first))
    resumed.iterate()
    assert steps_of(resumed) == [6, 6, 0]


class FirstRolloutOnly(Collector):
    """As a data set would, it gives the same steps again."""

    kept = None

    def next(self, health, scalars):
        self.kept = self.kept or super().next(health, scalars)
        return self.kept


def test_a_source_gives_the_steps():
    once = trained(1, fused=False)
    again = trained(3, algorithm=replace(PPO, source=FirstRolloutOnly), fused=False)
    assert torch.equal(again.source.step.obs, once.source.step.obs)
    assert again.learners[0].optimizer.count == 3 * once.learners[0].optimizer.count


def test_a_learner_that_is_not_seedbeds_is_never_frozen_in_a_recording():
    class Counts(PPOLearner):
        calls = 0

        def anneal(self):
            self.calls += 1

    trainer = trained(3, algorithm=replace(PPO, learner=Counts))
    assert trainer.learners[0].calls == 3
    assert "`Counts` is not seedbed's own" in trainer.notes()[0]


def test_a_phase_within_a_phase_joins_its_recording():
    class Nested(Phased):
        def __init__(self):
            super().__init__()
            self.total = torch.zeros(2)

        @phase
        def inner(self):
            self.total += 1

        @phase
        def outer(self):
            self.inner()

    nested = Nested()
    nested.accelerate(lambda method: Recorded(method, Guard("the test")))
    nested.inner()
    for _ in range(3):
        nested.outer()
    assert nested.total.tolist() == [4, 4]


def test_a_phase_reads_the_latest_values_in_a_dataclass():
    steps = Breaks(ended=torch.zeros(2), acted=None)
    doubled = Recorded(lambda steps: 2 * steps.ended, Guard("the test"))
    for value in (1, 2, 3):
        steps.ended.fill_(value)
        assert doubled(steps).tolist() == [2 * value] * 2


def test_a_warm_start_takes_what_a_new_learner_or_coordinator_owns():
    class WithAlpha(PPOLearner):
        def __init__(self, *args):
            super().__init__(*args)
            self.register_buffer("alpha", torch.zeros(1, 1))

    mine = replace(PPO, learner=WithAlpha, coordinator=InTurn)
    source = trained(2, algorithm=mine)
    source.learners[0].alpha += 5
    same = make_trainer(algorithm=mine)
    assert warm_start(same, saved(source), None) == []
    assert (same.learners[0].alpha.item(), same.coordinator.turn.item()) == (5, 2)
    [note] = warm_start(make_trainer(), saved(source), None)
    assert note.endswith("Left behind: the coordinator's state, the learner's alpha.")


def test_only_declared_buffers_restart_with_the_episodes():
    class Keeps(Term):
        episode_buffers = ("so_far",)

        def __init__(self, setup):
            super().__init__(setup)
            for name in ("so_far", "memory", "unfinished"):
                self.register_buffer(name, torch.ones(setup.n_runs, 1))

    mine = replace(PPO, terms=[Keeps])
    env = find_env("CartPole-v1", backend="gymnasium")
    states = [
        {k: x for k, x in saved(make_trainer(env, mine))[0].items() if not k.startswith("env.")}
    ]
    restore(resumed := make_trainer(env, mine), states)
    assert [x.item() for x in resumed.learners[0].terms[0].buffers()] == [0, 1, 1]
