"""A maze behind the batched contract."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import warp as wp
from torch import Tensor

from seedbed.envs.native.env import NativeEnv
from seedbed.envs.native.mazes import kernel
from seedbed.envs.native.mazes.tasks import Maze


class MazeEnv(NativeEnv):
    def __init__(
        self, maze: Maze, seeds: Sequence[int], n_envs: int, purpose: str, device: str = "cpu"
    ) -> None:
        self._maze = maze
        # The kernel writes these for every maze, whether or not the step shows them.
        shape = (len(seeds), n_envs, maze.n_agents)
        self._active = torch.zeros(shape, dtype=torch.bool, device=device)
        self._over = self._active[..., :1].clone()
        self._cost = torch.zeros(shape, dtype=torch.float32, device=device)
        super().__init__(maze.task, seeds, n_envs, purpose, device)
        if maze.n_agents > 1:
            self._step = replace(self._step, active=self._active, over=self._over)

    def state_dict(self) -> dict[str, Tensor]:
        return super().state_dict() | {"active": self._active}

    def _new_worlds(self, device: str) -> Any:
        maze = self._maze
        walls = [[letter == "#" for letter in row] for row in maze.rows]
        mazes: Any = kernel.Mazes()
        mazes.map.walls = wp.from_torch(torch.tensor(walls, device=device))
        mazes.map.starts = _centres(maze, "S", device)
        mazes.map.targets = _centres(maze, "G", device)
        mazes.map.hazard = maze.hazard
        mazes.map.n_agents = maze.n_agents
        mazes.map.continuous = maze.continuous_actions
        mazes.map.dense = maze.reward_type == "dense"
        return mazes

    def _outputs(self) -> dict[str, Tensor]:
        return {"active": self._active, "over": self._over, "cost": self._cost} | super()._outputs()


def _centres(maze: Maze, letter: str, device: str) -> wp.array:
    """Of the cells with this letter, or of all the floor if the map has none."""
    cells = torch.tensor(maze.cells(letter) or maze.cells("."), device=device)
    return wp.from_torch(cells + 0.5, wp.vec2)
