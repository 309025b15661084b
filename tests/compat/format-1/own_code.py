"""A user's file, written against f52b939. Stored runs hold its hash, so it must never change.

It touches everything that docs/extending.md says a part is handed.
"""

from dataclasses import replace

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import nn

import seedbed


class Dot(gymnasium.Env):
    """A lit pixel in a small image. The right action is the half that it is in."""

    observation_space = spaces.Box(0, 255, (5, 5, 1), np.uint8)
    action_space = spaces.Discrete(2)

    def __init__(self, length=4):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.see(), {}

    def step(self, action):
        reward = float(action == (self.place > 12))
        self.age += 1
        return self.see(), reward, False, self.age == self.length, {}

    def see(self):
        self.place = self.np_random.integers(25)
        return (255 * (np.arange(25) == self.place)).astype(np.uint8).reshape(5, 5, 1)


def network(n_inputs, n_outputs):
    return nn.Sequential(nn.Linear(n_inputs, 6), nn.Tanh(), nn.Linear(6, n_outputs))


class Everything(seedbed.Term):
    def __init__(self, setup):
        super().__init__(setup)
        assert setup.n_agents == 1 and setup.settings.n_envs and setup.policy is not None
        self.model = setup.mlp(setup.obs_size, 4, setup.obs_size, name="model")
        self.inverse = setup.stacked(lambda: nn.Linear(setup.obs_size, setup.action_size), name="i")
        self.noise = setup.stream("noise")
        self.register_buffer("steps", torch.zeros(setup.n_runs, 1))

    def before_rollout(self, policy, scalars):
        scalars.ent_coef.copy_(0.01 * (1 - scalars.progress))
        policy.log_std.clamp_(max=0.5)

    def after_estimate(self, rollout, estimate, scalars):
        assert rollout.obs.ndim == rollout.action.ndim == 5
        assert torch.equal(rollout.ended, rollout.terminated | rollout.truncated)
        notes = {"spread": rollout.dist.entropy() + 0 * rollout.reward}
        return replace(estimate, notes=notes)

    def forward(self, obs, next_obs, action, spread, dist, old_dist, policy, value, target, bonus):
        noise = self.noise.normal(*obs.shape[1:]) * self.noise.uniform(*obs.shape[1:])
        error = (self.model(obs + 0.01 * noise) - next_obs).square().mean(-1)
        error = error + (self.inverse(obs) - action).square().mean(-1)
        change = old_dist.kl(dist) + (dist.mode() - policy(next_obs).mode()).square().sum(-1)
        weight = 1 + 0.1 * (value.detach() - target).tanh() * spread
        return {"loss": bonus * (error + change), "value_weight": weight, "error": error}

    def after_step(self, policy, stepped, scalars):
        self.steps += stepped

    def describe(self, batch, dist, scalars):
        shift = dist.log_prob(batch.action) - batch.old_log_prob + 0 * batch.old_dist.entropy()
        shift = shift * batch.valid * batch.estimate.advantage + 0 * batch.obs[..., 0]
        return {"shift": shift.mean(1, keepdim=True), "own_steps": self.steps}


def objective(ratio, log_prob, old_log_prob, advantage, reward, terminated, truncated, valid):
    calm = (log_prob - old_log_prob).square() * valid * ~(terminated | truncated)
    return ratio * advantage - calm * (1 + 0.01 * reward.abs())


def rule(steps, scalars):
    one_step = steps.reward + 0.9 * steps.next_value * ~steps.ended - steps.value
    advantage = steps.gae(scalars.gamma, scalars.gae_lambda)
    return advantage + 0.1 * one_step, advantage + steps.value


def require_reals(spaces):
    if not spaces.has_real_actions:
        raise seedbed.UsageError("This needs Box actions.")


class Rewards(seedbed.Estimator):
    def forward(self, rollout, policy, scalars):
        return seedbed.Estimate(advantage=rollout.reward + rollout.obs[..., 0])


class Near(seedbed.Sampler):
    def forward(self, batch, first_epoch, ratio, scalars):
        if not first_epoch:
            self.kept &= (ratio() - 1).abs() < 0.5
        return super().forward(batch, first_epoch, ratio, scalars)


NETWORK = replace(seedbed.PPO, name="network", network=network)
PARTS = replace(
    seedbed.PPO,
    name="parts",
    objective=objective,
    estimator=seedbed.value_estimator(rule),
    terms=[Everything],
    settings={"bonus": seedbed.Setting(0.1, "weight of the models", 0, 1)},
    logs=["error", "shift", "own_steps"],
    defaults={"gamma": 0.9},
    ignores=frozenset({"ent_coef"}),
    requires=require_reals,
)
NO_CRITIC = replace(seedbed.PPO, name="no-critic", estimator=Rewards, sampler=Near)
