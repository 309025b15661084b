# mypy: disable-error-code="valid-type, attr-defined, index"
"""One kernel for every map, for moves on the grid and for continuous ones.

An agent's state is its position, velocity and target, each (y, x) in cells, and whether it has
arrived. Agents move in order. One that has arrived stays where it is, in the others' way.
"""

import warp as wp

from seedbed.envs.native.kernel import Floats, Rng, uniform
from seedbed.envs.native.mazes.tasks import ARRIVAL, DIAMETER, STATE_PER_AGENT

POSITION, VELOCITY, TARGET, ARRIVED = 0, 2, 4, 6  # places in an agent's state
TOP_SPEED = 0.5  # in cells per step
JITTER = 0.15  # how far a continuous start or target may lie from its cell's centre
PAY_PER_CELL = 0.1


@wp.struct
class Map:
    walls: wp.array2d[wp.bool]
    starts: wp.array[wp.vec2]
    targets: wp.array[wp.vec2]
    hazard: float
    n_agents: int
    continuous: bool
    dense: bool


@wp.struct
class Mazes:
    """One row per env, and then one per agent."""

    state: wp.array2d[float]
    rng: wp.array2d[wp.uint64]
    age: wp.array[wp.int64]
    action: wp.array3d[float]
    obs: wp.array3d[float]
    final_obs: wp.array3d[float]
    reward: wp.array2d[float]
    cost: wp.array2d[float]
    success: wp.array2d[float]
    terminated: wp.array2d[wp.bool]
    truncated: wp.array2d[wp.bool]
    active: wp.array2d[wp.bool]
    over: wp.array2d[wp.bool]
    map: Map
    max_episode_steps: wp.int64


@wp.func
def get(state: Floats, agent: int, what: int) -> wp.vec2:
    at = STATE_PER_AGENT * agent + what
    return wp.vec2(state[at], state[at + 1])


@wp.func
def put(numbers: Floats, at: int, value: wp.vec2) -> None:
    numbers[at] = value[0]
    numbers[at + 1] = value[1]


@wp.func
def in_hazard(map: Map, point: wp.vec2) -> bool:
    return wp.length(point - wp.vec2(0.5 * float(map.walls.shape[0]))) < map.hazard


@wp.func
def is_blocked(map: Map, state: Floats, agent: int, point: wp.vec2) -> bool:
    if wp.min(point) < 0.0 or wp.max(point) >= float(map.walls.shape[0]):
        return True
    if map.walls[int(point[0]), int(point[1])]:
        return True
    for other in range(map.n_agents):
        if other != agent and wp.length(point - get(state, other, POSITION)) < DIAMETER:
            return True
    return False


@wp.func
def direction(move: int) -> wp.vec2:
    """Up, down, left, right."""
    sign = float(2 * (move % 2) - 1)
    return wp.where(move < 2, wp.vec2(sign, 0.0), wp.vec2(0.0, sign))


@wp.func
def unused_cell(choices: wp.array[wp.vec2], state: Floats, rng: Rng, agent: int) -> wp.vec2:
    """The centre of a cell that holds no start or target of the agents up to this one."""
    while True:
        count = choices.shape[0]
        centre = choices[wp.min(int(uniform(rng, 0.0, float(count))), count - 1)]
        nearest = float(1.0)  # noqa: UP018 (to Warp, a bare literal is a constant)
        for other in range(agent + 1):
            nearest = wp.min(nearest, wp.length(centre - get(state, other, POSITION)))
            nearest = wp.min(nearest, wp.length(centre - get(state, other, TARGET)))
        if nearest > 0.5:
            break
    return centre


@wp.func
def jitter(map: Map, rng: Rng) -> wp.vec2:
    reach = wp.where(map.continuous, JITTER, 0.0)
    return wp.vec2(uniform(rng, -reach, reach), uniform(rng, -reach, reach))


