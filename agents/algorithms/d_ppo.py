"""D-PPO (Xie, Yu and Qiao, 2023, arXiv:2310.20380).

After each epoch it drops the samples that loosen a bound on the surrogate's variance.

This is a reconstruction. It has been checked against neither the paper's method section nor its
authors' code; docs/algorithms.md lists the choices made.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from seedbed.agents.algorithms.ppo import PPO
from seedbed.agents.experience.minibatches import random_order
from seedbed.agents.learner import Setup
from seedbed.agents.on_policy.batch import Batch
from seedbed.agents.on_policy.samplers import Sampler
from seedbed.agents.ops.tensors import standardize
from seedbed.agents.settings.declaring import declares, per_run, shared
from seedbed.agents.settings.kinds import BELOW_ONE, one_of
from seedbed.agents.settings.scalars import Scalars
from seedbed.envs.streams import Stream


def cross_terms(surrogate: Tensor, kept: Tensor) -> Tensor:
    """Each sample's share in the bound Var(O) <= mean(O^2) - sum(phi) / n^2.

        phi[i] = O[i] * (sum of the other O)

    Args:
        surrogate: O = ratio * advantage: [run, sample].
        kept: True for the samples that are left: [run, sample].

    Returns:
        phi: [run, sample]
    """
    surrogate = torch.where(kept, surrogate, 0.0)
    return surrogate * (surrogate.sum(1, keepdim=True) - surrogate)


def survivors_of(surrogate: Tensor, kept: Tensor, drop_ratio: Tensor) -> Tensor:
    """Among negative phi and among the rest, keep what is above the `drop_ratio` quantile."""
    phi = cross_terms(surrogate, kept)
    negative = kept & (phi < 0)
    n_negative = negative.sum(1, keepdim=True)
    n_other = kept.sum(1, keepdim=True) - n_negative
    ordered = torch.where(kept, phi, torch.inf).sort(dim=1).values

    def threshold(first: Tensor, count: Tensor) -> Tensor:
        # No sample lies between an interpolated quantile and the sample below it, so that
        # sample will do. The factor keeps a whole-numbered rank from rounding down.
        rank = (drop_ratio.double() * (1 + 1e-7) * (count - 1).clamp(min=0)).long()
        return ordered.gather(1, (first + rank).clamp(max=phi.shape[1] - 1))

    lowest = threshold(torch.zeros_like(n_negative), n_negative)
    return kept & (phi > torch.where(negative, lowest, threshold(n_negative, n_other)))


@dataclass(frozen=True)
class DropoutSettings:
    """Only d-ppo"""

    drop_ratio: float = per_run(0.2, BELOW_ONE, "share of samples that d-ppo drops per epoch")
    drop_rule: str = shared(
        "raw",
        one_of("raw", "standardized", "random"),
        "the advantages that d-ppo ranks by; random drops as many samples blindly",
    )


@declares(DropoutSettings)
class Dropout(Sampler):
    """A run stops dropping once less than a minibatch would be left."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.rule = setup.settings[DropoutSettings].drop_rule
        self.drop_stream = Stream(setup.seeds, "drop")

    def forward(
        self, batch: Batch, first_epoch: bool, ratio: Callable[[], Tensor], scalars: Scalars
    ) -> tuple[Tensor, Tensor]:
        if not first_epoch:
            advantage = batch.estimate.advantage
            if self.rule == "standardized":
                advantage = standardize(advantage, batch.valid)
            survivors = survivors_of(ratio() * advantage, self.kept, scalars.drop_ratio)
            count = survivors.sum(1, keepdim=True)
            if self.rule == "random":
                survivors = random_order(self.kept, self.drop_stream).argsort(dim=1) < count
            drops = (scalars.drop_ratio > 0) & (count >= self.size)
            self.kept.copy_(torch.where(drops, survivors, self.kept))
        return super().forward(batch, first_epoch, ratio, scalars)


D_PPO = replace(
    PPO,
    name="d-ppo",
    summary="a reconstruction of PPO with sample dropout (Xie, Yu and Qiao, 2023)",
    sampler=Dropout,
)
