"""Estimators turn a rollout into advantages. They own the critic and its loss."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from seedbed.agents.experience.rollout import Rollout
from seedbed.agents.models.encoders import Features
from seedbed.agents.models.mlp import make_network
from seedbed.agents.models.policy import Policy
from seedbed.agents.on_policy.batch import Batch, Estimate
from seedbed.agents.on_policy.terms import Setup
from seedbed.agents.ops.normalizers import RewardScaler, ValueScaler
from seedbed.agents.ops.scalars import Scalars
from seedbed.agents.ops.scan import scan
from seedbed.agents.ops.tensors import align
from seedbed.envs.spaces import Observations
from seedbed.envs.streams import Stream


@dataclass(frozen=True)
class ValuedSteps:
    """A rollout with the critic's opinion of it. All are [run, time, env, agent]."""

    reward: Tensor
    value: Tensor
    next_value: Tensor  # of the state that the step led to; 0 after a death
    ended: Tensor
    waits: Tensor | None = None  # until its next turn, time stands still for an agent
    fused: bool = False

    def unless_waiting(self, factor: Tensor) -> Tensor:
        """A factor [run, 1] on the step to come."""
        factor = align(factor, self.reward)
        return factor if self.waits is None else torch.where(self.waits, 1.0, factor)

    def gae(self, gamma: Tensor, gae_lambda: Tensor) -> Tensor:
        """Generalised advantage estimation (Schulman et al., 2016).

        A[t] = delta[t] + gamma * lambda * A[t + 1], cut at the end of an episode.
        """
        gamma = self.unless_waiting(gamma)
        delta = self.reward + gamma * self.next_value - self.value
        decay = gamma * self.unless_waiting(gae_lambda) * ~self.ended
        return scan(delta, decay, torch.zeros_like(delta[:, 0]), reverse=True, fused=self.fused)


# From the steps to the advantages; or to them and the critic's targets, if those are its own.
Rule = Callable[[ValuedSteps, Scalars], Tensor | tuple[Tensor, Tensor]]


def value_estimator(rule: Rule) -> Callable[[Setup], "Estimator"]:
    """An estimator with PPO's critic, and another rule for advantages. It also serves teams."""
    return partial(ValueEstimator, rule)


def gae(steps: ValuedSteps, scalars: Scalars) -> Tensor:
    return steps.gae(scalars.gamma, scalars.gae_lambda)


def n_step_advantage(steps: ValuedSteps, scalars: Scalars) -> Tensor:
    """A2C's advantage (Mnih et al., 2016): the return to the end of the rollout, less the value.

    R[t] = reward[t] + gamma * R[t + 1], with the critic standing in where the data stops.
    """
    gamma = steps.unless_waiting(scalars.gamma)
    paid = steps.reward + gamma * steps.next_value * steps.ended
    tail = steps.next_value[:, -1]
    return scan(paid, gamma * ~steps.ended, tail, reverse=True, fused=steps.fused) - steps.value


class Estimator(nn.Module):
    """Turns a rollout into advantages, and owns any critic. Its parameters have a run axis."""

    reads_state = False  # the env's global one

    def __init__(self, setup: Setup) -> None:
        super().__init__()

    def forward(self, rollout: Rollout, policy: Policy, scalars: Scalars) -> Estimate:
        """Called once per rollout, without gradients. Results are [run, time, env, agent]."""
        raise NotImplementedError

    def loss(self, batch: Batch, scalars: Scalars) -> Tensor:
        """The critic's loss per sample of a minibatch: [run, sample]."""
        return torch.zeros_like(batch.valid)

    def describe(self, batch: Batch, scalars: Scalars) -> dict[str, Tensor]:
        """The algorithm's own columns, each [run, 1], for a whole batch after its update."""
        return {}


