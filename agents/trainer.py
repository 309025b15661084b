"""The one training loop. It runs a batch of runs, and never asks which algorithm they are."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from seedbed.agents.algorithms import Algorithm
from seedbed.agents.batch import Batch
from seedbed.agents.diagnostics import Episodes, Updates, approx_kl, describe_batch
from seedbed.agents.distributions import Distribution
from seedbed.agents.fused.replay import Replayed
from seedbed.agents.health import Health
from seedbed.agents.objectives import inputs_of
from seedbed.agents.optimizers import Optimizer
from seedbed.agents.rollout import Collector, Rollout
from seedbed.agents.scalars import Scalars
from seedbed.agents.settings import Settings
from seedbed.agents.tensors import standardize, weighted_mean
from seedbed.envs.contract import Env


class Trainer(nn.Module):
    """`runs` may differ in their per-run settings only. All state has a leading run axis."""

    updating: Tensor  # [run, 1]: false once a run has stopped this update early

    def __init__(
        self, algorithm: Algorithm, env: Env, runs: Sequence[Settings], seeds: Sequence[int]
    ) -> None:
        super().__init__()
        self.settings = settings = runs[0]
        assert all(run.structure() == settings.structure() for run in runs)
        n_samples = settings.steps_per_iteration * env.spaces.n_agents

        self.policy = algorithm.policy(env.spaces, runs, seeds)
        self.estimator = algorithm.estimator(env.spaces, settings, seeds)
        self.objective = algorithm.objective_for(settings)
        self.sampler = algorithm.sampler(settings, seeds, n_samples)

        self.scalars = Scalars(runs)
        self.collector = Collector(env, self.policy, settings, seeds)
        self.optimizer = Optimizer(self.parameters(), settings)
        self.health = Health(len(runs), settings.n_steps, settings.n_envs)
        self.episodes = Episodes(self.collector.step.reward.shape, settings.fused)
        self.updates = Updates(len(runs))
        self.register_buffer("updating", self.health.alive.clone(), persistent=False)
        self.to(self.collector.step.obs.device)
        if settings.precision == "float64":
            self.double()

        # Each phase has fixed shapes and keeps its state in tensors, so it can be replayed.
        if settings.fused and self.updating.is_cpu:
            for phase in ("collect", "estimate", "minibatches", "learn", "adapt_kl", "describe"):
                setattr(self, phase, Replayed(getattr(self, phase)))
            self.collector.play = Replayed(self.collector.play)  # type: ignore[assignment]
            env.accelerate(Replayed)

    def iterate(self, measure: bool = False) -> None:
        """One rollout and its update. With `measure`, `metrics` can describe it afterwards."""
        self.rollout = self.collect()
        self.batch = self.estimate()
        self.update(measure)

    def update(self, measure: bool = False) -> None:
        for epoch in range(self.settings.n_epochs):
            for indices, weights in zip(*self.minibatches(epoch == 0), strict=True):
                self.learn(indices, weights, measure)
        if self.settings.trust_region == "adaptive-kl":
            self.adapt_kl()

    @torch.no_grad()
    def collect(self) -> Rollout:
        self.scalars.schedule(1 - self.health.iterations.double() / self.settings.n_iterations)
        with self.health.protecting(self.policy.obs_moments):
            rollout = self.collector(self.policy, self.scalars.noise_correlation)
            self.health.check_rollout(rollout)
        self.episodes.add(rollout)
        return rollout

    @torch.no_grad()
    def estimate(self) -> Batch:
        with self.health.protecting(self.estimator):
            estimate = self.estimator(self.rollout, self.policy, self.scalars)
        self.updating.copy_(self.health.alive)
        return Batch.flatten(self.rollout, estimate)

    @torch.no_grad()
    def minibatches(self, first_epoch: bool) -> tuple[Tensor, Tensor]:
        return self.sampler(self.batch, first_epoch, self._ratio, self.scalars)

    def learn(self, indices: Tensor, weights: Tensor, measure: bool) -> None:
        """One gradient step for every run. `indices` and `weights` are [run, sample]."""
        settings, scalars, batch = self.settings, self.scalars, self.batch.select(indices)
        count = weights.sum(1, keepdim=True)
        share = weights / count.clamp(min=1)

        advantage = batch.estimate.advantage
        if settings.normalize_advantage and settings.advantage_scope == "minibatch":
            advantage = standardize(advantage, weights)
        elif settings.normalize_advantage:
            advantage = standardize(self.batch.estimate.advantage, self.batch.valid)
            advantage = advantage.gather(1, indices)

        dist = self.policy.replay(batch.obs, batch.memory, batch.forgets, batch.action_mask)
        log_prob = dist.log_prob(batch.action)
        # Weighted, or a sample that does not count could still overflow into a NaN gradient.
        log_ratio = (log_prob - batch.old_log_prob) * weights
        ratio, entropy = log_ratio.exp(), dist.entropy()
        objective = self._objective(
            ratio=ratio,
            advantage=advantage,
            log_prob=log_prob,
            old_log_prob=batch.old_log_prob,
            dist=dist,
            old_dist=batch.old_dist,
        )
        value_loss = self.estimator.loss(batch, scalars)
        loss = scalars.vf_coef * value_loss - objective - scalars.ent_coef * entropy

        # The mean within each run and the sum over runs, so no run's gradient depends on another.
        grads = torch.autograd.grad((loss * share).sum(), self.optimizer.targets)

        with torch.no_grad():
            if scalars.target_kl is not None:
                kl = weighted_mean(approx_kl(ratio, log_ratio), weights)
                self.updating &= ~(kl > 1.5 * scalars.target_kl)
            active = self.updating & self.health.alive & (count > 0)
            norm = self.optimizer.step(grads, active, scalars)
            self.health.check_gradient(norm, active)
            self.updates.watch(ratio, share, active)
            if measure:
                deviation = (ratio - 1).abs()
                self.updates.add(
                    share,
                    active,
                    policy_loss=-objective,
                    value_loss=value_loss,
                    entropy=entropy,
                    approx_kl=approx_kl(ratio, log_ratio),
                    clip_fraction=deviation > scalars.clip_range,
                    ratio_deviation=deviation,
                    grad_norm=norm,
                )

    @torch.no_grad()
    def adapt_kl(self) -> None:
        old: Any = self.batch.old_dist
        kl = old.kl(self._distribution(self.batch))
        self.scalars.adapt_kl_coef(weighted_mean(kl, self.batch.valid))

    @torch.no_grad()
    def describe(self) -> dict[str, Tensor]:
        clipped = weighted_mean(self.policy.clipped_share(self.batch.action), self.batch.valid)
        row = describe_batch(self.batch, self._ratio(), self.sampler.kept)
        return row | {"clipped_actions": clipped}

    def metrics(self) -> dict[str, list[float]]:
        """A row for each run, after `iterate(measure=True)`. Reading it restarts the counts."""
        row = self.episodes.read() | self.updates.read() | self.describe()
        for name in ("learning_rate", "clip_range", "kl_coef"):
            row[name] = getattr(self.scalars, name)
        row["nan_resets"] = self.collector.faults
        return {name: values.flatten().tolist() for name, values in row.items()}

    def _distribution(self, batch: Batch) -> Distribution:
        """One step on from each stored memory."""
        return self.policy(batch.obs, batch.memory, batch.action_mask)[0]

    def _ratio(self) -> Tensor:
        log_prob = self._distribution(self.batch).log_prob(self.batch.action)
        return ((log_prob - self.batch.old_log_prob) * self.batch.valid).exp()

    def _objective(self, **inputs: Any) -> Tensor:
        def find(name: str) -> Any:
            return inputs[name] if name in inputs else getattr(self.scalars, name)

        return self.objective(**{name: find(name) for name in inputs_of(self.objective)})
