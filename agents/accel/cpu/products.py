"""torch's matrix products in a recording. On small matrices, its BLAS is far from its best rate."""

from functools import partial

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from seedbed.agents.accel.cpu import interpreter as vm
from seedbed.agents.accel.cpu.jit import FLOATS_1D, FLOATS_2D, INTEGERS, kernel, takes
from seedbed.agents.accel.cpu.matrices import Matrix, Rows, multiply
from seedbed.agents.accel.cpu.program import Program

# A larger `b` does not stay in the cache, and then torch's product, which cuts it up, is faster.
_MAX_B_SIZE = 256 * 256
_MAX_DEPTH = 4096  # more additions into one float lose digits that torch's product keeps


def add_product(p: Program, out: Tensor, start: Tensor | None, a: Tensor, b: Tensor) -> bool:
    """out = start + a @ b, for matrices or batches of them. False if it is left to torch."""
    given = (a, b) if start is None else (a, b, start)
    if any(x.dtype != torch.float32 for x in (out, *given)) or not out.is_contiguous():
        return False
    depth, width = b.shape[-2:]
    if depth * width > _MAX_B_SIZE or depth > _MAX_DEPTH:
        return False
    if out.ndim == 2:
        out, a, b = out.unsqueeze(0), a.unsqueeze(0), b.unsqueeze(0)
    start = _with_contiguous_rows(
        p, torch.zeros(width, dtype=out.dtype) if start is None else start, width
    )
    operands = (start.expand(out.shape), a, _with_contiguous_rows(p, b, width))
    strides = np.array([x.stride() for x in operands])
    shape = np.array([out.shape[1], depth, width])
    arrays = (out.view(len(out), -1).numpy(), *map(_memory, operands))
    p.call(partial(_add_products, *arrays, strides, shape))
    return True


def _with_contiguous_rows(p: Program, x: Tensor, width: int) -> Tensor:
    x = x.expand(*x.shape[:-1], width)
    if width == 1 or x.stride(-1) == 1:
        return x
    copy = torch.empty(x.shape, dtype=x.dtype)
    p.map(vm.COPY, x.dtype, copy, x)
    return copy


def _memory(x: Tensor) -> ndarray:
    """All that lies from the tensor's first element to its last, flat."""
    last = sum((length - 1) * stride for length, stride in zip(x.shape, x.stride(), strict=True))
    return x.as_strided([last + 1], [1]).numpy()


@kernel(takes(FLOATS_2D, *[FLOATS_1D] * 3, "i8[:, ::1]", INTEGERS))
def _add_products(
    out: ndarray, start: ndarray, a: ndarray, b: ndarray, strides: ndarray, shape: ndarray
) -> None:
    """out [batch, rows * width] = start + a @ b. `strides` has a row for each of those three."""
    rows, depth, width = shape[0], shape[1], shape[2]
    for k in range(len(out)):
        multiply(
            Rows(out[k], width),
            Rows(start[k * strides[0, 0] :], strides[0, 1]),
            Matrix(a[k * strides[1, 0] :], strides[1, 1], strides[1, 2]),
            Rows(b[k * strides[2, 0] :], strides[2, 1]),
            (rows, depth, width),
        )
