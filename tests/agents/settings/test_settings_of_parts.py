"""A setting reaches the part that reads it. One that no part reads is refused, or noted."""

import json
from dataclasses import replace

import pytest
import torch

import seedbed
from helpers import QUICK, Script, make_trainer, trained, weights
from seedbed import MAPPO, PPO
from seedbed.agents.algorithms.d_ppo import Dropout
from seedbed.experiments.planning.plan import plan_job

HERE = QUICK | {"seeds": 1, "workers": 1, "quiet": True, "n_eval_episodes": 2}


def plan(algorithm, env="CartPole-v1", **settings):
    return plan_job(algorithm, env, seeds=[0], settings=settings).runs[0].settings


def test_an_adaptive_weight_serves_a_users_objective_and_does_not_replace_it():
    def nothing(ratio, kl_coef):
        return 0 * kl_coef * ratio

    mine = replace(PPO, objective=nothing, defaults={"trust_region": "adaptive-kl"})
    fresh, trainer = make_trainer(algorithm=mine), trained(2, algorithm=mine)
    assert torch.equal(weights(fresh.policies[0]), weights(trainer.policies[0]))
    assert trainer.learners[0].scalars.kl_coef.item() == 0.25  # halved twice, as the KL is 0
    assert trainer.notes() == []


def test_a_penalty_that_a_users_objective_lacks_is_noted():
    mine = replace(PPO, objective=lambda ratio: ratio, defaults={"trust_region": "fixed-kl"})
    assert make_trainer(algorithm=mine).notes()[0].endswith("they do nothing: trust_region.")


class Rewards(seedbed.Estimator):
    def forward(self, rollout, policy, scalars):
        return seedbed.Estimate(advantage=rollout.reward + rollout.obs[..., 0])


def excess(rollout, scalars):
    return rollout.reward - scalars.cost_limit.view(-1, 1, 1, 1)


class Limited(seedbed.Estimator):
    def __init__(self, setup):
        super().__init__(setup)
        self.is_central = setup.settings.critic_input != "local"

    def forward(self, rollout, policy, scalars):
        return seedbed.Estimate(advantage=excess(rollout, scalars))


def test_a_setting_that_a_users_part_reads_can_be_given():
    class MyDropout(Dropout):
        pass

    assert plan(replace(PPO, sampler=MyDropout), drop_ratio=0.1).drop_ratio == 0.1
    limited = replace(PPO, estimator=Limited)
    assert plan(limited, cost_limit=3).cost_limit == 3
    assert plan(limited, "simple_spread_v4", critic_input="state").critic_input == "state"
    rule = seedbed.value_estimator(
        lambda steps, scalars: steps.gae(scalars.gamma, scalars.clip_range)
    )
    mine = replace(PPO, estimator=rule, objective=lambda ratio, advantage: ratio * advantage)
    assert plan(mine, clip_range=0.5).clip_range == 0.5


@pytest.mark.parametrize(
    "setting", [{"critic_input": "state"}, {"death_masking": True}, {"cost_limit": 3}]
)
def test_one_that_a_users_estimator_does_not_read_is_refused(setting):
    with pytest.raises(seedbed.UsageError, match=f"{min(setting)} would have no effect"):
        plan(replace(PPO, estimator=Rewards), "simple_spread_v4", **setting)


def test_defaults_that_a_users_estimator_does_not_read_are_noted():
    mine = replace(MAPPO, estimator=Rewards)
    [note] = make_trainer("simple_spread_v4", mine, normalize_value=True).notes()
    assert note.endswith("they do nothing: critic_input, normalize_value.")


@pytest.mark.parametrize(("limit", "is_clipped"), [(10, True), (1e9, False)])
def test_a_clipped_reward_is_said_once_and_recorded(limit, is_clipped, capsys):
    """One reward in 160 is 6000, and the others 1. The deviation is then about 470."""
    steps = [(0.0, 1.0, True, False)] * 159 + [(0.0, 6000.0, True, False)]
    result = seedbed.train("ppo", lambda: Script(steps), clip_reward=limit, **HERE)
    notes = json.loads((result.path / "run.json").read_text())["notes"]
    assert sum("--clip-reward" in note for note in notes) == is_clipped
    assert capsys.readouterr().err.count("--clip-reward") == is_clipped


@pytest.mark.parametrize(("outlier", "is_clipped"), [(1000.0, True), (1.0, False)])
def test_a_clipped_observation_is_noted(outlier, is_clipped):
    steps = [(float(t % 2), 1.0, False, False) for t in range(120)] + [(outlier, 1.0, False, False)]
    trainer = trained(10, lambda: Script(steps), normalize_obs=True)
    assert sum("--clip-obs" in note for note in trainer.notes()) == is_clipped
