# mypy: disable-error-code="valid-type, attr-defined, index"
"""simple_speaker_listener: the speaker knows the goal, and only the listener can move.

Options: continuous_actions. After five bodies come the goal and the message.
"""

from functools import partial

import warp as wp

from seedbed.envs.native.kernel import Floats, Rng, uniform
from seedbed.envs.native.mpe import particles as mpe
from seedbed.envs.native.team_kernel import Actions, Options, make_team_kernel

SPEAKER, LISTENER = 0, 1
GOAL, MESSAGE = 20, 21  # places in the state


@wp.func
def start(state: Floats, rng: Rng, options: Options) -> None:
    mpe.scatter(state, rng, 0, 5, 1.0)
    state[GOAL] = wp.floor(uniform(rng, 0.0, 3.0))
    for word in range(3):
        state[MESSAGE + word] = 0.0


@wp.func
def advance(state: Floats, actions: Actions, options: Options, rewards: Floats) -> None:
    continuous = options[0] > 0.0
    mpe.drift(state, LISTENER, 5.0 * mpe.thrust(actions, LISTENER, continuous), wp.inf)
    for word in range(3):
        said = wp.where(int(actions[SPEAKER, 0]) == word, 1.0, 0.0)
        if continuous:
            said = actions[SPEAKER, word]
        state[MESSAGE + word] = said
    gap = mpe.distance(state, LISTENER, 2 + int(state[GOAL]))
    rewards[SPEAKER] = -gap * gap
    rewards[LISTENER] = -gap * gap


@wp.func
def observe(state: Floats, options: Options, agent: int, obs: Floats) -> None:
    if agent == SPEAKER:
        for colour in range(3):
            obs[colour] = wp.where(int(state[GOAL]) == colour, 0.65, 0.15)
    else:
        at = mpe.put(obs, 0, mpe.velocity(state, agent))
        at = mpe.put_offsets(obs, at, state, agent, 2, 5)
        for word in range(3):
            obs[at + word] = state[MESSAGE + word]


kernel_for = partial(make_team_kernel, start, advance, observe)