@wp.func
def start(map: Map, state: Floats, rng: Rng) -> None:
    for agent in range(map.n_agents):
        at = STATE_PER_AGENT * agent
        put(state, at + POSITION, wp.vec2(-1.0))  # off the map, until they are drawn
        put(state, at + TARGET, wp.vec2(-1.0))
        put(state, at + POSITION, unused_cell(map.starts, state, rng, agent) + jitter(map, rng))
        put(state, at + TARGET, unused_cell(map.targets, state, rng, agent) + jitter(map, rng))
        put(state, at + VELOCITY, wp.vec2(0.0))
        state[at + ARRIVED] = 0.0


@wp.func
def move(map: Map, state: Floats, agent: int, action: Floats) -> None:
    here, velocity = get(state, agent, POSITION), wp.vec2(0.0)
    if map.continuous:
        velocity = 0.5 * (get(state, agent, VELOCITY) + TOP_SPEED * wp.vec2(action[0], action[1]))
        for axis in range(2):  # one at a time, so that it slides along what it hits
            there = wp.vec2(here[0], here[1])
            there[axis] = here[axis] + velocity[axis]
            if is_blocked(map, state, agent, there):
                velocity[axis] = 0.0
            else:
                here = there
    elif not is_blocked(map, state, agent, here + direction(int(action[0]))):
        here = here + direction(int(action[0]))
    put(state, STATE_PER_AGENT * agent + POSITION, here)
    put(state, STATE_PER_AGENT * agent + VELOCITY, velocity)


@wp.func
def observe(map: Map, state: Floats, agent: int, obs: Floats) -> None:
    side, here, target = map.walls.shape[0], get(state, agent, POSITION), get(state, agent, TARGET)
    if map.continuous:
        scale = 2.0 / float(side)
        put(obs, 0, scale * here - wp.vec2(1.0))
        put(obs, 2, scale * target - wp.vec2(1.0))
        put(obs, 4, get(state, agent, VELOCITY) / TOP_SPEED)
        for k in range(map.n_agents - 1):
            put(obs, 6 + 2 * k, scale * (get(state, k + int(k >= agent), POSITION) - here))
    else:
        for k in range(4 * side):
            obs[k] = 0.0
        for axis in range(2):
            obs[axis * side + int(here[axis])] = 1.0
            obs[(2 + axis) * side + int(target[axis])] = 1.0
        for k in range(4):
            obs[4 * side + k] = float(is_blocked(map, state, agent, here + direction(k)))


@wp.kernel(module="unique", enable_backward=False, module_options={"max_unroll": 2})
def kernel(mazes: Mazes, reset_all: bool):  # type: ignore[no-untyped-def]
    i = wp.tid()
    map, state, over = mazes.map, mazes.state[i], bool(True)  # noqa: UP018
    if not reset_all:
        mazes.age[i] = mazes.age[i] + wp.int64(1)
        is_late = mazes.age[i] >= mazes.max_episode_steps
        for agent in range(map.n_agents):
            acts, target = (
                state[STATE_PER_AGENT * agent + ARRIVED] == 0.0,
                get(state, agent, TARGET),
            )
            before = wp.length(target - get(state, agent, POSITION))
            if acts:
                move(map, state, agent, mazes.action[i, agent])
            here = get(state, agent, POSITION)
            after = wp.length(target - here)
            arrives = acts and after < ARRIVAL
            progress = wp.where(map.dense, PAY_PER_CELL * (before - after), 0.0)
            mazes.reward[i, agent] = float(arrives) + progress
            mazes.success[i, agent] = float(arrives)
            mazes.cost[i, agent] = float(acts and in_hazard(map, here))
            mazes.terminated[i, agent] = arrives
            mazes.truncated[i, agent] = acts and is_late
            state[STATE_PER_AGENT * agent + ARRIVED] = float(arrives or not acts)
            over = over and (arrives or not acts or is_late)
        for agent in range(map.n_agents):
            observe(map, state, agent, mazes.final_obs[i, agent])
        mazes.over[i, 0] = over
    if over:
        start(map, state, mazes.rng[i])
        mazes.age[i] = wp.int64(0)
    for agent in range(map.n_agents):
        mazes.active[i, agent] = state[STATE_PER_AGENT * agent + ARRIVED] == 0.0
        observe(map, state, agent, mazes.obs[i, agent])
