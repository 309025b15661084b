# mypy: disable-error-code="valid-type, attr-defined, index"
"""simple_reference: each of two agents knows the landmark that the other must reach.

Options: continuous_actions, local_ratio. After five bodies come two goals and two messages.
"""

from functools import partial

import warp as wp

from seedbed.envs.native.kernel import Floats, Rng, uniform
from seedbed.envs.native.mpe import particles as mpe
from seedbed.envs.native.team_kernel import Actions, Options, make_team_kernel

GOALS, MESSAGES = 20, 22  # places in the state
WORDS = 10


@wp.func
def start(state: Floats, rng: Rng, options: Options) -> None:
    mpe.scatter(state, rng, 0, 5, 1.0)
    for agent in range(2):
        state[GOALS + agent] = wp.floor(uniform(rng, 0.0, 3.0))
    for k in range(2 * WORDS):
        state[MESSAGES + k] = 0.0


@wp.func
def advance(state: Floats, actions: Actions, options: Options, rewards: Floats) -> None:
    continuous, local_ratio = options[0] > 0.0, options[1]
    for agent in range(2):
        mpe.drift(state, agent, 5.0 * mpe.thrust(actions, agent, continuous), wp.inf)
        for word in range(WORDS):
            said = wp.where(int(actions[agent, 0]) // 5 == word, 1.0, 0.0)
            if continuous:
                said = actions[agent, 5 + word]
            state[MESSAGES + WORDS * agent + word] = said
    first = -mpe.distance(state, 1, 2 + int(state[GOALS]))
    second = -mpe.distance(state, 0, 2 + int(state[GOALS + 1]))
    shared = (1.0 - local_ratio) * 0.5 * (first + second)
    rewards[0] = shared + local_ratio * first
    rewards[1] = shared + local_ratio * second


@wp.func
def observe(state: Floats, options: Options, agent: int, obs: Floats) -> None:
    at = mpe.put(obs, 0, mpe.velocity(state, agent))
    at = mpe.put_offsets(obs, at, state, agent, 2, 5)
    for colour in range(3):
        obs[at + colour] = wp.where(int(state[GOALS + agent]) == colour, 0.75, 0.25)
    for word in range(WORDS):
        obs[at + 3 + word] = state[MESSAGES + WORDS * (1 - agent) + word]


kernel_for = partial(make_team_kernel, start, advance, observe)
