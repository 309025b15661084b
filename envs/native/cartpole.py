# mypy: disable-error-code="valid-type, attr-defined, index"
"""CartPole-v1 (Barto, Sutton and Anderson, 1983). State: x, its speed, the angle, its speed."""

import math

import warp as wp

from seedbed.envs.native.kernel import Floats, Rng, make_kernel, observe_state, uniform

GRAVITY = 9.8
POLE_MASS = 0.1
TOTAL_MASS = 1.1
HALF_LENGTH = 0.5
FORCE = 10.0
DT = 0.02
MAX_X = 2.4
MAX_ANGLE = math.radians(12)


@wp.func
def start(state: Floats, rng: Rng) -> None:
    for k in range(4):
        state[k] = uniform(rng, -0.05, 0.05)


@wp.func
def advance(state: Floats, action: Floats, rng: Rng) -> tuple[float, bool]:
    spin = state[3]
    sin, cos = wp.sin(state[2]), wp.cos(state[2])
    force = wp.where(action[0] == 1.0, FORCE, -FORCE)
    push = (force + POLE_MASS * HALF_LENGTH * spin * spin * sin) / TOTAL_MASS
    inertia = HALF_LENGTH * (4.0 / 3.0 - POLE_MASS * cos * cos / TOTAL_MASS)
    pole_acceleration = (GRAVITY * sin - cos * push) / inertia
    cart_acceleration = push - POLE_MASS * HALF_LENGTH * pole_acceleration * cos / TOTAL_MASS
    state[0] = state[0] + DT * state[1]
    state[1] = state[1] + DT * cart_acceleration
    state[2] = state[2] + DT * spin
    state[3] = spin + DT * pole_acceleration
    return 1.0, wp.abs(state[0]) > MAX_X or wp.abs(state[2]) > MAX_ANGLE


kernel = make_kernel(start, advance, observe_state)
