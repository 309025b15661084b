# mypy: disable-error-code="valid-type, attr-defined, index"
"""Drift: hold a point at the origin. Each episode draws new thrusters and a new wind.

State: the position, the thrusters' direction as (cos, sin), and the wind. The reward is minus the
logarithm of the distance, so every gain in precision pays alike and no ceiling is near. Noise with
a mean of 0 is added to it.
"""

import warp as wp

from seedbed.envs.native.kernel import Floats, Rng, make_kernel, observe_state, uniform

THRUST = 0.5
WIND = 0.2
NEAREST = 0.001
NOISE = 3.0


@wp.func
def start(state: Floats, rng: Rng) -> None:
    angle = uniform(rng, -wp.pi, wp.pi)
    state[2] = wp.cos(angle)
    state[3] = wp.sin(angle)
    for axis in range(2):
        state[axis] = uniform(rng, -1.0, 1.0)
        state[4 + axis] = uniform(rng, -1.0, 1.0)


@wp.func
def advance(state: Floats, action: Floats, rng: Rng) -> tuple[float, bool]:
    cos, sin = state[2], state[3]
    thrust = wp.vec2(cos * action[0] - sin * action[1], sin * action[0] + cos * action[1])
    for axis in range(2):
        moved = state[axis] + THRUST * thrust[axis] + WIND * state[4 + axis]
        state[axis] = wp.clamp(moved, -2.0, 2.0)
    distance = wp.length(wp.vec2(state[0], state[1]))
    return uniform(rng, -NOISE, NOISE) - wp.log(distance + NEAREST), False


kernel = make_kernel(start, advance, observe_state)
