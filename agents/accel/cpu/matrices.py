"""The matrix product that the networks' kernels share, and a transpose.

A matrix is a flat array, with a rule for finding its elements there. Nothing checks an index.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import types
from numba.extending import overload
from numpy import ndarray

from seedbed.agents.accel.cpu.intrinsics import (
    LANES,
    SQUARE,
    add,
    broadcast,
    load,
    multiply_add,
    store,
    transpose_square,
)
from seedbed.agents.accel.cpu.jit import kernel

Axis = int | ndarray  # a stride, or a table with the offset of each index
_TILE_ROWS = 4
# A wide matrix is taken in slabs of this many columns. Rows that lie far apart would push each
# other out of the cache.
_SLAB = 64
SLAB_SIZE = _SLAB * _SLAB


class Rows(NamedTuple):
    """Element [i, j] is data[i * stride + j]. So a stride of 0 repeats one row, such as a bias."""

    data: ndarray
    stride: int


class Matrix(NamedTuple):
    """Element [i, j] is at the sum of the offsets of i and j. It may be a transpose, or patches."""

    data: ndarray
    rows: Axis
    columns: Axis


def _offset(axis: Axis, index: int) -> int:
    return axis[index] if isinstance(axis, ndarray) else axis * index


@overload(_offset, strict=False)  # strict would compare the annotations
def _compiled_offset(axis: types.Type, index: types.Type) -> Callable[..., int]:
    """Numba chooses by the type while it compiles."""

    def by_table(axis: ndarray, index: int) -> int:
        return axis[np.uint64(index)]  # unsigned, so that numba emits no test for a negative index

    def by_stride(axis: int, index: int) -> int:
        return axis * index

    return by_table if isinstance(axis, types.Array) else by_stride


@kernel()
def multiply(
    out: Rows, start: Rows | None, a: Matrix, b: Rows, shape: tuple[int, int, int]
) -> None:
    """out[rows, width] = start + a[rows, depth] @ b[depth, width]. `start` may be `out` itself."""
    rows, depth, width = shape
    whole = width - width % LANES
    # Two tiles in a row share their columns of `b`, which are then still in the cache.
    for first in range(0, rows, 2 * _TILE_ROWS):
        last = min(first + 2 * _TILE_ROWS, rows)
        for column in range(0, whole, LANES):
            for row in range(first, last, _TILE_ROWS):
                _multiply_tile(out, start, a, b, rows, depth, row, column, LANES)
    if whole < width:
        for row in range(0, rows, _TILE_ROWS):
            _multiply_tile(out, start, a, b, rows, depth, row, whole, width - whole)


@kernel(inline=True)
def _multiply_tile(
    out: Rows,
    start: Rows | None,
    a: Matrix,
    b: Rows,
    rows: int,
    depth: int,
    r0: int,
    j: int,
    n: int,
) -> None:
    """Four rows from r0 and n columns from j. They stay in registers while they are summed."""
    # Past the end, a tile repeats the last row and stores the same sums twice.
    r1 = min(r0 + 1, rows - 1)
    r2 = min(r0 + 2, rows - 1)
    r3 = min(r0 + 3, rows - 1)
    if start is None:
        c0 = c1 = c2 = c3 = load(out.data, 0, 0)
    else:
        c0 = load(start.data, r0 * start.stride + j, n)
        c1 = load(start.data, r1 * start.stride + j, n)
        c2 = load(start.data, r2 * start.stride + j, n)
        c3 = load(start.data, r3 * start.stride + j, n)
    a0 = _offset(a.rows, r0)
    a1 = _offset(a.rows, r1)
    a2 = _offset(a.rows, r2)
    a3 = _offset(a.rows, r3)
    for k in range(depth):
        line = load(b.data, k * b.stride + j, n)
        column = _offset(a.columns, k)
        c0 = multiply_add(broadcast(a.data, a0 + column), line, c0)
        c1 = multiply_add(broadcast(a.data, a1 + column), line, c1)
        c2 = multiply_add(broadcast(a.data, a2 + column), line, c2)
        c3 = multiply_add(broadcast(a.data, a3 + column), line, c3)
    store(out.data, r0 * out.stride + j, n, c0)
    store(out.data, r1 * out.stride + j, n, c1)
    store(out.data, r2 * out.stride + j, n, c2)
    store(out.data, r3 * out.stride + j, n, c3)


@kernel()
def add_weight_gradient(
    total: ndarray, x: Rows, grad: Rows, shape: tuple[int, int, int], scratch: ndarray
) -> None:
    """total[n_in, width] += the transpose of x[rows, n_in] @ grad[rows, width]

    `scratch` has room for SLAB_SIZE numbers.
    """
    rows, n_in, width = shape
    for row in range(0, rows, _SLAB):
        depth = min(_SLAB, rows - row)
        grads = Rows(grad.data[row * grad.stride :], grad.stride)
        for column in range(0, n_in, _SLAB):
            count = min(_SLAB, n_in - column)
            slab = Rows(x.data[row * x.stride + column :], x.stride)
            transposed = Matrix(slab.data, 1, x.stride)
            if x.stride % (2 * _SLAB) == 0:  # such rows compete for the same places in the cache
                transpose(Rows(scratch, depth), slab, depth, count)
                transposed = Matrix(scratch, depth, 1)
            sums = Rows(total[column * width :], width)
            multiply(sums, sums, transposed, grads, (count, depth, width))


@kernel()
def transpose_in_slabs(out: ndarray, matrix: ndarray, n_in: int, width: int) -> None:
    """A layer's matrix [n_in, width] as `input_gradient` reads it: each slab as [width, slab]."""
    for first in range(0, n_in, _SLAB):
        count = min(_SLAB, n_in - first)
        slab = Rows(matrix[first * width :], width)
        transpose(Rows(out[first * width :], count), slab, count, width)


