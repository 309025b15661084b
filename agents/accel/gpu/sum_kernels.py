"""The scan, and sums over the samples of a run. Their definitions have the same names."""

import triton
import triton.language as tl


@triton.jit
def scan(
    y_at,
    x_at,
    start_at,
    factor_at,
    run_stride,
    time_stride,
    lane_stride,
    n_lanes,
    N_STEPS: tl.constexpr,
    REVERSE: tl.constexpr,
    LANES: tl.constexpr,
):
    """Tensors are [run, time, lane], and the strides are the factor's. A lane is one sequence.

    Each thread walks one lane from end to end, so it sums in the order of the definition.
    """
    run = tl.program_id(1).to(tl.int64)
    lanes = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)
    exists = lanes < n_lanes
    factors_at = factor_at + run * run_stride + lanes * lane_stride
    carry = tl.load(start_at + run * n_lanes + lanes, exists)
    for step in range(N_STEPS):
        t = tl.cast(N_STEPS - 1 - step if REVERSE else step, tl.int64)
        places = (run * N_STEPS + t) * n_lanes + lanes
        factor = tl.load(factors_at + t * time_stride, exists)
        carry = tl.load(x_at + places, exists) + factor * carry
        tl.store(y_at + places, carry, exists)


@triton.jit
def standardize(y_at, x_at, weights_at, n_samples, TILE: tl.constexpr):
    places, exists = _row(n_samples, TILE)
    x = tl.load(x_at + places, exists, other=0.0)
    weights = tl.load(weights_at + places, exists, other=0.0)
    count = tl.sum(weights)
    centred = (x - tl.sum(x * weights) / tl.maximum(count, 1.0)) * weights
    std = tl.sqrt_rn(tl.sum(centred * centred) / tl.maximum(count - 1, 1.0))
    tl.store(y_at + places, tl.where(count > 1, centred / (std + 1e-8), x), exists)


@triton.jit
def weighted_sums(sums_at, values_at, weights_at, n_samples, TILE: tl.constexpr):
    """The first two arguments are tuples."""
    places, exists = _row(n_samples, TILE)
    weights = tl.load(weights_at + places, exists, other=0.0)
    for k in tl.static_range(len(values_at)):
        x = tl.load(values_at[k] + places, exists, other=0).to(tl.float32)
        tl.store(sums_at[k] + tl.program_id(1), tl.sum(x * weights))


@triton.jit
def update_moments(
    count_at,
    mean_at,
    var_at,
    x_at,
    valid_at,
    N_SAMPLES: tl.constexpr,
    SIZE: tl.constexpr,
    TILE: tl.constexpr,
    ROWS: tl.constexpr,
):
    """x is [run, N_SAMPLES, SIZE]. One pass over it finds the new mean, and one the variance."""
    places, exists = _row(SIZE, TILE)
    old_count = tl.load(count_at + tl.program_id(1))
    old_mean = tl.load(mean_at + places, exists, other=0.0)
    old_var = tl.load(var_at + places, exists, other=0.0)

    counts = tl.zeros((ROWS, 1), tl.float64)
    deviations = tl.zeros((ROWS, TILE), tl.float64)
    for first in range(0, N_SAMPLES, ROWS):
        x, weights = _weighted_samples(x_at, valid_at, first, N_SAMPLES, SIZE, TILE, ROWS)
        counts += weights
        deviations += (x - old_mean[None, :]) * weights
    count = old_count + tl.sum(counts)
    divisor = tl.maximum(count, 1.0)
    mean = old_mean + tl.sum(deviations, 0) / divisor

    squares = tl.zeros((ROWS, TILE), tl.float64)
    for first in range(0, N_SAMPLES, ROWS):
        x, weights = _weighted_samples(x_at, valid_at, first, N_SAMPLES, SIZE, TILE, ROWS)
        squares += (x - mean[None, :]) * (x - mean[None, :]) * weights
    old_squares = old_count * (old_var + (mean - old_mean) * (mean - old_mean))
    var = (old_squares + tl.sum(squares, 0)) / divisor

    tl.debug_barrier()  # every thread must have read the old statistics
    tl.store(count_at + tl.program_id(1), count)
    tl.store(mean_at + places, mean, exists)
    tl.store(var_at + places, var, exists)


@triton.jit
def _row(width, TILE: tl.constexpr):
    """The places of this run's row in a tensor [run, width], and which exist."""
    columns = tl.arange(0, TILE)
    return tl.program_id(1).to(tl.int64) * width + columns, columns < width


@triton.jit
def _weighted_samples(
    x_at,
    valid_at,
    first,
    N_SAMPLES: tl.constexpr,
    SIZE: tl.constexpr,
    TILE: tl.constexpr,
    ROWS: tl.constexpr,
):
    """This run's samples [ROWS, TILE] from the `first` on, and their weights [ROWS, 1]."""
    samples = first + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, TILE)[None, :]
    rows = tl.program_id(1).to(tl.int64) * N_SAMPLES + samples
    counts = samples < N_SAMPLES
    x = tl.load(x_at + rows * SIZE + columns, counts & (columns < SIZE), other=0)
    if valid_at is not None:
        counts = tl.load(valid_at + rows, counts, other=0)
    return x.to(tl.float64), counts.to(tl.float64)
