"""What a MuJoCo env asks of its physics backend."""

from collections.abc import Callable, Sequence
from typing import Protocol

from torch import Tensor

# MuJoCo's arrays by name, each [env, ...]: qpos, qvel, and the derived ones that a task asks for.
# As in Gymnasium, those date from the integrator's last evaluation, not from the final qpos.
Body = dict[str, Tensor]


class Physics(Protocol):
    """Many copies of one model. Its tensors stay in place, and the env writes into them."""

    body: Body
    control: Tensor  # [env, actuator]
    failed: Tensor  # [env]: whether the last step has broken down
    saved: Body  # what a checkpoint needs beside `body`

    def step(self) -> None:
        """Advance every env by one env step, under `control`."""

    def refresh(self, which: Tensor) -> None:
        """Work out the derived arrays of envs that have been given a new qpos and qvel."""

    def use_cores(self, count: int) -> None:
        """As `Env.use_cores`."""

    def check(self) -> None:
        """Raise for a fault that `failed` does not show."""


# Takes an MjModel, the frame skip, the number of envs, the derived arrays' names and the device.
MakePhysics = Callable[[object, int, int, Sequence[str], str], Physics]
