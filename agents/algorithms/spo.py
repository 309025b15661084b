"""Simple Policy Optimization (Xie et al., 2025, arXiv:2401.16025).

A quadratic penalty takes the place of PPO's clip.
"""

from dataclasses import replace

from torch import Tensor

from seedbed.agents.algorithms.ppo import PPO


def spo_objective(ratio: Tensor, advantage: Tensor, clip_range: Tensor) -> Tensor:
    """Eq. 16. It peaks at ratio = 1 + sign(A) * clip_range, so an overshoot is pulled back.

        ratio * A - |A| * (ratio - 1)^2 / (2 * clip_range)

    Args:
        ratio: [run, sample]
        advantage: A: [run, sample].
        clip_range: [run, 1]

    Returns:
        [run, sample]
    """
    return ratio * advantage - advantage.abs() * (ratio - 1).square() / (2 * clip_range)


SPO = replace(
    PPO,
    name="spo",
    summary="Simple Policy Optimization (Xie et al., 2025)",
    objective=spo_objective,
)
