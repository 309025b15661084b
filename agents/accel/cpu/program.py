"""The steps of a recording: instructions for the interpreter, with other calls in between."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from seedbed.agents.accel.cpu import interpreter as vm

Step = Callable[[], object]

KINDS = {torch.float32: vm.F32, torch.float64: vm.F64, torch.int64: vm.I64, torch.bool: vm.BOOL}

_MIN_INNER_LENGTH = 16  # an innermost loop shorter than this costs more to set up than to run
_LONG_ROW = 64
_MAX_ADDITIONS = 4096  # more additions into one float lose digits that torch's pairwise sum keeps


class _Loop(NamedTuple):
    """One axis of an instruction. Loops sort by length."""

    length: int
    strides: tuple[int, ...]  # in bytes, for the output and then for each input

    @property
    def is_reduced(self) -> bool:
        return self.strides[0] == 0


class _Reduction(NamedTuple):
    """The instruction that accumulates a tensor into its total."""

    operands: list[Tensor]
    loops: list[_Loop]
    folds: bool  # whether the innermost loop is reduced, a chunk at a time

    @property
    def terms_at_once(self) -> int:
        return min(self.loops[-1].length, vm.CHUNK) if self.folds else 1


class Program:
    """Each step is run as it is added, so the first call rounds exactly as its reruns will."""

    def __init__(self) -> None:
        # Instructions that follow each other share a list, and become one call of the interpreter.
        self._items: list[Step | list[np.ndarray]] = []
        self._tensors: list[Tensor] = []  # kept alive, as instructions hold only their addresses
        self._registers = np.empty(vm.N_REGISTERS * vm.CHUNK, np.int64)
        self._scratch: dict[int, np.ndarray] = {}
        self._checked: object = None  # the indices of the latest step, if that was a `take`

    def call(self, step: Step, already_run: bool = False) -> None:
        """Add a step that the interpreter cannot do."""
        self._checked = None
        self._items.append(step)
        if not already_run:
            step()

    def scratch(self, size: int) -> np.ndarray:
        """Room for so many float32 during one step. Steps share it, so it stays in the cache."""
        return self._scratch.setdefault(size, np.empty(size, np.float32))

    def map(self, op: int, dtype: torch.dtype, out: Tensor, *inputs: Tensor | float) -> None:
        """out = op(*inputs), elementwise with broadcasting, computed in `dtype`."""
        operands = [out]
        for x in inputs:
            tensor = x if isinstance(x, Tensor) else torch.tensor(x, dtype=dtype)
            operands.append(tensor.expand(out.shape))
        loops = _loops(operands)
        if op == vm.COPY and _is_transpose(operands, loops):
            op = vm.TRANSPOSE
        elif loops and loops[-1].length < _MIN_INNER_LENGTH:
            loops.sort()  # the longest goes innermost
        self._emit(op, dtype, operands, loops)

    def check_indices(self, index: Tensor, size: int) -> None:
        """A rerun raises IndexError here unless all of `index` is from 0 to below `size`."""
        self.map(vm.CHECK, torch.int64, index, index, size)

    def take(self, out: Tensor, x: Tensor, dim: int, index: Tensor) -> None:
        """out = x.index_select(dim, index). Several in a row with one index check it once."""
        checked = (index.data_ptr(), index.shape, index.stride(), x.shape[dim])
        if checked != self._checked:
            self.check_indices(index, x.shape[dim])
        if dim % x.ndim == 0 and x.is_contiguous() and out.is_contiguous() and x.itemsize > 1:
            width = x[0].numel()
            row_bytes = width * x.itemsize
            by_row = _Loop(len(index), (row_bytes, index.stride(0) * index.itemsize, row_bytes))
            within_row = _Loop(width, (x.itemsize, 0, x.itemsize))
            self._emit(vm.TAKE, x.dtype, [out, index, x], [by_row, within_row])
        else:
            # In any other mode than "clip", NumPy writes to a buffer first.
            self.call(partial(x.numpy().take, index.numpy(), dim, out.numpy(), "clip"))
        self._checked = checked

    def argmax(self, out: Tensor, x: Tensor) -> None:
        """out = x.argmax(-1). Both are contiguous, and x is float32."""
        width = x.shape[-1]
        by_row = _Loop(out.numel(), (out.itemsize, width * x.itemsize))
        self._emit(vm.ARGMAX, x.dtype, [out, x], [by_row, _Loop(width, (0, x.itemsize))])

    def can_reduce(self, out: Tensor, x: Tensor, dims: Sequence[int]) -> bool:
        """Whether `reduce` takes these, and would add few enough numbers one after another."""
        if not x.ndim or not out.is_contiguous():
            return False
        n_terms = x.numel() // out.numel()
        return n_terms // _reduction(out, x, dims).terms_at_once <= _MAX_ADDITIONS

    def reduce(self, op: int, out: Tensor, x: Tensor, dims: Sequence[int]) -> None:
        """out = the ADD or MAX of x over `dims`.

        The order of a sum depends on those axes alone, and so not on the number of runs.
        """
        self.map(vm.COPY, out.dtype, out, 0 if op == vm.ADD else _lowest(out.dtype))
        reduction = _reduction(out, x, dims)
        if reduction.folds:
            op = vm.FOLD_ADD if op == vm.ADD else vm.FOLD_MAX
        self._emit(op, out.dtype, reduction.operands, reduction.loops)

    def steps(self) -> list[Step]:
        """Calling these in order reruns the recording."""
        return [
            item if callable(item) else partial(vm.run, np.concatenate(item), self._registers)
            for item in self._items
        ]

    def _emit(
        self, op: int, dtype: torch.dtype, operands: list[Tensor], loops: list[_Loop]
    ) -> None:
        self._checked = None
        self._tensors += operands
        instructions = _encode(op, dtype, operands, loops)
        vm.run(instructions, self._registers)
        if self._items and isinstance(self._items[-1], list):
            self._items[-1].append(instructions)
        else:
            self._items.append([instructions])


def _lowest(dtype: torch.dtype) -> float:
    if dtype.is_floating_point:
        return -torch.inf
    return 0 if dtype == torch.bool else torch.iinfo(dtype).min


def _is_transpose(operands: Sequence[Tensor], loops: Sequence[_Loop]) -> bool:
    """Whether a copy's output is contiguous in the last loop, and its input in the one before."""
    if len(loops) < 2 or any(x.dtype != torch.float32 for x in operands):
        return False
    middle, inner = loops[-2:]
    size = torch.float32.itemsize
    return inner.strides[0] == size and middle.strides[1] == size


