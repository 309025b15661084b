# mypy: disable-error-code="valid-type, attr-defined, index"
"""Pendulum-v1. State: the angle from upright, and its speed."""

import warp as wp

from seedbed.envs.native.kernel import Floats, Rng, make_kernel, uniform, wrap_angle

GRAVITY = 10.0
DT = 0.05
MAX_TORQUE = 2.0
MAX_SPEED = 8.0


@wp.func
def start(state: Floats, rng: Rng) -> None:
    state[0] = uniform(rng, -wp.pi, wp.pi)
    state[1] = uniform(rng, -1.0, 1.0)


@wp.func
def advance(state: Floats, action: Floats, rng: Rng) -> tuple[float, bool]:
    angle, speed = wrap_angle(state[0]), state[1]
    torque = wp.clamp(action[0], -MAX_TORQUE, MAX_TORQUE)
    cost = angle * angle + 0.1 * speed * speed + 0.001 * torque * torque
    acceleration = 1.5 * GRAVITY * wp.sin(angle) + 3.0 * torque
    state[1] = wp.clamp(speed + DT * acceleration, -MAX_SPEED, MAX_SPEED)
    state[0] = angle + DT * state[1]
    return -cost, False


@wp.func
def observe(state: Floats, obs: Floats) -> None:
    obs[0] = wp.cos(state[0])
    obs[1] = wp.sin(state[0])
    obs[2] = state[1]


kernel = make_kernel(start, advance, observe)
