"""Policy objectives: pure functions, per sample, to be maximised.

An objective asks for what it needs by the names of its parameters:

    ratio, advantage, log_prob, old_log_prob    [run, sample]
    dist, old_dist                              the current and the collecting policy
    any per-run setting, such as clip_range     [run, 1]
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from seedbed.agents.distributions import Distribution, Gaussian
from seedbed.agents.parts import call_by_name
from seedbed.agents.settings import PER_RUN
from seedbed.envs.errors import UsageError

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


def check_objective(objective: Objective) -> None:
    """Try a user's objective on two runs, then on the first beside another second run."""

    def first_run(spread: float) -> Tensor:
        generator = torch.Generator().manual_seed(0)
        draws = torch.randn(5, 2, 7, generator=generator) * torch.tensor([[0.2], [spread]])
        log_prob, old_log_prob = draws[:2] - 1
        inputs: dict[str, Any] = dict.fromkeys(PER_RUN, torch.tensor([[0.2], [spread]]))
        inputs |= {"log_prob": log_prob, "old_log_prob": old_log_prob, "advantage": draws[2]}
        inputs["ratio"] = (log_prob - old_log_prob).exp()
        for name, mean in zip(("dist", "old_dist"), draws[3:].unsqueeze(-1), strict=True):
            inputs[name] = Gaussian(mean, mean)
        with torch.random.fork_rng(devices=[]):
            result = call_by_name(objective, inputs)
        if getattr(result, "shape", None) != (2, 7):
            raise UsageError(
                "An objective must return one value per run and sample: [run, sample]. "
                "A mean would mix the runs."
            )
        return result[0]

    if not torch.allclose(first_run(0.01), first_run(0.9), equal_nan=True):
        raise UsageError(
            "The objective's value for one run depends on another run, so seeds would not be "
            "independent. Reduce over samples only, as in x.mean(dim=1, keepdim=True)."
        )
