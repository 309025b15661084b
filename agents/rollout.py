"""Collecting experience: the policy acts, the envs step, and both are written down."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from seedbed.agents.distributions import Distribution, Gaussian
from seedbed.agents.fused.replay import launch
from seedbed.agents.policy import Policy, forget
from seedbed.agents.scan import scan
from seedbed.agents.settings import Settings
from seedbed.agents.tensors import align, map_tensors
from seedbed.envs.contract import Env
from seedbed.envs.streams import Stream


@dataclass(frozen=True)
class Rollout:
    """Every tensor starts with the axes [run, time, env, agent]."""

    obs: Tensor  # as the policy saw it
    raw_obs: Tensor | None  # as the env gave it, if that is different
    memory: Tensor | None
    action_mask: Tensor | None
    active: Tensor | None
    dist: Distribution
    action: Tensor  # as sampled, before scaling and clipping
    reward: Tensor
    final_obs: Tensor  # raw: what the action led to, before any reset
    terminated: Tensor
    truncated: Tensor

    @property
    def ended(self) -> Tensor:
        return self.terminated | self.truncated


class Collector(nn.Module):
    memory: Tensor | None
    last_noise: Tensor

    def __init__(self, env: Env, policy: Policy, settings: Settings, seeds: Sequence[int]) -> None:
        super().__init__()
        self.env, self.settings = env, settings
        self.step = env.reset()
        self.stream = Stream(seeds, "actions")
        shape = self.step.reward.shape
        self.register_buffer("memory", policy.initial_memory(shape))
        first_noise = Stream(seeds, "first noise").normal(*shape[1:], env.spaces.actions.size)
        self.register_buffer("last_noise", first_noise)
        self._columns: dict[str, Any] = {}

    @torch.no_grad()
    def forward(self, policy: Policy, noise_correlation: Tensor | None) -> Rollout:
        """Fill the rollout. Every call returns the same tensors."""
        noise = policy.family.noise(self._draw_uniform(noise_correlation))
        step, memory, moments = self.step, self.memory, policy.obs_moments
        for t in range(self.settings.n_steps):
            if moments is not None:
                moments.update(step.obs, step.active)
            obs = policy.prepare(step.obs)
            dist, next_memory = policy(obs, memory, step.action_mask)
            action = dist.sample(noise[:, t])
            self._write(t, obs=obs, raw_obs=None if moments is None else step.obs, memory=memory)
            self._write(t, action_mask=step.action_mask, active=step.active)
            self._write(t, dist=dist, action=action)

            launch(self.env.step, policy.to_env(action))  # overwrites `step`
            self._write(t, reward=step.reward, final_obs=step.final_obs)
            self._write(t, terminated=step.terminated, truncated=step.truncated)
            memory = forget(next_memory, step)
        map_tensors(Tensor.copy_, self.memory, memory)
        return Rollout(**self._columns)

    def _write(self, t: int, **values: Any) -> None:
        for name, value in values.items():
            if name not in self._columns:
                self._columns[name] = map_tensors(self._new_column, value)
            map_tensors(lambda column, x: column[:, t].copy_(x), self._columns[name], value)

    def _new_column(self, like: Tensor) -> Tensor:
        return like.new_empty(len(like), self.settings.n_steps, *like.shape[1:])

    def _draw_uniform(self, correlation: Tensor | None) -> Tensor:
        """All of a rollout's randomness: [run, time, env, agent, action], each uniform on (0, 1).

        With a correlation, each env's noise drifts instead of jumping. Taken alone a draw is
        still uniform, but the agent keeps pushing one way, as it must to find a distant reward.
        """
        uniform = self.stream.uniform(self.settings.n_steps, *self.last_noise.shape[1:])
        if correlation is None:
            return uniform
        keep = align(correlation, uniform)
        fresh = (1 - keep.square()).sqrt() * Gaussian.noise(uniform)
        normal = scan(fresh, keep, self.last_noise, reverse=False, fused=self.settings.fused)
        self.last_noise.copy_(normal[:, -1])
        return (0.5 + 0.5 * torch.erf(normal / math.sqrt(2))).clamp(2.0**-24, 1 - 2.0**-24)