def _single_pass(operands: Sequence[Tensor]) -> _Loop:
    return _Loop(1, (0,) * len(operands))


def _reduction(out: Tensor, x: Tensor, dims: Sequence[int]) -> _Reduction:
    dims = [dim % x.ndim for dim in dims]
    # With strides of 0 along `dims`, out = op(x, out) accumulates.
    kept_shape = [1 if dim in dims else length for dim, length in enumerate(x.shape)]
    total = out.view(kept_shape).expand_as(x)
    operands = [total, x, total]
    loops = _loops(operands)
    reduced = [loop for loop in loops if loop.is_reduced]
    kept = sorted(loop for loop in loops if not loop.is_reduced)
    if reduced and reduced[-1].length >= _MIN_INNER_LENGTH and not _adds_whole_rows(x, dims):
        return _Reduction(operands, kept + reduced, folds=True)
    # Only a fold can reduce along the innermost loop, so that must be a kept one.
    innermost = kept.pop() if kept else _single_pass(operands)
    return _Reduction(operands, [*kept, *reduced, innermost], folds=False)


def _adds_whole_rows(x: Tensor, dims: Sequence[int]) -> bool:
    """In place of a fold across long rows, which would fetch a cache line for each number."""
    keeps_last_axis = x.ndim - 1 not in dims
    return keeps_last_axis and x.stride(-1) == 1 and x.shape[-1] >= _LONG_ROW


def _loops(operands: Sequence[Tensor]) -> list[_Loop]:
    """A loop for each axis of operands of one shape, with neighbours merged if they can be."""
    loops: list[_Loop] = []
    by_operand = [[step * x.itemsize for step in x.stride()] for x in operands]
    for length, *strides in zip(operands[0].shape, *by_operand, strict=True):
        if length == 1:
            continue
        if loops and loops[-1].strides == tuple(length * stride for stride in strides):
            length *= loops.pop().length
        loops.append(_Loop(length, tuple(strides)))
    return loops


def _encode(op: int, dtype: torch.dtype, operands: list[Tensor], loops: list[_Loop]) -> np.ndarray:
    """[instruction, WIDTH]. Loops beyond the interpreter's three are unrolled into instructions."""
    loops = [_single_pass(operands)] * (vm.N_LOOPS - len(loops)) + loops
    unrolled = loops[: -vm.N_LOOPS]
    outer, middle, inner = loops[-vm.N_LOOPS :]
    working_type = vm.F32 if dtype == torch.bool else KINDS[dtype]
    rows = []
    for index in np.ndindex(*(loop.length for loop in unrolled)):
        row = [op, working_type, outer.length, middle.length, inner.length]
        for k, x in enumerate(operands):
            offset = sum(i * loop.strides[k] for i, loop in zip(index, unrolled, strict=True))
            row += [x.data_ptr() + offset, KINDS[x.dtype]]
            row += [outer.strides[k], middle.strides[k], inner.strides[k]]
        rows.append(row + [0] * (vm.WIDTH - len(row)))
    return np.array(rows, np.int64)
