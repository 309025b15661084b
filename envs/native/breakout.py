# mypy: disable-error-code="valid-type, attr-defined, index"
"""MinAtar's Breakout (Young and Tian, 2019), on a grid of 10 x 10 with y pointing down."""

import warp as wp

from seedbed.envs.native.kernel import Floats, Rng, make_kernel, uniform

# The state. HELD is the last action, which outlives an episode as it does in the original.
X, Y, DX, DY, PADDLE, STRUCK, HELD, OLD, BRICKS = range(9)  # OLD is the ball's last cell
STICKINESS = 0.1
LEFT, RIGHT = 1.0, 2.0


@wp.func
def build_wall(state: Floats) -> None:
    for k in range(30):  # rows 1 to 3
        state[BRICKS + k] = 1.0


@wp.func
def start(state: Floats, rng: Rng) -> None:
    from_left = uniform(rng, 0.0, 1.0) < 0.5
    state[X] = wp.where(from_left, 0.0, 9.0)
    state[Y] = 3.0
    state[DX] = wp.where(from_left, 1.0, -1.0)
    state[DY] = 1.0
    state[PADDLE] = 4.0
    state[STRUCK] = 0.0
    state[OLD] = 10.0 * state[Y] + state[X]
    build_wall(state)


@wp.func
def advance(state: Floats, action: Floats, rng: Rng) -> tuple[float, bool]:
    if uniform(rng, 0.0, 1.0) >= STICKINESS:
        state[HELD] = action[0]
    move = wp.where(state[HELD] == LEFT, -1.0, wp.where(state[HELD] == RIGHT, 1.0, 0.0))
    state[PADDLE] = wp.clamp(state[PADDLE] + move, 0.0, 9.0)

    x, y = state[X] + state[DX], state[Y] + state[DY]
    if x < 0.0 or x > 9.0:
        x = wp.clamp(x, 0.0, 9.0)
        state[DX] = -state[DX]
    brick, on_brick = BRICKS + int(10.0 * (y - 1.0) + x), False
    if y >= 1.0 and y <= 3.0:
        on_brick = state[brick] == 1.0

    reward, missed, bounces = 0.0, False, False
    if y < 0.0:
        bounces = True
    elif on_brick:
        if state[STRUCK] == 0.0:  # straight after a hit, the ball passes through
            reward = 1.0
            state[brick] = 0.0
            bounces = True
    elif y == 9.0:
        left = float(0.0)  # noqa: UP018  (Warp needs the call to make a variable of it)
        for k in range(30):
            left += state[BRICKS + k]
        if left == 0.0:
            build_wall(state)
        bounces = state[X] == state[PADDLE] or x == state[PADDLE]
        missed = not bounces
        if state[X] != state[PADDLE] and x == state[PADDLE]:  # off the paddle's corner
            state[DX] = -state[DX]
    if bounces:
        y = state[Y]
        state[DY] = -state[DY]

    state[STRUCK] = wp.where(on_brick, 1.0, 0.0)
    state[OLD] = 10.0 * state[Y] + state[X]
    state[X] = x
    state[Y] = y
    return reward, missed


@wp.func
def observe(state: Floats, obs: Floats) -> None:
    """[y, x, channel], where the channels are paddle, ball, trail and brick."""
    for k in range(400):
        obs[k] = 0.0
    obs[4 * (90 + int(state[PADDLE]))] = 1.0
    obs[4 * int(10.0 * state[Y] + state[X]) + 1] = 1.0
    obs[4 * int(state[OLD]) + 2] = 1.0
    for k in range(30):
        obs[4 * (10 + k) + 3] = state[BRICKS + k]


kernel = make_kernel(start, advance, observe)
