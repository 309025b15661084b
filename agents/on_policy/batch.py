"""A rollout as the update sees it: a flat list of samples per run."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from seedbed.agents.accel.trees import map_tensors
from seedbed.agents.experience.rollout import Rollout
from seedbed.agents.models.distributions import Distribution
from seedbed.agents.models.gru import Breaks


@dataclass(frozen=True)
class Estimate:
    advantage: Tensor
    value: Tensor | None = None  # what a critic of values said before the update
    target: Tensor | None = None  # what it should have said
    critic_obs: Tensor | None = None  # what it saw, if not the policy's observation
    known: Tensor | None = None  # false where a move's outcome lies beyond the rollout
    notes: dict[str, Any] = field(default_factory=dict)  # more tensors to go with each sample

    def valid_in(self, rollout: Rollout) -> Tensor:
        """1 for a real sample, 0 where the agent did not act."""
        like, active = self.advantage, rollout.active
        valid = torch.ones_like(like) if active is None else active.to(like)
        return valid if self.known is None else valid * self.known


@dataclass(frozen=True)
class Batch:
    """Every tensor starts with the axes [run, sample]."""

    obs: Tensor
    memory: Tensor | None
    breaks: Breaks | None
    action_mask: Tensor | None
    action: Tensor
    old_dist: Distribution
    old_log_prob: Tensor
    estimate: Estimate
    valid: Tensor  # 1 for a sample that counts, else 0
    standardized: Tensor | None = None  # the advantage, if the settings ask for that

    @staticmethod
    def flatten(rollout: Rollout, estimate: Estimate) -> "Batch":
        batch = Batch(
            obs=rollout.obs,
            memory=rollout.memory,
            breaks=None if rollout.memory is None else Breaks(rollout.ended, rollout.active),
            action_mask=rollout.action_mask,
            action=rollout.action,
            old_dist=rollout.dist,
            old_log_prob=rollout.dist.log_prob(rollout.action),
            estimate=estimate,
            valid=estimate.valid_in(rollout),
        )
        return map_tensors(lambda x: x.flatten(1, 3), batch)

    def select(self, indices: Tensor) -> "Batch":
        """Each run's own samples, by `indices` [run, size]."""
        n_runs, n_samples = self.valid.shape
        firsts = torch.arange(0, n_runs * n_samples, n_samples, device=indices.device)
        rows = (indices + firsts.unsqueeze(1)).flatten()
        return map_tensors(
            lambda x: x.flatten(0, 1).index_select(0, rows).unflatten(0, indices.shape), self
        )
