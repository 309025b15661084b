"""Physics on the CPU, through `mujoco.rollout`."""

from collections.abc import Sequence

import mujoco
import numpy as np
import torch
from mujoco import rollout
from torch import Tensor

from seedbed.envs.errors import TrainingError, UsageError
from seedbed.envs.mujoco.physics import Body


class CpuPhysics:
    """A step depends on qpos, qvel and the control alone, so those restore an env exactly."""

    def __init__(
        self, model: mujoco.MjModel, frame_skip: int, count: int, needs: Sequence[str], device: str
    ) -> None:
        if device != "cpu":
            raise UsageError("The mujoco backend runs on the CPU. On a GPU, use mujoco-warp.")
        # MuJoCo would restart a simulation that blows up, and hide the fault.
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_AUTORESET
        self._models = [model] * count
        self._frame_skip = frame_skip
        self._data = mujoco.MjData(model)
        self._pool = rollout.Rollout(nthread=0)
        self._workspaces = [self._data]  # one for each thread
        size = mujoco.mj_stateSize(model, mujoco.mjtState.mjSTATE_FULLPHYSICS)
        self._state = np.zeros((count, size))
        self._path = np.zeros((count, frame_skip, size))  # the state after each frame
        self._controls = np.zeros((count, frame_skip, model.nu))
        self._derived = {n: np.zeros((count, *getattr(self._data, n).shape)) for n in needs}
        self._full_time = (frame_skip - 0.5) * model.opt.timestep
        self._last_frame = self._path[:, -1]

        # The state begins with the time.
        self._time = self._state[:, 0]
        qpos, qvel = np.split(self._state[:, 1 : 1 + model.nq + model.nv], [model.nq], axis=1)
        arrays = {"qpos": qpos, "qvel": qvel, **self._derived}
        self.body: Body = {name: torch.from_numpy(array) for name, array in arrays.items()}
        self.control = torch.zeros(count, model.nu, dtype=torch.float64)
        self.failed = torch.zeros(count, dtype=torch.bool)
        self._control = self.control.numpy()[:, None]
        self._failed = self.failed.numpy()
        self.saved: Body = {}

    def step(self) -> None:
        self._controls[:] = self._control
        self._time.fill(0)
        if self._derived:
            self._roll_one_by_one()
        else:
            self._roll(self._models, self._state, self._controls, self._path)
        self._state[:] = self._last_frame
        # A rollout stops at any warning, such as a NaN or a full contact buffer.
        np.less(self._time, self._full_time, out=self._failed)

    def refresh(self, which: Tensor) -> None:
        if not self._derived:
            return
        for k in which.nonzero().flatten().tolist():
            mujoco.mj_resetData(self._models[0], self._data)
            self._data.qpos = self.body["qpos"][k].numpy()
            self._data.qvel = self.body["qvel"][k].numpy()
            mujoco.mj_forward(self._models[0], self._data)
            self._read_derived(k)

    def use_cores(self, count: int) -> None:
        if count > 1 and not self._derived:  # those are read from one workspace, env by env
            self._pool = rollout.Rollout(nthread=count)
            self._workspaces = [mujoco.MjData(self._models[0]) for _ in range(count)]

    def check(self) -> None:
        """Every fault has already shown in `failed`."""

    def _roll_one_by_one(self) -> None:
        """A rollout returns states only. Other arrays must be read before the next env's turn."""
        for k in range(len(self._state)):
            one = slice(k, k + 1)
            self._roll(self._models[one], self._state[one], self._controls[one], self._path[one])
            if "cfrc_ext" in self._derived:
                mujoco.mj_rnePostConstraint(self._models[0], self._data)
            self._read_derived(k)

    def _roll(
        self,
        models: list[mujoco.MjModel],
        state: np.ndarray,
        controls: np.ndarray,
        path: np.ndarray,
    ) -> None:
        try:
            self._pool.rollout(
                models,
                self._workspaces,
                state,
                controls,
                skip_checks=True,
                nstep=self._frame_skip,
                state=path,
            )
        except mujoco.FatalError as error:
            raise TrainingError(f"MuJoCo failed: {' '.join(str(error).split())}") from None

    def _read_derived(self, k: int) -> None:
        for name, array in self._derived.items():
            array[k] = getattr(self._data, name)
