# mypy: disable-error-code="valid-type, attr-defined, index"
"""What the native simulators of teams share. All of an env's agents live and end together.

A simulator is three Warp functions. `options` holds the task's arguments as numbers:

    start(state, rng, options)                      draw a first state
    advance(state, actions, options, rewards)       one step of the dynamics
    observe(state, options, agent, obs)             write one agent's observation
"""

from typing import Any

import warp as wp

from seedbed.envs.native.kernel import Floats

Actions = wp.array2d[float]  # [agent, component]


@wp.struct
class Teams:
    """One row per env."""

    state: wp.array2d[float]
    rng: wp.array2d[wp.uint64]
    age: wp.array[wp.int64]
    action: wp.array3d[float]
    obs: wp.array3d[float]
    final_obs: wp.array3d[float]
    reward: wp.array2d[float]
    terminated: wp.array2d[wp.bool]
    truncated: wp.array2d[wp.bool]
    options: Floats
    max_episode_steps: wp.int64


def make_team_kernel(start: Any, advance: Any, observe: Any) -> Any:
    @wp.kernel(module="unique", enable_backward=False)
    def step(teams: Teams, reset_all: bool):  # type: ignore[no-untyped-def]
        i = wp.tid()
        state, options, obs = teams.state[i], teams.options, teams.obs[i]
        ends = reset_all
        if not reset_all:
            advance(state, teams.action[i], options, teams.reward[i])
            teams.age[i] = teams.age[i] + wp.int64(1)
            ends = teams.age[i] >= teams.max_episode_steps
            for agent in range(obs.shape[0]):
                teams.truncated[i, agent] = ends
                observe(state, options, agent, teams.final_obs[i, agent])
        if ends:
            start(state, teams.rng[i], options)
            teams.age[i] = wp.int64(0)
        for agent in range(obs.shape[0]):
            observe(state, options, agent, obs[agent])

    return step