class ValueEstimator(Estimator):
    """A state-value critic, and a rule that makes advantages of its values."""

    scales_reward = True  # by the setting reward_scale

    def __init__(self, advantages: Rule, setup: Setup, sees: Observations | None = None) -> None:
        super().__init__(setup)
        squad, settings, seeds = setup.squad, setup.settings, setup.seeds
        self.advantages, self.settings = advantages, settings
        stream = Stream(seeds, "critic")
        self.features = Features(sees or squad.spaces.observations, settings, stream)
        sizes = (self.features.size + (settings.memory_size or 0), *settings.value_layers, 1)
        self.critic = make_network(setup.network, sizes, 1.0, settings, stream)
        self.value_scaler = ValueScaler(len(seeds)) if settings.normalize_value else None
        self.reward_scaler = None
        if settings.normalize_reward:
            shape = torch.Size((len(seeds), settings.n_envs, squad.own.n_agents))
            self.reward_scaler = RewardScaler(shape, settings.clip_reward, settings.fused)

    def value(self, obs: Tensor, memory: Tensor | None = None) -> Tensor:
        """The critic has no memory of its own. It reads the policy's, as it was when acting."""
        features = self.features(obs)
        if self.settings.memory_size and memory is not None:
            features = torch.cat([features, memory], -1)
        return self.critic(features).squeeze(-1)

    def value_of(self, batch: Batch) -> Tensor:
        seen = batch.estimate.critic_obs
        return self.value(batch.obs if seen is None else seen, batch.memory)

    def forward(self, rollout: Rollout, policy: Policy, scalars: Scalars) -> Estimate:
        final_obs = policy.prepare(self.finals(rollout.final_obs))
        output, steps = self.appraise(rollout, rollout.obs, final_obs, scalars)
        return self.conclude(output, steps, rollout.active, scalars)

    def finals(self, x: Any) -> Any:
        """The steps of x [run, time, ...] whose final observations need a value."""
        return x if x is None or self.settings.bootstrap_timeouts else x[:, -1:]

    def appraise(
        self, rollout: Rollout, obs: Tensor, final_obs: Tensor, scalars: Scalars
    ) -> tuple[Tensor, ValuedSteps]:
        """The critic's own output, and the steps with values in the rewards' units."""
        value = output = self.value(obs, rollout.memory)
        final_value = self.value(final_obs, self.finals(rollout.next_memory))
        if self.value_scaler is not None:
            value, final_value = map(self.value_scaler.restore, (value, final_value))

        reward, ended = rollout.reward.to(value.dtype), rollout.ended
        if self.settings.sign_reward:
            reward = reward.sign()
        if self.reward_scaler is not None:
            reward = self.reward_scaler(reward, ended, rollout.active, scalars.gamma)
        if scalars.reward_scale is not None and self.scales_reward:
            reward = reward * align(scalars.reward_scale, reward)

        # After a reset the next row belongs to a new episode, so a time limit needs the final obs.
        bootstrap = self.settings.bootstrap_timeouts
        next_value = torch.cat([value[:, 1:], final_value[:, -1:]], dim=1)
        if bootstrap:
            next_value = torch.where(rollout.truncated, final_value, next_value)
        next_value = torch.where(rollout.terminated if bootstrap else ended, 0.0, next_value)
        return output, ValuedSteps(reward, value, next_value, ended)

    def conclude(
        self, output: Tensor, steps: ValuedSteps, valid: Tensor | None, scalars: Scalars
    ) -> Estimate:
        found = self.advantages(replace(steps, fused=self.settings.fused), scalars)
        advantage, target = found if isinstance(found, tuple) else (found, found + steps.value)
        if self.value_scaler is not None:
            self.value_scaler.update(target, valid)
            target = self.value_scaler.standardize(target)
        return Estimate(advantage, output, target)

    def loss(self, batch: Batch, scalars: Scalars) -> Tensor:
        estimate, limit = batch.estimate, scalars.clip_range_vf
        assert estimate.value is not None and estimate.target is not None
        value, old = self.value_of(batch), estimate.value
        if limit is None:
            return penalty(value - estimate.target, scalars)
        clipped = penalty(old + (value - old).clamp(-limit, limit) - estimate.target, scalars)
        if self.settings.value_clip == "plain":
            return clipped
        return torch.maximum(clipped, penalty(value - estimate.target, scalars))


def penalty(error: Tensor, scalars: Scalars) -> Tensor:
    """The square, with no factor of a half; or Huber's loss, which has one."""
    if scalars.huber_delta is None:
        return error.square()
    bent = error.clamp(-scalars.huber_delta, scalars.huber_delta)
    return bent * (error - bent / 2)
