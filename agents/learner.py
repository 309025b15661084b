"""The update of one squad: estimate advantages, then take a step for each minibatch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, nn

from seedbed.agents.accel.trees import map_tensors
from seedbed.agents.algorithm import Algorithm
from seedbed.agents.experience.health import Health
from seedbed.agents.experience.policy_groups import PolicyGroup
from seedbed.agents.experience.rollout import Rollout
from seedbed.agents.models.distributions import Distribution
from seedbed.agents.models.policy import Policy
from seedbed.agents.on_policy.batch import Batch
from seedbed.agents.on_policy.diagnostics import (
    ObservationClipping,
    Updates,
    approx_kl,
    describe_batch,
)
from seedbed.agents.on_policy.estimators import ValueEstimator
from seedbed.agents.on_policy.terms import Setup, call_by_name, inputs_of, make_term
from seedbed.agents.ops import ranks
from seedbed.agents.ops.normalizers import RewardScaler
from seedbed.agents.ops.optimizers import Optimizer
from seedbed.agents.ops.scalars import Scalars
from seedbed.agents.ops.tensors import standardize, total, weighted_mean
from seedbed.agents.settings.core import Settings

_ON_REQUEST = ("reward", "terminated", "truncated")


class Learner(nn.Module):
    """Learners share nothing, so statistics, gradient clips and early stops are each one's own."""

    updating: Tensor  # [run, 1]: false once a run has stopped this update early
    # The trainer puts the latest ones here.
    rollout: Rollout
    batch: Batch

    def __init__(
        self,
        algorithm: Algorithm,
        squad: PolicyGroup,
        runs: Sequence[Settings],
        seeds: Sequence[int],
    ) -> None:
        super().__init__()
        self.settings = settings = runs[0]
        self.policy = Policy(squad.spaces, runs, seeds, algorithm.network)
        setup = Setup(squad, settings, seeds, self.policy, algorithm.network)
        self.estimator = algorithm.estimator(setup)
        self.objective = algorithm.objective_for(settings)
        self.sampler = algorithm.sampler(setup)
        self.terms: Any = nn.ModuleList(make_term(term, setup) for term in algorithm.terms)
        self.asked = {name for part in (self.objective, *self.terms) for name in inputs_of(part)}
        self.adaptation = algorithm.adaptation_for(settings)

        self.scalars = Scalars(runs)
        self.optimizer = Optimizer(self.policy, (self.estimator, self.terms), settings)
        self.updates = Updates(len(runs), algorithm.logs)
        self.clipping = ObservationClipping(len(runs), settings)
        self.idle_settings = algorithm.idle_settings(settings, squad.whole)
        self.register_buffer("updating", torch.ones(len(runs), 1).bool(), persistent=False)

    def update(self, health: Health, measure: bool = False) -> None:
        for epoch in range(self.settings.n_epochs):
            for indices, weights in zip(*self.minibatches(epoch == 0), strict=True):
                self.learn(health, indices, weights, measure)
        if self.adaptation is not None:
            self.adapt()

    def parts(self) -> tuple[object, ...]:
        """All that an algorithm brings, or that its hooks may change."""
        modules = (self.policy, self.estimator, self.sampler, self.terms, self.scalars)
        return (*modules, self.objective, self.adaptation)

    @torch.no_grad()
    def prepare(self, health: Health) -> None:
        self.scalars.schedule(1 - health.iterations.double() / self.settings.n_iterations)
        for term in self.terms:
            term.before_rollout(self.policy, self.scalars)

    @torch.no_grad()
    def estimate(self, health: Health) -> Batch:
        with health.protecting(self.estimator, self.terms):
            estimate = self.estimator(self.rollout, self.policy, self.scalars)
            for term in self.terms:
                estimate = term.after_estimate(self.rollout, estimate, self.scalars)
        self.updating.copy_(health.alive)
        self.clipping.watch(self.rollout, estimate)
        batch = Batch.flatten(
            self.rollout, replace(estimate, notes=self._asked_for() | estimate.notes)
        )
        if self.settings.normalize_advantage and self.settings.advantage_scope == "rollout":
            batch = replace(batch, standardized=standardize(batch.estimate.advantage, batch.valid))
        return batch

    @torch.no_grad()
    def minibatches(self, first_epoch: bool) -> tuple[Tensor, Tensor]:
        return self.sampler(self.batch, first_epoch, self.ratio, self.scalars)

    def learn(self, health: Health, indices: Tensor, weights: Tensor, measure: bool) -> None:
        """One gradient step for every run. `indices` and `weights` are [run, sample]."""
        settings, scalars, count = self.settings, self.scalars, total(weights)
        batch = replace(self.batch.select(indices), valid=weights)
        if settings.normalize_advantage and settings.advantage_scope == "minibatch":
            batch = replace(batch, standardized=standardize(batch.estimate.advantage, weights))
        grads, means = self._accumulate(batch, count.clamp(min=1), measure)

        with torch.no_grad():
            if scalars.target_kl is not None:
                self.updating &= ~(means["approx_kl"] > 1.5 * scalars.target_kl)
            active = self.updating & health.alive & (count > 0)
            norm = self.optimizer.step(grads, active, scalars)
            health.check_gradient(norm, active)
            for term in self.terms:
                term.after_step(self.policy, active & health.alive, scalars)
            self.updates.watch(means["ratio_deviation"], active)
            if measure:
                self.updates.add(means | {"grad_norm": norm}, active)

    def losses(self, batch: Batch, measure: bool) -> dict[str, Tensor]:
        """The loss under "loss", and what is logged about it. All are [run, sample]."""
        scalars = self.scalars
        dist = self.policy.replay(batch.obs, batch.memory, batch.breaks, batch.action_mask)
        log_prob = dist.log_prob(batch.action)
        # Weighted, or a sample that does not count could still overflow into a NaN gradient.
        log_ratio = (log_prob - batch.old_log_prob) * batch.valid
        ratio, entropy = log_ratio.exp(), dist.entropy()

        inputs = self._inputs(batch) | {"dist": dist, "log_prob": log_prob, "ratio": ratio}
        given, extra_losses = dict[str, Tensor](), []
        for term in self.terms:
            result = call_by_name(term, inputs | given)
            given |= result if isinstance(result, Mapping) else {"loss": result}
            extra_losses += [given.pop("loss")] if "loss" in given else []
        objective = call_by_name(self.objective, inputs | given)
        value_loss = self.estimator.loss(batch, scalars)
        value_loss = value_loss * given["value_weight"] if "value_weight" in given else value_loss
        loss = scalars.vf_coef * value_loss - objective - scalars.ent_coef * entropy

        values = {"loss": sum(extra_losses, loss)}
        with torch.no_grad():
            values["ratio_deviation"] = (ratio - 1).abs()
            if measure or scalars.target_kl is not None:
                values["approx_kl"] = approx_kl(ratio, log_ratio)
            if measure:
                values["clip_fraction"] = values["ratio_deviation"] > scalars.clip_range
                values |= {"policy_loss": -objective, "value_loss": value_loss, "entropy": entropy}
                values |= {name: given[name] for name in self.updates.own if name in given}
        return values

    @torch.no_grad()
    def adapt(self) -> None:
        old: Any = self.batch.old_dist
        assert self.adaptation is not None
        self.adaptation(old.kl(self._distribution()), self.batch.valid, self.scalars)

    @torch.no_grad()
    def describe(self) -> dict[str, Tensor]:
        batch, dist = self.batch, self._distribution()
        old: Any = batch.old_dist
        row = describe_batch(batch, self.ratio(dist), old.kl(dist), self.sampler.kept)
        row["clipped_actions"] = weighted_mean(self.policy.clipped_share(batch.action), batch.valid)
        for term in self.terms:
            row |= term.describe(batch, dist, self.scalars)
        return row | self.estimator.describe(batch, self.scalars)

    def metrics(self) -> dict[str, Tensor]:
        scheduled = ("learning_rate", "clip_range", "kl_coef")
        row = self.updates.read() | self.describe()
        return row | {name: getattr(self.scalars, name) for name in scheduled}

    def notes(self) -> list[str]:
        """What has been clipped, overwritten or ignored so far."""
        notes = self.clipping.notes() + self.scalars.notes()
        for part in self.estimator.modules():
            notes += part.notes() if isinstance(part, RewardScaler) else []
        if self.idle_settings:
            names = ", ".join(self.idle_settings)
            notes.append(
                f"No part of this algorithm reads these settings, so they do nothing: {names}."
            )
        return notes

    def _accumulate(
        self, batch: Batch, count: Tensor, measure: bool
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        """The gradients, and the means [run, 1], in as many passes as the minibatch needs."""
        chunk, sums = self.settings.steps_per_chunk, list[Tensor]()
        size = max(self.settings.samples_per_pass // chunk, 1) * chunk
        for first in range(0, batch.valid.shape[1], size):
            part = map_tensors(itemgetter((slice(None), slice(first, first + size))), batch)
            values, share = self.losses(part, measure), part.valid / count
            # The mean within each run and the sum over runs, so no run's gradient feels another.
            loss = (values.pop("loss") * share).sum()
            grads = torch.autograd.grad(loss, self.optimizer.targets, materialize_grads=True)
            new = [*grads, *((x.detach() * share).sum(1, keepdim=True) for x in values.values())]
            sums = [a + b for a, b in zip(sums, new, strict=True)] if sums else new
        sums = ranks.all_pooled(sums)
        return sums[: len(grads)], dict(zip(values, sums[len(grads) :], strict=True))

    def _inputs(self, batch: Batch) -> dict[str, Any]:
        """What an objective or a term may ask for, beside the current policy's distribution."""
        estimate = batch.estimate
        inputs = {**self.scalars.by_name(), **vars(batch), **estimate.notes, "batch": batch}
        inputs["advantage"] = (
            estimate.advantage if batch.standardized is None else batch.standardized
        )
        inputs["policy"] = lambda obs: self.policy(obs, batch.memory)[0]
        if estimate.target is not None:
            inputs["target"] = estimate.target
        if isinstance(self.estimator, ValueEstimator) and "value" in self.asked:
            inputs["value"] = self.estimator.value_of(batch)
        return inputs

    def _asked_for(self) -> dict[str, Tensor]:
        """More of the rollout, which is carried into each minibatch only if a part names it."""
        found = {name: getattr(self.rollout, name) for name in _ON_REQUEST if name in self.asked}
        if "next_obs" in self.asked:
            found["next_obs"] = self.policy.prepare(self.rollout.final_obs)
        return found

    def _distribution(self) -> Distribution:
        """Over the whole batch, one step on from each stored memory."""
        return self.policy(self.batch.obs, self.batch.memory, self.batch.action_mask)[0]

    def ratio(self, dist: Distribution | None = None) -> Tensor:
        log_prob = (dist or self._distribution()).log_prob(self.batch.action)
        return ((log_prob - self.batch.old_log_prob) * self.batch.valid).exp()
