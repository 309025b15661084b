"""torch's matrix products in a recording. On small matrices, its BLAS is far from its best rate."""

from functools import partial

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from seedbed.agents.accel.cpu import interpreter as vm
from seedbed.agents.accel.cpu.jit import FLOATS_1D, FLOATS_2D, INTEGERS, kernel, takes
from seedbed.agents.accel.cpu.matrices import Matrix, Rows, multiply, transpose
from seedbed.agents.accel.cpu.program import Program

# A larger `b` does not stay in the cache, and then torch's product, which cuts it up, is faster.
_MAX_B_SIZE = 256 * 256
_MAX_REARRANGED_B_SIZE = 100 * 100  # torch reads a transpose where it lies
_MAX_TERMS = 2**21  # of one run's product. From here on, torch's call is worth its cost
_MAX_DEPTH = 4096  # more additions into one float lose digits that torch's product keeps


def add_product(p: Program, out: Tensor, start: Tensor | None, a: Tensor, b: Tensor) -> bool:
    """out = start + a @ b, for matrices or batches of them. False if it is left to torch."""
    given = (a, b) if start is None else (a, b, start)
    if any(x.dtype != torch.float32 for x in (out, *given)) or not out.is_contiguous():
        return False
    depth, width = b.shape[-2:]
    max_size = _MAX_B_SIZE if _has_contiguous_rows(b) else _MAX_REARRANGED_B_SIZE
    if depth * width > max_size or a.shape[-2] * depth * width > _MAX_TERMS or depth > _MAX_DEPTH:
        return False
    if out.ndim == 2:
        out, a, b = out.unsqueeze(0), a.unsqueeze(0), b.unsqueeze(0)
    start = torch.zeros(width, dtype=out.dtype) if start is None else start
    start = start.expand(*start.shape[:-1], width)
    if not _has_contiguous_rows(start):
        start = _contiguous_copy(p, start)
    if not _has_contiguous_rows(b) and not _has_contiguous_rows(b.mT):
        b = _contiguous_copy(p, b)
    # A `Linear` gives its weights as a transpose. A copy for each call would fill the memory.
    scratch = p.scratch(0 if _has_contiguous_rows(b) else depth * width)
    operands = (start.expand(out.shape), a, b)
    strides = np.array([x.stride() for x in operands])
    shape = np.array([out.shape[1], depth, width])
    arrays = [out.view(len(out), -1).numpy(), *map(_memory, operands), scratch, strides, shape]
    p.call(partial(_add_products, *arrays))
    return True


def _has_contiguous_rows(x: Tensor) -> bool:
    return x.shape[-1] == 1 or x.stride(-1) == 1


def _contiguous_copy(p: Program, x: Tensor) -> Tensor:
    """With contiguous rows. What is broadcast along another axis is copied only once."""
    distinct = x[tuple(slice(None if stride else 1) for stride in x.stride()[:-1])]
    copy = torch.empty(distinct.shape, dtype=x.dtype)
    p.map(vm.COPY, x.dtype, copy, distinct)
    return copy.expand(x.shape)


def _memory(x: Tensor) -> ndarray:
    """All that lies from the tensor's first element to its last, flat."""
    last = sum((length - 1) * stride for length, stride in zip(x.shape, x.stride(), strict=True))
    return x.as_strided([last + 1], [1]).numpy()


@kernel(takes(FLOATS_2D, *[FLOATS_1D] * 4, "i8[:, ::1]", INTEGERS))
def _add_products(
    out: ndarray,
    start: ndarray,
    a: ndarray,
    b: ndarray,
    scratch: ndarray,
    strides: ndarray,
    shape: ndarray,
) -> None:
    """out [batch, rows * width] = start + a @ b. `strides` has a row for each of those three.

    `scratch` is empty if the rows of `b` are contiguous. If its columns are, it holds one matrix.
    """
    rows, depth, width = shape[0], shape[1], shape[2]
    of_start, of_a, of_b = strides[0], strides[1], strides[2]
    for k in range(len(out)):
        right = Rows(b[k * of_b[0] :], of_b[1])
        if len(scratch):
            columns = Rows(right.data, of_b[2])
            right = Rows(scratch, width)
            transpose(right, columns, width, depth)
        multiply(
            Rows(out[k], width),
            Rows(start[k * of_start[0] :], of_start[1]),
            Matrix(a[k * of_a[0] :], of_a[1], of_a[2]),
            right,
            (rows, depth, width),
        )
