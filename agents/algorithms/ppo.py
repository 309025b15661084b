"""Policy objectives: pure functions, per sample, to be maximised.

An objective asks for what it needs by the names of its parameters:

    ratio, advantage, log_prob, old_log_prob    [run, sample]
    dist, old_dist                              the current and the collecting policy
    any per-run setting, such as clip_range     [run, 1]

docs/extending.md lists the others.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from seedbed.agents.models.distributions import Distribution

Objective = Callable[..., Tensor]


def clip_objective(ratio: Tensor, advantage: Tensor, clip_range: Tensor) -> Tensor:
    """PPO (Schulman et al., 2017, eq. 7): no credit for moving the ratio past the clip range."""
    clipped = ratio.clamp(1 - clip_range, 1 + clip_range)
    return torch.minimum(ratio * advantage, clipped * advantage)


def kl_objective(
    ratio: Tensor, advantage: Tensor, dist: Distribution, old_dist: Distribution, kl_coef: Tensor
) -> Tensor:
    """PPO with a KL penalty (eq. 8), which compares the whole distributions at each state."""
    return ratio * advantage - kl_coef * old_dist.kl(dist)  # type: ignore[arg-type]


def unconstrained_objective(ratio: Tensor, advantage: Tensor) -> Tensor:
    """The importance-sampled advantage (eq. 6), with nothing to limit the step."""
    return ratio * advantage


def a2c_objective(log_prob: Tensor, advantage: Tensor) -> Tensor:
    """The policy gradient (Mnih et al., 2016). At ratio 1 its gradient equals PPO's."""
    return log_prob * advantage


def spo_objective(ratio: Tensor, advantage: Tensor, clip_range: Tensor) -> Tensor:
    """Simple Policy Optimization (Xie et al., 2025, eq. 16).

    Peaks at ratio = 1 + sign(advantage) * clip_range, so an overshoot is pulled back.
    """
    return ratio * advantage - advantage.abs() * (ratio - 1).square() / (2 * clip_range)


TRUST_REGIONS: dict[str, Objective] = {
    "fixed-kl": kl_objective,
    "adaptive-kl": kl_objective,
    "none": unconstrained_objective,
}
