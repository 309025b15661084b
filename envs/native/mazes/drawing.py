"""A maze as a picture."""

import numpy as np

from seedbed.envs.native.mazes.tasks import ARRIVAL, DIAMETER, Maze

_PIXELS = 40  # per cell
_RING_WIDTH = 0.08  # in cells
_WALL = (70, 70, 80)
_FLOOR = (245, 245, 240)
_HAZARD = (245, 190, 170)
_AGENTS = ((0, 114, 178), (213, 94, 0), (0, 158, 115))


def draw(maze: Maze, obs: np.ndarray) -> np.ndarray:
    """From every agent's observation [agent, feature]. An agent is a disc, its target a ring."""
    side = len(maze.rows)
    ground = np.array([[_WALL if c == "#" else _FLOOR for c in row] for row in maze.rows], "u1")
    picture = ground.repeat(_PIXELS, 0).repeat(_PIXELS, 1)
    # [agent, 4]: the row and column of the agent, then those of its target.
    if maze.continuous_actions:
        points = (obs[:, :4] + 1) * side / 2
    else:
        points = obs[:, : 4 * side].reshape(-1, 4, side).argmax(2) + 0.5
    y, x = (np.indices(picture.shape[:2]) + 0.5) / _PIXELS
    picture[np.hypot(y - side / 2, x - side / 2) < maze.hazard] = _HAZARD
    for (*_, row, column), colour in zip(points, _AGENTS, strict=False):
        picture[abs(np.hypot(y - row, x - column) - ARRIVAL) < _RING_WIDTH / 2] = colour
    for (row, column, *_), colour in zip(points, _AGENTS, strict=False):
        picture[np.hypot(y - row, x - column) < DIAMETER / 2] = colour
    return picture
