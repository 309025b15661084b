"""The one training loop. It runs a batch of runs, and never asks which algorithm they are."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from seedbed.agents.accel.causes import Cause
from seedbed.agents.accel.cuda_graphs import Captured
from seedbed.agents.accel.guard import Guard
from seedbed.agents.accel.recording import Recorded
from seedbed.agents.algorithm import Algorithm
from seedbed.agents.experience.collector import Collector, Player
from seedbed.agents.experience.episodes import Episodes
from seedbed.agents.experience.health import Health
from seedbed.agents.experience.policy_groups import policy_groups
from seedbed.agents.experience.rollout import Rollout
from seedbed.agents.learner import Learner
from seedbed.agents.on_policy.diagnostics import pool
from seedbed.agents.ops import ranks
from seedbed.agents.settings.core import Settings
from seedbed.envs.contract import Env
from seedbed.envs.errors import UsageError

_PHASES_OF_A_LEARNER = ("prepare", "estimate", "minibatches", "learn", "adapt", "describe")


class Trainer(nn.Module):
    """`runs` may differ in their per-run settings only. All state has a leading run axis.

    There is a learner for each squad of agents that share weights; with one agent, just one.
    """

    def __init__(
        self, algorithm: Algorithm, env: Env, runs: Sequence[Settings], seeds: Sequence[int]
    ) -> None:
        super().__init__()
        self.settings = settings = runs[0]
        assert all(run.structure() == settings.structure() for run in runs)
        self.squads = policy_groups(env.spaces, settings)
        learners = [Learner(algorithm, squad, runs, squad.seeds(seeds)) for squad in self.squads]
        self.learners: Any = nn.ModuleList(learners)
        self.policies = tuple(learner.policy for learner in learners)

        if any(learner.estimator.reads_state for learner in learners):
            env.track_state()
        pairs = zip(self.squads, self.policies, strict=True)
        players = [Player(squad, policy, settings, squad.seeds(seeds)) for squad, policy in pairs]
        self.collector = Collector(env, players, settings)
        self.health = Health(len(runs), settings.n_steps, settings.n_envs)
        self.episodes = Episodes(env.spaces, self.collector.step.reward.shape, settings.fused)
        self.to(self.collector.step.obs.device)
        if settings.precision == "float64":
            self.double()

        self._guard_rollout = Guard("the rollout and the update", *self.policies)
        parts = [part for learner in learners for part in learner.parts()]
        self._guard_update = Guard("the update", *parts, upstream=self._guard_rollout)
        self._guards: list[Guard] = []  # those that are in use
        # Each phase has fixed shapes and keeps its state in tensors, so it can be replayed.
        if settings.fused and self.health.alive.is_cpu:
            _wrap(Recorded, self._guard_rollout, self.collector, "play")
            self.accelerate(Recorded, with_env=True)
        elif settings.cuda_graphs and self.health.alive.is_cuda and ranks.size == 1:
            self.accelerate(Captured, with_env=env.capturable)

    def accelerate(self, wrapper: type[Recorded | Captured], with_env: bool) -> None:
        guard_env = Guard("the env's step")
        self._guards = [self._guard_rollout, self._guard_update, guard_env]
        if with_env:
            _wrap(wrapper, self._guard_rollout, self, "roll_out")
        if wrapper is Recorded or not with_env:  # graphs do not nest
            self.collector.env.accelerate(partial(wrapper, guard=guard_env))
        for learner in self.learners:
            _wrap(wrapper, self._guard_update, learner, *_PHASES_OF_A_LEARNER)

    def iterate(self, measure: bool = False) -> None:
        """One rollout and its update. With `measure`, `metrics` can describe it afterwards."""
        for learner, rollout in zip(self.learners, self.collect(), strict=True):
            learner.rollout = rollout
            learner.batch = learner.estimate(self.health)
            learner.update(self.health, measure)

    def collect(self) -> list[Rollout]:
        """A callback, a hook and an env may each run a user's Python, so a check follows each."""
        self._guard_update.check()
        for learner in self.learners:
            learner.prepare(self.health)
        self._guard_update.check()
        rollouts = self.roll_out(self.learners[0].scalars.noise_correlation)
        was_replayed = self._guards and self._guard_rollout.cause is None
        self._guard_update.check()
        if was_replayed and (cause := self._guard_rollout.cause):
            raise UsageError(
                f"In the middle of a rollout the env has changed what the network reads: {cause}. "
                "The fast path cannot follow that, so train with --fused false."
            )
        return rollouts

    @torch.no_grad()
    def roll_out(self, noise_correlation: Tensor | None) -> list[Rollout]:
        with self.health.protecting(*(policy.obs_moments for policy in self.policies)):
            rollouts = self.collector(self.policies, noise_correlation)
            self.health.check_history(rollouts[0].history)
        self.episodes.add(rollouts[0].history)
        return rollouts

    def metrics(self) -> dict[str, list[float]]:
        """A row for each run, after `iterate(measure=True)`. Reading it restarts the counts."""
        row = self.episodes.read() | pool([learner.metrics() for learner in self.learners])
        row["nan_resets"] = ranks.pooled(self.collector.faults)
        row |= self.collector.env.measure(self._probabilities)
        return {name: values.flatten().tolist() for name, values in row.items()}

    def notes(self) -> list[str]:
        """What has happened so far that the user should know of, each in a sentence or two."""
        sources = (self.collector.env, *self.learners, *self._guards)
        return list(dict.fromkeys(note for source in sources for note in source.notes()))

    def unsaved_state(self) -> Cause | None:
        """State that a part keeps in Python, where a checkpoint cannot hold it."""
        return self._guard_update.unsaved_state()

    @torch.no_grad()
    def _probabilities(self, obs: Tensor) -> Tensor:
        """Of each discrete action, for observations [run, any, agent, feature] with no past."""
        parts = []
        for squad, policy in zip(self.squads, self.policies, strict=True):
            seen = policy.prepare(squad.observe(obs))
            parts.append(policy(seen, policy.initial_memory(seen.shape[:3]))[0].log_probs.exp())
        return torch.cat(parts, dim=2)


def _wrap(wrapper: type[Recorded | Captured], guard: Guard, owner: nn.Module, *phases: str) -> None:
    for phase in phases:
        setattr(owner, phase, wrapper(getattr(owner, phase), guard))
