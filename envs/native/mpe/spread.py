# mypy: disable-error-code="valid-type, attr-defined, index"
"""simple_spread: N agents cover N landmarks without colliding.

Options: continuous_actions, N, local_ratio.
"""

import warp as wp

from seedbed.envs.native.kernel import Floats, Rng
from seedbed.envs.native.mpe import particles as mpe
from seedbed.envs.native.team_kernel import Actions, make_team_kernel

TOUCHING = 0.3


@wp.func
def start(state: Floats, rng: Rng, options: Floats) -> None:
    mpe.scatter(state, rng, 0, 2 * int(options[1]), 1.0)


@wp.func
def advance(state: Floats, actions: Actions, options: Floats, rewards: Floats) -> None:
    n, local_ratio = int(options[1]), options[2]
    for agent in range(n):
        force = 5.0 * mpe.thrust(actions, agent, options[0] > 0.0)
        for other in range(n):
            if other != agent:
                force = force + mpe.contact(state, agent, other, TOUCHING)
        mpe.put(state, mpe.stored_force(state, agent), force)
    for agent in range(n):
        at = mpe.stored_force(state, agent)
        mpe.drift(state, agent, wp.vec2(state[at], state[at + 1]), wp.inf)

    uncovered = float(0.0)  # noqa: UP018 (Warp takes a bare literal for a constant)
    for landmark in range(n, 2 * n):
        nearest = mpe.distance(state, 0, landmark)
        for agent in range(1, n):
            nearest = wp.min(nearest, mpe.distance(state, agent, landmark))
        uncovered += nearest
    for agent in range(n):
        reward = -(1.0 - local_ratio) * uncovered
        for other in range(n):
            if other != agent and mpe.distance(state, agent, other) < TOUCHING:
                reward -= local_ratio
        rewards[agent] = reward


@wp.func
def observe(state: Floats, options: Floats, agent: int, obs: Floats) -> None:
    """The rest is for the others' words, and stays 0: these agents are silent."""
    n = int(options[1])
    at = mpe.put(obs, 0, mpe.velocity(state, agent))
    at = mpe.put(obs, at, mpe.position(state, agent))
    at = mpe.put_offsets(obs, at, state, agent, n, 2 * n)
    mpe.put_offsets(obs, at, state, agent, 0, n)


kernel = make_team_kernel(start, advance, observe)
