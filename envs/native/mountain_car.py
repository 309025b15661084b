# mypy: disable-error-code="valid-type, attr-defined, index"
"""MountainCar-v0 (Moore, 1990). State: position and speed."""

import warp as wp

from seedbed.envs.native.kernel import Floats, Rng, make_kernel, observe_state, uniform

GRAVITY = 0.0025
MAX_SPEED = 0.07
LEFT_WALL = -1.2
RIGHT_WALL = 0.6


@wp.func
def start(state: Floats, rng: Rng) -> None:
    state[0] = uniform(rng, -0.6, -0.4)
    state[1] = 0.0


@wp.func
def drive(state: Floats, push: float, goal: float) -> bool:
    """Move the car, and say whether it has arrived."""
    speed = wp.clamp(state[1] + push - GRAVITY * wp.cos(3.0 * state[0]), -MAX_SPEED, MAX_SPEED)
    state[0] = wp.clamp(state[0] + speed, LEFT_WALL, RIGHT_WALL)
    state[1] = wp.where(state[0] == LEFT_WALL and speed < 0.0, 0.0, speed)
    return state[0] >= goal and state[1] >= 0.0


@wp.func
def advance(state: Floats, action: Floats, rng: Rng) -> tuple[float, bool]:
    return -1.0, drive(state, 0.001 * (action[0] - 1.0), 0.5)


kernel = make_kernel(start, advance, observe_state)
