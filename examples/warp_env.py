"""A simulator in Warp: push a sliding puck to the centre."""

import warp as wp
from gymnasium.spaces import Box

import seedbed

Floats, Rng = wp.array[float], wp.array[wp.uint64]
uniform = seedbed.warp_uniform


@wp.func
def start(state: Floats, rng: Rng):
    state[0] = uniform(rng, -1.0, 1.0)  # the position
    state[1] = 0.0  # the speed


@wp.func
def advance(state: Floats, action: Floats, rng: Rng) -> tuple[float, bool]:
    state[1] = 0.9 * state[1] + 0.05 * action[0]
    state[0] = state[0] + state[1]
    return 1.0 - wp.abs(state[0]), wp.abs(state[0]) > 2.0


@wp.func
def observe(state: Floats, obs: Floats):
    obs[0] = state[0]
    obs[1] = state[1]


Puck = seedbed.WarpEnv(
    start=start,
    advance=advance,
    observe=observe,
    state_size=2,
    observation_space=Box(-3, 3, (2,)),
    action_space=Box(-1, 1),
    max_episode_steps=50,
)
