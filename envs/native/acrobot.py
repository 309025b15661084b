# mypy: disable-error-code="valid-type, attr-defined, index"
"""Acrobot-v1 (Sutton, 1996). State: the two joint angles, then their speeds."""

import math

import warp as wp

from seedbed.envs.native.kernel import Floats, Rng, make_kernel, uniform, wrap_angle

GRAVITY = 9.8
DT = 0.2
MAX_SPEED_1 = 4 * math.pi
MAX_SPEED_2 = 9 * math.pi


@wp.func
def start(state: Floats, rng: Rng) -> None:
    for k in range(4):
        state[k] = uniform(rng, -0.1, 0.1)


@wp.func
def slope(s: wp.vec4, torque: float) -> wp.vec4:
    """The equations of motion, for links of unit mass, length and moment of inertia."""
    sin, cos = wp.sin(s[1]), wp.cos(s[1])
    d1 = 3.5 + cos
    d2 = 1.25 + 0.5 * cos
    phi2 = 0.5 * GRAVITY * wp.sin(s[0] + s[1])
    phi1 = -sin * s[3] * (0.5 * s[3] + s[2]) + 1.5 * GRAVITY * wp.sin(s[0]) + phi2
    second = (torque + d2 / d1 * phi1 - 0.5 * s[2] * s[2] * sin - phi2) / (1.25 - d2 * d2 / d1)
    return wp.vec4(s[2], s[3], -(d2 * second + phi1) / d1, second)


@wp.func
def advance(state: Floats, action: Floats, rng: Rng) -> tuple[float, bool]:
    torque = action[0] - 1.0
    s = wp.vec4(state[0], state[1], state[2], state[3])
    k1 = slope(s, torque)  # one Runge-Kutta step
    k2 = slope(s + 0.5 * DT * k1, torque)
    k3 = slope(s + 0.5 * DT * k2, torque)
    k4 = slope(s + DT * k3, torque)
    s = s + DT / 6.0 * (k1 + 2.0 * k2 + 2.0 * k3 + k4)
    state[0] = wrap_angle(s[0])
    state[1] = wrap_angle(s[1])
    state[2] = wp.clamp(s[2], -MAX_SPEED_1, MAX_SPEED_1)
    state[3] = wp.clamp(s[3], -MAX_SPEED_2, MAX_SPEED_2)
    above_line = -wp.cos(s[0]) - wp.cos(s[0] + s[1]) > 1.0
    return wp.where(above_line, 0.0, -1.0), above_line


@wp.func
def observe(state: Floats, obs: Floats) -> None:
    for joint in range(2):
        obs[2 * joint] = wp.cos(state[joint])
        obs[2 * joint + 1] = wp.sin(state[joint])
        obs[4 + joint] = state[2 + joint]


kernel = make_kernel(start, advance, observe)
