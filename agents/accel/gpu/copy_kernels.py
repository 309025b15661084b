"""Copies of several tensors at once. An argument in the plural is a tuple, with one item for each.

A source is [run, row, width] with any strides, and its target is contiguous.
"""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["t"])  # or some steps would compile a kernel of their own
def write_step(
    targets,
    sources,
    widths,
    run_strides,
    row_strides,
    column_strides,
    row_counts,
    t,
    n_steps,
    BLOCK: tl.constexpr,
):
    """target[run, t, row] = source[run, row]"""
    run = tl.program_id(1).to(tl.int64)
    places = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    for k in tl.static_range(len(sources)):
        rows = places // widths[k]
        columns = places % widths[k]
        exists = rows < row_counts[k]
        found = run * run_strides[k] + rows * row_strides[k] + columns * column_strides[k]
        first = (run * n_steps + t) * row_counts[k] * widths[k]
        tl.store(targets[k] + first + places, tl.load(sources[k] + found, exists), exists)


@triton.jit(debug=True)  # keeps the assertion, which torch's own indexing has too
def select(
    targets,
    sources,
    widths,
    run_strides,
    row_strides,
    column_strides,
    indices_at,
    size,
    n_samples,
    BLOCK: tl.constexpr,
):
    """target[run, i] = source[run, indices[run, i]]"""
    run = tl.program_id(1).to(tl.int64)
    places = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    for k in tl.static_range(len(sources)):
        slots = places // widths[k]
        columns = places % widths[k]
        exists = slots < size
        rows = tl.load(indices_at + run * size + slots, exists, other=0)
        tl.device_assert((rows >= 0) & (rows < n_samples), "a minibatch's index is out of range")
        found = run * run_strides[k] + rows * row_strides[k] + columns * column_strides[k]
        first = run * size * widths[k]
        tl.store(targets[k] + first + places, tl.load(sources[k] + found, exists), exists)
