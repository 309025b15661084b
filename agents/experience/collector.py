"""Collecting experience: the policies act, the envs step, and both are written down."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from seedbed.agents.accel.recording import launch
from seedbed.agents.accel.trees import map_tensors
from seedbed.agents.experience.policy_groups import PolicyGroup, joint_action
from seedbed.agents.experience.rollout import History, Rollout
from seedbed.agents.models.distributions import Gaussian
from seedbed.agents.models.gru import hold
from seedbed.agents.models.policy import Policy
from seedbed.agents.ops import ranks
from seedbed.agents.ops.scan import scan
from seedbed.agents.ops.tensors import align
from seedbed.agents.settings.core import Settings
from seedbed.envs.contract import Env, Step
from seedbed.envs.streams import Stream, skipping

MAX_SEGMENT = 128


class Tape:
    """Columns [run, time, ...] by name, allocated when they are first written.

    A long rollout is played in equal segments, so that one short recording serves them all.
    """

    def __init__(self, n_steps: int) -> None:
        self.n_steps = n_steps
        self.length = max(n for n in range(1, MAX_SEGMENT + 1) if n_steps % n == 0)
        self.segment: dict[str, Any] = {}
        self.whole = self.segment if self.length == n_steps else {}

    def write(self, t: int, **values: Any) -> None:
        for name, value in values.items():
            if name not in self.segment:
                self.segment[name] = map_tensors(partial(_new_column, self.length), value)
            map_tensors(lambda column, x: column[:, t].copy_(x), self.segment[name], value)

    def keep_segment(self, first: int) -> None:
        if self.whole is self.segment:
            return
        if not self.whole:
            self.whole = map_tensors(lambda x: _new_column(self.n_steps, x[:, 0]), self.segment)
        times = slice(first, first + self.length)
        map_tensors(lambda whole, part: whole[:, times].copy_(part), self.whole, self.segment)


class Player(nn.Module):
    """What one squad carries from step to step: its memory and its exploration noise."""

    memory: Tensor | None
    last_noise: Tensor

    def __init__(
        self, squad: PolicyGroup, policy: Policy, settings: Settings, seeds: Sequence[int]
    ) -> None:
        super().__init__()
        self.squad, self.settings, self.tape = squad, settings, Tape(settings.n_steps)
        shape = torch.Size((len(seeds), settings.n_envs, squad.own.n_agents))
        self.stream = Stream(seeds, "actions")
        self.register_buffer("memory", policy.initial_memory(shape))
        purpose = skipping("first noise", ranks.rank * shape[1:].numel() * policy.noise_size)
        self.register_buffer(
            "last_noise", Stream(seeds, purpose).normal(*shape[1:], policy.noise_size)
        )

    def act(self, t: int, policy: Policy, step: Step, noise: Tensor) -> Tensor:
        raw, active = self.squad.observe(step.obs), self._own(step.active)
        if policy.obs_moments is not None:
            policy.obs_moments.update(raw, active)
        obs = policy.prepare(raw)
        dist, next_memory = policy(obs, self.memory, self.squad.mask(step.action_mask))
        action = dist.sample(noise)
        self.tape.write(t, obs=None if obs is step.obs else obs, dist=dist, action=action)
        self.tape.write(t, memory=self.memory, next_memory=hold(next_memory, self.memory, active))
        return policy.to_env(action)

    def remember(self, t: int, step: Step) -> None:
        if self.memory is not None:
            goes_on = self._own(~(step.terminated | step.truncated))
            self.memory.copy_(self.tape.segment["next_memory"][:, t] * goes_on.unsqueeze(-1))

    def rollout(self, history: History) -> Rollout:
        columns = {name: x for name, x in self.tape.whole.items() if name != "obs"}
        for name in ("active", "reward", "terminated", "truncated"):
            columns[name] = self._own(getattr(history, name))
        obs = self.tape.whole["obs"]
        return Rollout(
            obs=history.obs if obs is None else obs,
            final_obs=self.squad.observe(history.final_obs),
            action_mask=self.squad.mask(history.action_mask),
            history=history,
            **columns,
        )

    def draw_uniform(self, correlation: Tensor | None) -> Tensor:
        """All of a rollout's randomness: [run, time, env, agent, action], each uniform on (0, 1).

        With a correlation, each env's noise drifts instead of jumping. Taken alone a draw is
        still uniform, but the agent keeps pushing one way, as it must to find a distant reward.
        """
        uniform = self._own_draws(self.settings.n_steps, self.last_noise.shape[1:])
        if correlation is None:
            return uniform
        keep = align(correlation, uniform)
        fresh = (1 - keep.square()).sqrt() * Gaussian.noise(uniform)
        normal = scan(fresh, keep, self.last_noise, reverse=False, fused=self.settings.fused)
        self.last_noise.copy_(normal[:, -1])
        return (0.5 + 0.5 * torch.erf(normal / math.sqrt(2))).clamp(2.0**-24, 1 - 2.0**-24)

    def _own_draws(self, n_steps: int, shape: torch.Size) -> Tensor:
        """A rank takes the numbers that its envs would get if one process had all the envs."""
        if ranks.size == 1:
            return self.stream.uniform(n_steps, *shape)
        steps = []
        for _ in range(n_steps):
            self.stream.skip(ranks.rank * shape.numel())
            steps.append(self.stream.uniform(*shape))
            self.stream.skip((ranks.size - ranks.rank - 1) * shape.numel())
        return torch.stack(steps, 1)

    def _own(self, x: Any) -> Any:
        """[..., agent] to the squad's part of it."""
        return None if x is None else x[..., self.squad.agents]


