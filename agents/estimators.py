"""Estimators turn a rollout into advantages. They own the critic and its loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from seedbed.agents.batch import Batch, Estimate
from seedbed.agents.features import Features
from seedbed.agents.networks import MLP
from seedbed.agents.normalizers import RewardScaler
from seedbed.agents.policy import Policy
from seedbed.agents.rollout import Rollout
from seedbed.agents.scalars import Scalars
from seedbed.agents.scan import scan
from seedbed.agents.settings import Settings
from seedbed.agents.tensors import align, map_tensors
from seedbed.envs.spaces import Spaces
from seedbed.envs.streams import Stream


@dataclass(frozen=True)
class Valued:
    """A rollout with the critic's opinion of it. All are [run, time, env, agent]."""

    reward: Tensor
    value: Tensor
    next_value: Tensor  # of the state that the step led to; 0 after a death
    ended: Tensor


def gae(steps: Valued, scalars: Scalars, fused: bool) -> Tensor:
    """Generalised advantage estimation (Schulman et al., 2016).

    A[t] = delta[t] + gamma * lambda * A[t + 1], cut at the end of an episode.
    """
    gamma = align(scalars.gamma, steps.reward)
    delta = steps.reward + gamma * steps.next_value - steps.value
    decay = gamma * align(scalars.gae_lambda, delta) * ~steps.ended
    return scan(delta, decay, torch.zeros_like(delta[:, 0]), reverse=True, fused=fused)


def n_step_advantage(steps: Valued, scalars: Scalars, fused: bool) -> Tensor:
    """A2C's advantage (Mnih et al., 2016): the return to the end of the rollout, less the value.

    R[t] = reward[t] + gamma * R[t + 1], with the critic standing in where the data stops.
    """
    gamma = align(scalars.gamma, steps.reward)
    paid = steps.reward + gamma * steps.next_value * steps.ended
    tail = steps.next_value[:, -1]
    return scan(paid, gamma * ~steps.ended, tail, reverse=True, fused=fused) - steps.value


class ValueEstimator(nn.Module):
    """A state-value critic, and a rule that makes advantages of its values."""

    def __init__(
        self,
        advantages: Callable[[Valued, Scalars, bool], Tensor],
        spaces: Spaces,
        settings: Settings,
        seeds: Sequence[int],
    ) -> None:
        super().__init__()
        self.advantages, self.settings = advantages, settings
        stream = Stream(seeds, "critic")
        self.features = Features(spaces.observations, settings, stream)
        sizes = (self.features.size + (settings.memory_size or 0), *settings.value_layers, 1)
        self.critic = MLP(sizes, 1.0, settings, stream)
        self.reward_scaler = None
        if settings.normalize_reward:
            shape = torch.Size((len(seeds), settings.n_envs, spaces.n_agents))
            self.reward_scaler = RewardScaler(shape, settings.clip_reward, settings.fused)

    def value(self, obs: Tensor, memory: Tensor | None = None) -> Tensor:
        """The critic has no memory of its own. It reads the policy's, as it was when acting."""
        features = self.features(obs)
        if self.settings.memory_size and memory is not None:
            features = torch.cat([features, memory], -1)
        return self.critic(features).squeeze(-1)

    def forward(self, rollout: Rollout, policy: Policy, scalars: Scalars) -> Estimate:
        value, ended = self.value(rollout.obs, rollout.memory), rollout.ended
        reward = rollout.reward.to(value.dtype)
        if self.settings.sign_reward:
            reward = reward.sign()
        if self.reward_scaler is not None:
            reward = self.reward_scaler(reward, ended, rollout.active, scalars.gamma)

        # After a reset the next row belongs to a new episode, so a time limit needs the final obs.
        bootstrap = self.settings.bootstrap_timeouts
        finals = (rollout.final_obs, rollout.next_memory)
        obs, memory = map_tensors(lambda x: x[:, 0 if bootstrap else -1 :], finals)
        final_value = self.value(policy.prepare(obs), memory)
        next_value = torch.cat([value[:, 1:], final_value[:, -1:]], dim=1)
        if bootstrap:
            next_value = torch.where(rollout.truncated, final_value, next_value)
        next_value = torch.where(rollout.terminated if bootstrap else ended, 0.0, next_value)

        steps = Valued(reward, value, next_value, ended)
        advantage = self.advantages(steps, scalars, self.settings.fused)
        return Estimate(advantage, value, advantage + value)

    def loss(self, batch: Batch, scalars: Scalars) -> Tensor:
        """The squared error per sample [run, sample], with no factor of a half."""
        value = self.value(batch.obs, batch.memory)
        old, target = batch.estimate.value, batch.estimate.target
        limit = scalars.clip_range_vf
        if limit is None:
            return (value - target).square()
        clipped_error = (old + (value - old).clamp(-limit, limit) - target).square()
        if self.settings.value_clip == "plain":
            return clipped_error
        return torch.maximum(clipped_error, (value - target).square())
