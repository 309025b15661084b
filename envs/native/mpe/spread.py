# mypy: disable-error-code="valid-type, attr-defined, index"
"""simple_spread: N agents cover N landmarks without colliding.

Options: continuous_actions, N, local_ratio.
"""

import warp as wp

from seedbed.envs.native.kernel import Floats, Rng
from seedbed.envs.native.mpe import particles as mpe
from seedbed.envs.native.tasks import Task
from seedbed.envs.native.team_kernel import Actions, Options, make_team_kernel

TOUCHING = 0.3


def kernel_for(task: Task) -> wp.Kernel:
    n = task.spaces.n_agents  # as a constant, it lets Warp unroll the loops: twice the speed

    @wp.func
    def start(state: Floats, rng: Rng, options: Options) -> None:
        mpe.scatter(state, rng, 0, 2 * n, 1.0)

    @wp.func
    def advance(state: Floats, actions: Actions, options: Options, rewards: Floats) -> None:
        local_ratio = options[2]
        for agent in range(n):
            force = 5.0 * mpe.thrust(actions, agent, options[0] > 0.0)
            for other in range(n):
                if other != agent:
                    force = force + mpe.contact(state, agent, other, TOUCHING)
            mpe.put(state, mpe.stored_force(state, agent), force)
        for agent in range(n):
            at = mpe.stored_force(state, agent)
            mpe.drift(state, agent, wp.vec2(state[at], state[at + 1]), wp.inf)

        uncovered = float(0.0)  # noqa: UP018 (to Warp, a bare literal is a constant)
        for landmark in range(n, 2 * n):
            nearest = mpe.squared_distance(state, 0, landmark)
            for agent in range(1, n):
                nearest = wp.min(nearest, mpe.squared_distance(state, agent, landmark))
            uncovered += wp.sqrt(nearest)
        for agent in range(n):
            reward = -(1.0 - local_ratio) * uncovered
            for other in range(n):
                if other != agent and mpe.distance(state, agent, other) < TOUCHING:
                    reward -= local_ratio
            rewards[agent] = reward

    @wp.func
    def observe(state: Floats, options: Options, agent: int, obs: Floats) -> None:
        """The rest is for the others' words, and stays 0: these agents are silent."""
        # Not put_offsets, whose loop Warp cannot unroll.
        here = mpe.position(state, agent)
        mpe.put(obs, 0, mpe.velocity(state, agent))
        mpe.put(obs, 2, here)
        for k in range(n):
            mpe.put(obs, 4 + 2 * k, mpe.position(state, n + k) - here)
        for k in range(n - 1):
            mpe.put(obs, 4 + 2 * (n + k), mpe.position(state, k + int(k >= agent)) - here)

    return make_team_kernel(start, advance, observe, task)
