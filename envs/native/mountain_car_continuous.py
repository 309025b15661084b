# mypy: disable-error-code="valid-type, attr-defined, index"
"""MountainCarContinuous-v0: the same hill, with a throttle that costs fuel."""

import warp as wp

from seedbed.envs.native.kernel import Floats, Rng, make_kernel, observe_state
from seedbed.envs.native.mountain_car import drive, start


@wp.func
def advance(state: Floats, action: Floats, rng: Rng) -> tuple[float, bool]:
    arrived = drive(state, 0.0015 * wp.clamp(action[0], -1.0, 1.0), 0.45)
    return wp.where(arrived, 100.0, 0.0) - 0.1 * action[0] * action[0], arrived


kernel = make_kernel(start, advance, observe_state)
