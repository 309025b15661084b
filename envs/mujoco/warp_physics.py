"""Physics through MuJoCo Warp, in float32. It is meant for a GPU, and crawls on a CPU."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import mujoco
import mujoco_warp as mjw
import torch
import warp as wp
from torch import Tensor

from seedbed.envs.errors import TrainingError
from seedbed.envs.mujoco.physics import Body
from seedbed.envs.native.env import start_warp

# The buffers' capacity for each env. `check` reports it if that is ever too little.
CONTACTS = 48
CONSTRAINTS = 256

_Overflow = mjw.OverflowType
_LOSES_DATA = _Overflow.ALL & ~(_Overflow.ITERATIONS | _Overflow.LS_ITERATIONS | _Overflow.BADQACC)


class WarpPhysics:
    def __init__(
        self, model: mujoco.MjModel, frame_skip: int, count: int, needs: Sequence[str], device: str
    ) -> None:
        start_warp()
        self._frame_skip = frame_skip
        self._needs = needs
        self._graphs: dict[Callable[[], None], wp.Graph] = {}
        self._stream = None if device == "cpu" else wp.stream_from_torch(torch.device(device))
        with self._scope():
            self._model = mjw.put_model(model)
            self._model.opt.warn_overflow = False  # `check` raises instead
            self._model.opt.deterministic = True  # or a GPU's threads would add up in any order
            self._data = mjw.make_data(model, count, nconmax=CONTACTS, njmax=CONSTRAINTS)
        self._arrays = {name: wp.to_torch(getattr(self._data, name)) for name in needs}
        # Derived arrays are copied out, since a refresh recomputes them for every env.
        self.body: Body = {name: array.clone() for name, array in self._arrays.items()}
        self.body |= {name: wp.to_torch(getattr(self._data, name)) for name in ("qpos", "qvel")}
        self.control = wp.to_torch(self._data.ctrl)
        self.failed = torch.zeros(count, dtype=torch.bool, device=device)
        self.saved: Body = {"warm_start": wp.to_torch(self._data.qacc_warmstart)}
        self._flags = wp.to_torch(self._data.overflow)
        self._overflows = torch.zeros_like(self._flags)

    def step(self) -> None:
        self._flags.zero_()
        self._run(self._advance)
        self.failed.copy_(self._flags & int(_Overflow.BADQACC) != 0)
        self._overflows |= self._flags * ~self.failed
        for name, array in self._arrays.items():
            self.body[name].copy_(array)

    def refresh(self, which: Tensor) -> None:
        for array in (self.saved["warm_start"], self.control):
            array.masked_fill_(which.unsqueeze(1), 0)
        if self._needs:
            self._run(self._forward)
        for name, array in self._arrays.items():
            fresh = 0.0 if name == "cfrc_ext" else array  # no force is known before a step
            rows = which.view(-1, *[1] * (array.ndim - 1))
            self.body[name].copy_(torch.where(rows, fresh, self.body[name]))

    def use_cores(self, count: int) -> None:
        """Warp chooses its own threads."""

    def check(self) -> None:
        flags = max((self._overflows & int(_LOSES_DATA)).tolist())
        if flags:
            raise TrainingError(
                f"MuJoCo Warp's buffers overflowed ({_Overflow(flags).name}), so contacts were "
                "dropped. No checkpoint has learnt from that. Use the mujoco backend."
            )

    def _advance(self) -> None:
        for _ in range(self._frame_skip):
            mjw.step(self._model, self._data)
        if "cfrc_ext" in self._needs:
            mjw.rne_postconstraint(self._model, self._data)

    def _forward(self) -> None:
        mjw.forward(self._model, self._data)

    def _run(self, function: Callable[[], None]) -> None:
        """On a GPU, run it as a CUDA graph. Otherwise each solver iteration waits for the host."""
        with self._scope():
            if self._stream is None:
                function()
                return
            if function not in self._graphs:
                with wp.ScopedCapture() as capture:
                    function()
                self._graphs[function] = capture.graph
            wp.capture_launch(self._graphs[function], self._stream)

    def _scope(self) -> AbstractContextManager:
        return wp.ScopedDevice("cpu") if self._stream is None else wp.ScopedStream(self._stream)