class Collector(nn.Module):
    faults: Tensor  # [run, 1]: episodes that `reset_on_nan` has ended

    def __init__(self, env: Env, players: Sequence[Player], settings: Settings) -> None:
        super().__init__()
        self.env, self.settings, self.tape = env, settings, Tape(settings.n_steps)
        self.players: Any = nn.ModuleList(players)
        self.step = env.reset()
        self.register_buffer("faults", torch.zeros(len(self.step.obs), 1, dtype=torch.int64))

    @torch.no_grad()
    def forward(self, policies: tuple[Policy, ...], correlation: Tensor | None) -> list[Rollout]:
        """Fill a rollout for each squad. Every call writes to the same tensors."""
        pairs = zip(self.players, policies, strict=True)
        noises = [policy.family.noise(player.draw_uniform(correlation)) for player, policy in pairs]
        for first in range(0, self.settings.n_steps, self.tape.length):
            parts = (noise[:, first : first + self.tape.length] for noise in noises)
            launch(self._fill, first, policies, *parts)
        if self.step.obs.is_cpu:  # on a GPU it would stall the iteration, and waits for a report
            launch(self.env.check)
        history = History(**self.tape.whole)
        return [player.rollout(history) for player in self.players]

    def play(self, policies: tuple[Policy, ...], *noises: Tensor) -> None:
        """One segment. Each squad's noise is [run, time, env, agent, size]."""
        step, write, squads = self.step, self.tape.write, [p.squad for p in self.players]
        for t in range(self.tape.length):
            write(t, obs=step.obs, state=step.state)
            write(t, action_mask=step.action_mask, active=step.active)
            actions = [
                player.act(t, policy, step, noise[:, t])
                for player, policy, noise in zip(self.players, policies, noises, strict=True)
            ]
            action = self.env.stage(joint_action(squads, actions))
            launch(self.env.step, action)  # overwrites `step`
            if self.settings.reset_on_nan:
                self._forgive(step)
            write(t, reward=step.reward, final_obs=step.final_obs, final_state=step.final_state)
            write(t, terminated=step.terminated, truncated=step.truncated)
            write(t, over=step.over, next_active=step.active, cost=step.cost, success=step.success)
            write(t, true_reward=step.true_reward)
            for player in self.players:
                player.remember(t, step)

    def _fill(self, first: int, *args: Any) -> None:
        with torch.no_grad():
            self.play(*args)
        for writer in (self, *self.players):
            writer.tape.keep_segment(first)

    def _forgive(self, step: Step) -> None:
        """Where the env has ended an episode that turned NaN, clean its last step and count it."""
        bad = step.terminated & ((step.final_obs * 0).sum(-1) + step.reward * 0 != 0)
        self.faults += bad.flatten(1).sum(1, keepdim=True)
        for paid in (step.reward, step.true_reward, step.cost):
            if paid is not None:
                paid.masked_fill_(bad, 0)
        step.final_obs.copy_(torch.where(bad.unsqueeze(-1), step.obs, step.final_obs))


def _new_column(length: int, like: Tensor) -> Tensor:
    return like.new_empty(len(like), length, *like.shape[1:])
