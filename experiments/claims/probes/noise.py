"""A straight line in place of DexPolicy's schedule."""

from dataclasses import replace

from torch import Tensor

from seedbed.agents.algorithms.variants.scheduled_noise import SCHEDULED_NOISE, ScheduledStd


class StraightStd(ScheduledStd):
    @staticmethod
    def schedule(progress: Tensor) -> Tensor:
        return 0.2 - 0.16 * progress


STRAIGHT = replace(SCHEDULED_NOISE, name="straight-noise", terms=[StraightStd])
