# mypy: disable-error-code="valid-type, attr-defined, index"
"""MPE's physics. A state starts with x, y and both speeds of each agent, then of each landmark."""

import warp as wp

from seedbed.envs.native.kernel import Floats, Rng, uniform
from seedbed.envs.native.team_kernel import Actions

DT = 0.1
DAMPING = 0.25
CONTACT_FORCE = 100.0
CONTACT_MARGIN = 1e-3


@wp.func
def position(state: Floats, body: int) -> wp.vec2:
    return wp.vec2(state[4 * body], state[4 * body + 1])


@wp.func
def velocity(state: Floats, body: int) -> wp.vec2:
    return wp.vec2(state[4 * body + 2], state[4 * body + 3])


@wp.func
def squared_distance(state: Floats, a: int, b: int) -> float:
    return wp.length_sq(position(state, a) - position(state, b))


@wp.func
def distance(state: Floats, a: int, b: int) -> float:
    return wp.sqrt(squared_distance(state, a, b))


@wp.func
def put(target: Floats, at: int, vector: wp.vec2) -> int:
    """Returns where the next value goes."""
    target[at] = vector[0]
    target[at + 1] = vector[1]
    return at + 2


@wp.func
def put_offsets(obs: Floats, at: int, state: Floats, agent: int, first: int, end: int) -> int:
    """Where the bodies first..end are, as seen from the agent."""
    here, place = position(state, agent), at
    for body in range(first, end):
        if body != agent:
            place = put(obs, place, position(state, body) - here)
    return place


@wp.func
def scatter(state: Floats, rng: Rng, first: int, end: int, reach: float) -> None:
    for body in range(first, end):
        for axis in range(2):
            state[4 * body + axis] = uniform(rng, -reach, reach)
            state[4 * body + 2 + axis] = 0.0


@wp.func
def thrust(actions: Actions, agent: int, continuous: bool) -> wp.vec2:
    """The moves are: stay, left, right, down, up. A discrete action may also hold a word."""
    if continuous:
        return wp.vec2(actions[agent, 2] - actions[agent, 1], actions[agent, 4] - actions[agent, 3])
    move = int(actions[agent, 0]) % 5
    return wp.vec2(float(int(move == 2) - int(move == 1)), float(int(move == 4) - int(move == 3)))


@wp.func
def contact(state: Floats, a: int, b: int, touching: float) -> wp.vec2:
    """The force of b on a: a spring, softened near the distance at which they touch."""
    offset = position(state, a) - position(state, b)
    reach = touching + 20.0 * CONTACT_MARGIN  # beyond it, too weak to show in float32
    if wp.length_sq(offset) > reach * reach or wp.length_sq(offset) == 0.0:
        return wp.vec2()
    gap = wp.length(offset)
    depth = (touching - gap) / CONTACT_MARGIN
    soft = wp.max(depth, 0.0) + wp.log(1.0 + wp.exp(-wp.abs(depth)))
    return offset * (CONTACT_FORCE * CONTACT_MARGIN * soft / gap)


@wp.func
def drift(state: Floats, body: int, force: wp.vec2, top_speed: float) -> None:
    """The position moves first, at the old speed."""
    speed = velocity(state, body)
    put(state, 4 * body, position(state, body) + speed * DT)
    speed = speed * (1.0 - DAMPING) + force * DT
    if wp.length(speed) > top_speed:
        speed = speed * (top_speed / wp.length(speed))
    put(state, 4 * body + 2, speed)


@wp.func
def stored_force(state: Floats, agent: int) -> int:
    """Where an agent's force waits until all are known: at the far end of the state."""
    return state.shape[0] - 2 * (agent + 1)
