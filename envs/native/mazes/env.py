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
        super().__init__(maze.task, seeds, n_envs, purpose, device)

    def state_dict(self) -> dict[str, Tensor]:
        return super().state_dict() | {"active": self._more["active"]}

    def _new_worlds(self, device: str) -> tuple[Any, dict[str, Tensor]]:
        maze, flags = self._maze, self._step.terminated
        # The kernel writes these for every task, whether or not the step shows them.
        self._more = {
            "active": flags.clone(),
            "over": flags[..., :1].clone(),
            "cost": flags.float(),
        }
        if maze.n_agents > 1:
            self._step = replace(self._step, active=self._more["active"], over=self._more["over"])

        def centres(letter: str) -> Any:
            cells = torch.tensor(maze.cells(letter) or maze.cells("."), device=device)
            return wp.from_torch(cells + 0.5, wp.vec2)

        mazes: Any = kernel.Mazes()
        walls = torch.tensor(
            [[letter == "#" for letter in row] for row in maze.rows], device=device
        )
        mazes.map.walls, mazes.map.hazard = wp.from_torch(walls), maze.hazard
        mazes.map.starts, mazes.map.targets = centres("S"), centres("G")
        mazes.map.n_agents, mazes.map.continuous = maze.n_agents, maze.continuous_actions
        mazes.map.dense = maze.reward_type == "dense"
        return mazes, self._more
