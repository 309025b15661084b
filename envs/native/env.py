"""A native simulator behind the batched contract. Warp and torch share every buffer."""

import importlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import warp as wp
from torch import Tensor

from seedbed.envs.contract import Env, Step
from seedbed.envs.native.kernel import Worlds, make_kernel
from seedbed.envs.native.tasks import Task
from seedbed.envs.native.team_kernel import Options, Teams
from seedbed.envs.native.warp_internals import array_ndim
from seedbed.envs.spaces import Discrete
from seedbed.envs.streams import Stream
from seedbed.envs.teams import MultiAgentSpaces


def start_warp() -> None:
    wp.config.log_level = max(wp.config.log_level, wp.LOG_WARNING)  # no banner, no load times
    # Warp's C library reports a missing CUDA driver straight to the file descriptor.
    with Path(os.devnull).open("w") as nowhere:
        stderr = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            wp.init()
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)


def load_kernel(task: Task) -> Any:
    start_warp()
    if task.functions:
        return make_kernel(*task.functions)
    module = importlib.import_module(f"seedbed.envs.native.{task.module}")
    return module.kernel_for(task) if hasattr(module, "kernel_for") else module.kernel


class NativeEnv(Env):
    capturable = True

    def __init__(
        self, task: Task, seeds: Sequence[int], n_envs: int, purpose: str, device: str = "cpu"
    ) -> None:
        kernel = load_kernel(task)
        self.spaces, self._task = task.spaces, task
        self._step = Step.zeros(self.spaces, len(seeds), n_envs, device)
        shape = self._step.reward.shape
        action = torch.zeros(*shape, task.spaces.action_size, device=device)
        self._action = action.squeeze(-1) if isinstance(task.spaces.actions, Discrete) else action
        self._state = {
            "state": torch.zeros(*shape[:2], 1, task.state_size, device=device),
            "rng": Stream(seeds, purpose).integers(n_envs, 1, 1).to(device),
            "age": torch.zeros(*shape[:2], 1, dtype=torch.int64, device=device),
        }

        worlds, more = self._new_worlds(device)
        worlds.max_episode_steps = task.max_episode_steps
        shown = {name: x for name, x in vars(self._step).items() if x is not None}
        for name, tensor in (more | shown | self._state | {"action": action}).items():
            # The struct's array says whether it keeps the agent axis.
            rows = tensor.flatten(0, tensor.ndim - array_ndim(worlds, name))
            setattr(worlds, name, wp.from_torch(rows, wp.uint64 if name == "rng" else None))
        self._worlds = worlds  # the launches below hold only its addresses
        self._reset, self._advance = (
            wp.launch(kernel, shape[:2].numel(), [worlds, fresh], device=device, record_cmd=True)
            for fresh in (True, False)
        )
        self._stream = None if device == "cpu" else wp.stream_from_torch(action.device)

    def reset(self) -> Step:
        self._reset.launch(self._stream)
        return self._step

    def stage(self, action: Tensor) -> Tensor:
        self._action.copy_(action)
        return self._action

    def step(self, action: Tensor) -> Step:
        if action is not self._action:
            self.stage(action)
        self._advance.launch(self._stream)
        return self._step

    def state_dict(self) -> dict[str, Tensor]:
        return {**self._state, "obs": self._step.obs}

    def _new_worlds(self, device: str) -> tuple[Any, dict[str, Tensor]]:
        """The kernel's argument, and any tensors that it needs beside the step's."""
        if not isinstance(self.spaces, MultiAgentSpaces):
            return Worlds(), {}
        teams: Any = Teams()
        teams.options = Options(*(*self._task.options, 0, 0, 0)[:4])
        return teams, {}
