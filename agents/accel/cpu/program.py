"""A recording: instructions for the interpreter, with other calls in between."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seedbed.agents.accel.cpu import interpreter as vm

KINDS = {torch.float32: vm.F32, torch.float64: vm.F64, torch.int64: vm.I64, torch.bool: vm.BOOL}

_LONG_ENOUGH = 16  # an innermost loop shorter than this costs more to set up than to run
_MAX_IN_TURN = 4096  # more additions into one float lose digits that torch's pairwise sum keeps


class Program:
    """Each addition is also run at once, so the first call rounds exactly as its replays will."""

    def __init__(self) -> None:
        self._items: list[Callable[[], Any] | list[np.ndarray]] = []
        self._tensors: list[Tensor] = []  # instructions hold only their addresses
        self._registers = np.empty(4 * vm.CHUNK, np.int64)
        self._checked: object = None  # the indices of the latest step, if that was a `take`

    def call(self, step: Callable[[], Any], already_run: bool = False) -> None:
        self._checked = None
        self._items.append(step)
        if not already_run:
            step()

    def map(self, op: int, dtype: torch.dtype, out: Tensor, *inputs: Tensor | float) -> None:
        """out = op(*inputs), elementwise with broadcasting, computed in `dtype`."""
        tensors = (x if isinstance(x, Tensor) else torch.tensor(x, dtype=dtype) for x in inputs)
        operands = [out, *(x.expand(out.shape) for x in tensors)]
        loops = _loops(operands)
        if loops and loops[-1][0] < _LONG_ENOUGH:
            loops.sort()
        self._emit(op, dtype, operands, loops)

    def check_indices(self, index: Tensor, size: int) -> None:
        """A replay raises IndexError here unless all of `index` is from 0 to below `size`."""
        self.map(vm.CHECK, torch.int64, index, index, size)

    def take(self, out: Tensor, x: Tensor, dim: int, index: Tensor) -> None:
        """out = x.index_select(dim, index). Several in a row with one index check it once."""
        checked = (index.data_ptr(), index.shape, index.stride(), x.shape[dim])
        if checked != self._checked:
            self.check_indices(index, x.shape[dim])
        # In any other mode than "clip", NumPy writes to a buffer first.
        self.call(partial(x.numpy().take, index.numpy(), dim, out.numpy(), "clip"))
        self._checked = checked

    def can_reduce(self, out: Tensor, x: Tensor, dims: Sequence[int]) -> bool:
        if not x.ndim or not out.is_contiguous():
            return False
        count, last = x.numel() // out.numel(), x.shape[max(dim % x.ndim for dim in dims)]
        at_once = min(last, vm.CHUNK) if last >= _LONG_ENOUGH else 1
        return count // at_once <= _MAX_IN_TURN

    def reduce(self, op: int, out: Tensor, x: Tensor, dims: Sequence[int]) -> None:
        """ADD or MAX over `dims`. The order of a sum depends on those axes alone."""
        dims = [dim % x.ndim for dim in dims]
        lowest = (
            -torch.inf if out.is_floating_point() else 0 if out.dtype == torch.bool else -(2**63)
        )
        self.map(vm.COPY, out.dtype, out, 0 if op == vm.ADD else lowest)
        spread = out.view([1 if dim in dims else n for dim, n in enumerate(x.shape)]).expand_as(x)
        operands = [spread, x, spread]
        loops = _loops(operands)
        folded = [loop for loop in loops if loop[1] == 0]
        others = sorted(loop for loop in loops if loop[1] != 0)
        if folded and folded[-1][0] >= _LONG_ENOUGH:
            op, loops = vm.FOLD_ADD if op == vm.ADD else vm.FOLD_MAX, others + folded
        else:
            loops = others[:-1] + folded + (others[-1:] or [(1, 0, 0, 0)])
        self._emit(op, out.dtype, operands, loops)

    def steps(self) -> list[Callable[[], Any]]:
        return [
            item if callable(item) else partial(vm.run, np.concatenate(item), self._registers)
            for item in self._items
        ]

    def _emit(self, op: int, dtype: torch.dtype, operands: list[Tensor], loops: list) -> None:
        self._checked = None
        self._tensors += operands
        loops = [(1, *[0] * len(operands))] * (3 - len(loops)) + loops
        lengths, *strides = zip(*loops, strict=True)
        # The interpreter has three loops; any further ones become separate instructions.
        rows = []
        for index in np.ndindex(lengths[:-3]):
            row = [op, vm.F32 if dtype == torch.bool else KINDS[dtype], *lengths[-3:]]
            for x, stride in zip(operands, strides, strict=True):
                offset = sum(i * step for i, step in zip(index, stride, strict=False))
                row += [x.data_ptr() + offset, KINDS[x.dtype], *stride[-3:]]
            rows.append(row + [0] * (vm.WIDTH - len(row)))
        instructions = np.array(rows, np.int64)
        vm.run(instructions, self._registers)
        if self._items and isinstance(self._items[-1], list):
            self._items[-1].append(instructions)
        else:
            self._items.append([instructions])


def _loops(operands: Sequence[Tensor]) -> list[tuple[int, ...]]:
    """(length, a stride in bytes per operand) for each axis, with neighbours merged if they can."""
    loops: list[tuple[int, ...]] = []
    all_strides = [[step * x.itemsize for step in x.stride()] for x in operands]
    for length, *strides in zip(operands[0].shape, *all_strides, strict=True):
        if length == 1:
            continue
        if loops and loops[-1][1:] == tuple(length * stride for stride in strides):
            length *= loops.pop()[0]
        loops.append((length, *strides))
    return loops
