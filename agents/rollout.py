"""Collecting experience: the policy acts, the envs step, and both are written down."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from seedbed.agents.distributions import Distribution, Gaussian
from seedbed.agents.fused.replay import launch
from seedbed.agents.policy import Policy
from seedbed.agents.scan import scan
from seedbed.agents.settings import Settings
from seedbed.agents.tensors import align, map_tensors
from seedbed.envs.contract import Env, Step
from seedbed.envs.streams import Stream

MAX_SEGMENT = 128


@dataclass(frozen=True)
class Rollout:
    """Every tensor starts with the axes [run, time, env, agent]."""

    obs: Tensor  # as the policy saw it
    raw_obs: Tensor | None  # as the env gave it, if that is different
    memory: Tensor | None
    next_memory: Tensor | None  # after the step, before it is cleared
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

    @property
    def forgets(self) -> Tensor:
        return forgets(self, self.active)


def forgets(step: Step | Rollout, acted: Tensor | None) -> Tensor:
    """Where memory is cleared after a step: at an episode's end, and while an agent is idle."""
    ended = step.terminated | step.truncated
    return ended if acted is None else ended | ~acted


class Collector(nn.Module):
    memory: Tensor | None
    last_noise: Tensor
    faults: Tensor  # [run, 1]: episodes that `reset_on_nan` has ended

    def __init__(self, env: Env, policy: Policy, settings: Settings, seeds: Sequence[int]) -> None:
        super().__init__()
        self.env, self.settings = env, settings
        self.step = env.reset()
        self.stream = Stream(seeds, "actions")
        shape = self.step.reward.shape
        self.register_buffer("memory", policy.initial_memory(shape))
        first_noise = Stream(seeds, "first noise").normal(*shape[1:], policy.noise_size)
        self.register_buffer("last_noise", first_noise)
        self.register_buffer("faults", torch.zeros(len(seeds), 1, dtype=torch.int64))
        # A long rollout is played in equal segments, so that one short recording serves them all.
        self._length = max(n for n in range(1, MAX_SEGMENT + 1) if settings.n_steps % n == 0)
        self._segment: dict[str, Any] = {}
        self._whole: dict[str, Any] = {}

    @torch.no_grad()
    def forward(self, policy: Policy, noise_correlation: Tensor | None) -> Rollout:
        """Fill the rollout. Every call returns the same tensors."""
        noise = policy.family.noise(self._draw_uniform(noise_correlation))
        for first in range(0, self.settings.n_steps, self._length):
            launch(self._fill, policy, noise[:, first : first + self._length], first)
        launch(self.env.check)
        return Rollout(**self._whole)

    def play(self, policy: Policy, noise: Tensor) -> None:
        """One segment. `noise` is [run, time, env, agent, size]."""
        step, memory, moments = self.step, self.memory, policy.obs_moments
        for t in range(self._length):
            if moments is not None:
                moments.update(step.obs, step.active)
            obs = policy.prepare(step.obs)
            dist, next_memory = policy(obs, memory, step.action_mask)
            action = dist.sample(noise[:, t])
            self._write(t, obs=obs, raw_obs=None if moments is None else step.obs, memory=memory)
            self._write(t, action_mask=step.action_mask, active=step.active)
            self._write(t, dist=dist, action=action, next_memory=next_memory)

            launch(self.env.step, policy.to_env(action))  # overwrites `step`
            if self.settings.reset_on_nan:
                self._forgive(step)
            self._write(t, reward=step.reward, final_obs=step.final_obs)
            self._write(t, terminated=step.terminated, truncated=step.truncated)
            if next_memory is not None:
                acted = None if step.active is None else self._segment["active"][:, t]
                memory = next_memory * ~forgets(step, acted).unsqueeze(-1)
        map_tensors(Tensor.copy_, self.memory, memory)

    def _fill(self, policy: Policy, noise: Tensor, first: int) -> None:
        with torch.no_grad():
            self.play(policy, noise)
        if self._length == self.settings.n_steps:
            self._whole = self._segment
            return
        if not self._whole:
            new_column = partial(_new_column, self.settings.n_steps)
            self._whole = map_tensors(lambda part: new_column(part[:, 0]), self._segment)
        times = slice(first, first + self._length)
        map_tensors(lambda whole, part: whole[:, times].copy_(part), self._whole, self._segment)

    def _forgive(self, step: Step) -> None:
        """Where the env has ended an episode that turned NaN, clean its last step and count it."""
        bad = step.terminated & ((step.final_obs * 0).sum(-1) + step.reward * 0 != 0)
        self.faults += bad.flatten(1).sum(1, keepdim=True)
        step.reward.masked_fill_(bad, 0)
        step.final_obs.copy_(torch.where(bad.unsqueeze(-1), step.obs, step.final_obs))

    def _write(self, t: int, **values: Any) -> None:
        for name, value in values.items():
            if name not in self._segment:
                self._segment[name] = map_tensors(partial(_new_column, self._length), value)
            map_tensors(lambda column, x: column[:, t].copy_(x), self._segment[name], value)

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


def _new_column(length: int, like: Tensor) -> Tensor:
    return like.new_empty(len(like), length, *like.shape[1:])
