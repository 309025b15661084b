# mypy: disable-error-code="valid-type, attr-defined, index"
"""simple_tag: slow adversaries hunt fast prey among obstacles.

Options: continuous_actions, num_adversaries, num_good, num_obstacles. Adversaries come first.
"""

from functools import partial

import warp as wp

from seedbed.envs.native.kernel import Floats, Rng
from seedbed.envs.native.mpe import particles as mpe
from seedbed.envs.native.team_kernel import Actions, Options, make_team_kernel

HUNTER_SIZE = 0.075
PREY_SIZE = 0.05
OBSTACLE_SIZE = 0.2


@wp.func
def counts(options: Options) -> tuple[int, int, int]:
    """Where the hunters, the agents and the bodies end."""
    return int(options[1]), int(options[1] + options[2]), int(options[1] + options[2] + options[3])


@wp.func
def size(body: int, hunters: int, agents: int) -> float:
    return wp.where(body < hunters, HUNTER_SIZE, wp.where(body < agents, PREY_SIZE, OBSTACLE_SIZE))


@wp.func
def straying(x: float) -> float:
    """Prey pay for leaving the screen."""
    if x < 1.0:
        return wp.max(10.0 * (x - 0.9), 0.0)
    return wp.min(wp.exp(2.0 * x - 2.0), 10.0)


@wp.func
def start(state: Floats, rng: Rng, options: Options) -> None:
    _hunters, agents, bodies = counts(options)
    mpe.scatter(state, rng, 0, agents, 1.0)
    mpe.scatter(state, rng, agents, bodies, 0.9)


@wp.func
def advance(state: Floats, actions: Actions, options: Options, rewards: Floats) -> None:
    hunters, agents, bodies = counts(options)
    for agent in range(agents):
        force = wp.where(agent < hunters, 3.0, 4.0) * mpe.thrust(actions, agent, options[0] > 0.0)
        for other in range(bodies):
            if other != agent:
                touching = size(agent, hunters, agents) + size(other, hunters, agents)
                force = force + mpe.contact(state, agent, other, touching)
        mpe.put(state, mpe.stored_force(state, agent), force)
    for agent in range(agents):
        at, top_speed = mpe.stored_force(state, agent), wp.where(agent < hunters, 1.0, 1.3)
        mpe.drift(state, agent, wp.vec2(state[at], state[at + 1]), top_speed)
        rewards[agent] = 0.0

    for prey in range(hunters, agents):
        here = mpe.position(state, prey)
        reward = -straying(wp.abs(here[0])) - straying(wp.abs(here[1]))
        for hunter in range(hunters):
            if mpe.distance(state, prey, hunter) < HUNTER_SIZE + PREY_SIZE:
                reward -= 10.0
                for each in range(hunters):
                    rewards[each] = rewards[each] + 10.0
        rewards[prey] = reward


@wp.func
def observe(state: Floats, options: Options, agent: int, obs: Floats) -> None:
    hunters, agents, bodies = counts(options)
    at = mpe.put(obs, 0, mpe.velocity(state, agent))
    at = mpe.put(obs, at, mpe.position(state, agent))
    at = mpe.put_offsets(obs, at, state, agent, agents, bodies)
    at = mpe.put_offsets(obs, at, state, agent, 0, agents)
    for prey in range(hunters, agents):
        if prey != agent:
            at = mpe.put(obs, at, mpe.velocity(state, prey))


kernel_for = partial(make_team_kernel, start, advance, observe)
