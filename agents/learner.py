"""The update of one squad: estimate advantages, then take a step for each minibatch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from seedbed.agents.algorithms import Algorithm
from seedbed.agents.batch import Batch
from seedbed.agents.diagnostics import Updates, approx_kl, describe_batch
from seedbed.agents.distributions import Distribution
from seedbed.agents.health import Health
from seedbed.agents.objectives import inputs_of
from seedbed.agents.optimizers import Optimizer
from seedbed.agents.rollout import Rollout
from seedbed.agents.scalars import Scalars
from seedbed.agents.settings import Settings
from seedbed.agents.squads import Squad
from seedbed.agents.tensors import standardize, weighted_mean


class Learner(nn.Module):
    """Learners share nothing, so statistics, gradient clips and early stops are each one's own."""

    updating: Tensor  # [run, 1]: false once a run has stopped this update early
    # The trainer puts the latest ones here.
    rollout: Rollout
    batch: Batch

    def __init__(
        self, algorithm: Algorithm, squad: Squad, runs: Sequence[Settings], seeds: Sequence[int]
    ) -> None:
        super().__init__()
        self.settings = settings = runs[0]
        n_samples = settings.steps_per_iteration * squad.own.n_agents

        self.policy = algorithm.policy(squad.spaces, runs, seeds)
        self.estimator = algorithm.estimator(squad, settings, seeds)
        self.objective = algorithm.objective_for(settings)
        self.sampler = algorithm.sampler(settings, seeds, n_samples)
        self.adaptation = algorithm.adaptation_for(settings)

        self.scalars = Scalars(runs)
        self.optimizer = Optimizer(self.policy.parameters(), self.estimator.parameters(), settings)
        self.updates = Updates(len(runs))
        self.register_buffer("updating", torch.ones(len(runs), 1).bool(), persistent=False)

    def update(self, health: Health, measure: bool = False) -> None:
        for epoch in range(self.settings.n_epochs):
            for indices, weights in zip(*self.minibatches(epoch == 0), strict=True):
                self.learn(health, indices, weights, measure)
        if self.adaptation is not None:
            self.adapt()

    @torch.no_grad()
    def estimate(self, health: Health) -> Batch:
        with health.protecting(self.estimator):
            estimate = self.estimator(self.rollout, self.policy, self.scalars)
        self.updating.copy_(health.alive)
        return Batch.flatten(self.rollout, estimate)

    @torch.no_grad()
    def minibatches(self, first_epoch: bool) -> tuple[Tensor, Tensor]:
        return self.sampler(self.batch, first_epoch, self._ratio, self.scalars)

    def learn(self, health: Health, indices: Tensor, weights: Tensor, measure: bool) -> None:
        """One gradient step for every run. `indices` and `weights` are [run, sample]."""
        settings, scalars = self.settings, self.scalars
        batch = replace(self.batch.select(indices), valid=weights)
        count = weights.sum(1, keepdim=True)
        share = weights / count.clamp(min=1)

        advantage = batch.estimate.advantage
        if settings.normalize_advantage and settings.advantage_scope == "minibatch":
            advantage = standardize(advantage, weights)
        elif settings.normalize_advantage:
            advantage = standardize(self.batch.estimate.advantage, self.batch.valid)
            advantage = advantage.gather(1, indices)

        dist = self.policy.replay(batch.obs, batch.memory, batch.breaks, batch.action_mask)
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
            active = self.updating & health.alive & (count > 0)
            norm = self.optimizer.step(grads, active, scalars)
            health.check_gradient(norm, active)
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
    def adapt(self) -> None:
        old: Any = self.batch.old_dist
        assert self.adaptation is not None
        self.adaptation(old.kl(self._distribution(self.batch)), self.batch.valid, self.scalars)

    @torch.no_grad()
    def describe(self) -> dict[str, Tensor]:
        clipped = weighted_mean(self.policy.clipped_share(self.batch.action), self.batch.valid)
        row = describe_batch(self.batch, self._ratio(), self.sampler.kept)
        return (
            row | {"clipped_actions": clipped} | self.estimator.describe(self.batch, self.scalars)
        )

    def metrics(self) -> dict[str, Tensor]:
        scheduled = ("learning_rate", "clip_range", "kl_coef")
        row = self.updates.read() | self.describe()
        return row | {name: getattr(self.scalars, name) for name in scheduled}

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