@kernel()
def input_gradient(
    out: ndarray, grad: ndarray, slabs: ndarray, shape: tuple[int, int, int]
) -> None:
    """out[rows, n_in] = grad[rows, width] @ the transpose of a layer's matrix [n_in, width]"""
    rows, n_in, width = shape
    # A few rows at a time are written from end to end, which the processor can foresee.
    for row in range(0, rows, 2 * _TILE_ROWS):
        n_rows = min(2 * _TILE_ROWS, rows - row)
        grads = Matrix(grad[row * width :], width, 1)
        for first in range(0, n_in, _SLAB):
            count = min(_SLAB, n_in - first)
            target = Rows(out[row * n_in + first :], n_in)
            slab = Rows(slabs[first * width :], count)
            multiply(target, None, grads, slab, (n_rows, width, count))


@kernel()
def add_rows(total: ndarray, x: Rows, rows: int, width: int) -> None:
    """total[width] += the sum of the rows of x[rows, width]"""
    whole = width - width % LANES
    for column in range(0, whole, LANES):
        _add_columns(total, x, rows, column, LANES)
    if whole < width:
        _add_columns(total, x, rows, whole, width - whole)


@kernel(inline=True)
def _add_columns(total: ndarray, x: Rows, rows: int, j: int, n: int) -> None:
    sums = load(total, j, n)
    # Each addition to `sums` waits for the one before, so four rows are first added to each other.
    whole = rows - rows % 4
    for row in range(0, whole, 4):
        at = row * x.stride + j
        pair = add(load(x.data, at, n), load(x.data, at + x.stride, n))
        other = add(load(x.data, at + 2 * x.stride, n), load(x.data, at + 3 * x.stride, n))
        sums = add(sums, add(pair, other))
    for row in range(whole, rows):
        sums = add(sums, load(x.data, row * x.stride + j, n))
    store(total, j, n, sums)


@kernel()
def transpose(out: Rows, x: Rows, rows: int, width: int) -> None:
    """out[width, rows] = the transpose of x[rows, width]"""
    if rows < SQUARE or width < SQUARE:
        for i in range(rows):
            for j in range(width):
                out.data[np.uint64(j * out.stride + i)] = x.data[np.uint64(i * x.stride + j)]
        return
    for first_row in range(0, rows, SQUARE):
        for first_column in range(0, width, SQUARE):
            # At an edge, the last square overlaps the one before it.
            i = min(first_row, rows - SQUARE)
            j = min(first_column, width - SQUARE)
            target = j * out.stride + i
            transpose_square(out.data, target, out.stride, x.data, i * x.stride + j, x.stride)


@kernel()
def clear(array: ndarray) -> None:
    for i in range(len(array)):
        array[i] = 0
