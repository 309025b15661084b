"""Decentralized Policy Optimization (Su and Lu, 2024): two KL penalties in place of a clip."""

from torch import Tensor

from seedbed.agents.models.distributions import Distribution
from seedbed.agents.ops.scalars import Scalars, toward_target
from seedbed.agents.ops.tensors import weighted_mean


def decentralized_objective(
    ratio: Tensor,
    advantage: Tensor,
    dist: Distribution,
    old_dist: Distribution,
    surrogate_coef: Tensor,
    root_kl_coef: Tensor,
    kl_coef: Tensor,
) -> Tensor:
    """Per sample [run, sample]. The paper's bound has surrogate_coef = 1 / agents."""
    kl = old_dist.kl(dist)  # type: ignore[arg-type]
    return surrogate_coef * ratio * advantage - root_kl_coef * _root(kl) - kl_coef * kl


def adapt_both_penalties(kl: Tensor, valid: Tensor, scalars: Scalars) -> None:
    """Each weight follows its own term, as in the authors' code."""
    target = scalars.adaptive_kl_target
    for weight, term, aim in (
        (scalars.kl_coef, kl, target),
        (scalars.root_kl_coef, _root(kl), target.sqrt()),
    ):
        weight.copy_((weight * toward_target(weighted_mean(term, valid), aim)).clamp(1e-3, 1e3))


def _root(kl: Tensor) -> Tensor:
    return kl.clamp(min=1e-12).sqrt()  # the root has no slope at 0, where every update starts
