"""Where the steps of a rollout are written."""

from collections.abc import Mapping
from functools import partial
from typing import TypeVar

from torch import Tensor

from seedbed.agents.accel.kernels import has_gpu_kernel
from seedbed.agents.accel.trees import map_tensors

MAX_SEGMENT = 128  # steps
# With few envs, recording a long segment takes more time than it will ever save.
_SHORT_SEGMENT = 32
_FEW_ENVS = 16

Record = TypeVar("Record")


class RolloutStorage:
    """Columns [run, time, ...] by name, allocated when they are first written.

    A long rollout is played in equal segments, so that one short recording serves them all. Steps
    are written to `segment`, which `keep_segment` copies into the whole.
    """

    def __init__(self, n_steps: int, n_envs: int) -> None:
        self.n_steps = n_steps
        self.segment_length = max(n for n in range(1, MAX_SEGMENT + 1) if n_steps % n == 0)
        if n_envs <= _FEW_ENVS and self.segment_length % _SHORT_SEGMENT == 0:
            self.segment_length = _SHORT_SEGMENT
        self.segment: dict[str, object] = {}
        self._whole = self.segment if self.segment_length == n_steps else {}

    def write(self, t: int, **values: object) -> None:
        """Each value is a tensor [run, ...], a dataclass of such tensors, or None."""
        for name, value in values.items():
            if name not in self.segment:
                self.segment[name] = map_tensors(partial(_new_column, self.segment_length), value)
        given = {name: value for name, value in values.items() if value is not None}
        write_step({name: self.segment[name] for name in given}, given, t)

    def keep_segment(self, first_step: int) -> None:
        if self._whole is self.segment:
            return
        if not self._whole:
            self._whole = map_tensors(lambda x: _new_column(self.n_steps, x[:, 0]), self.segment)
        times = slice(first_step, first_step + self.segment_length)
        map_tensors(lambda whole, part: whole[:, times].copy_(part), self._whole, self.segment)

    def read(self, record: type[Record], others: Mapping[str, object]) -> Record:
        """A dataclass whose fields are the columns of the whole rollout, and `others`."""
        return record(**{**self._whole, **others})


@has_gpu_kernel("copies.write_step")
def write_step(columns: Mapping[str, object], values: Mapping[str, object], t: int) -> None:
    map_tensors(lambda column, x: column[:, t].copy_(x), columns, values)


def _new_column(length: int, like: Tensor) -> Tensor:
    return like.new_empty(len(like), length, *like.shape[1:])
