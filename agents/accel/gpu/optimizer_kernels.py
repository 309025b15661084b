"""The optimiser's kernels. A parameter, its gradient and its state are [run, size]."""

import triton
import triton.language as tl


@triton.jit
def squared_norm(norm_at, grad_at, SIZE: tl.constexpr, BLOCK: tl.constexpr):
    run = tl.program_id(1).to(tl.int64)
    squares = tl.zeros((BLOCK,), tl.float32)
    for first in range(0, SIZE, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        grad = tl.load(grad_at + run * SIZE + columns, columns < SIZE, other=0.0)
        squares += grad * grad
    tl.store(norm_at + run, tl.sum(squares))


@triton.jit
def adam(
    weights_at,
    mean_at,
    square_at,
    grad_at,
    active_at,
    count_at,
    scale_at,
    rate_at,
    eps_at,
    size,
    BETA1: tl.constexpr,
    BETA2: tl.constexpr,
    CORRECTS_BIAS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """`Adam` of ops/update_rules.py. Nothing is read or written for a run that is not active."""
    run = tl.program_id(1).to(tl.int64)
    columns = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    places = run * size + columns
    changes = (columns < size) & tl.load(active_at + run)

    grad = tl.load(grad_at + places, changes) * tl.load(scale_at + run)
    mean = BETA1 * tl.load(mean_at + places, changes) + (1 - BETA1) * grad
    square = BETA2 * tl.load(square_at + places, changes) + (1 - BETA2) * (grad * grad)
    tl.store(mean_at + places, mean, changes)
    tl.store(square_at + places, square, changes)
    if CORRECTS_BIAS:
        count = tl.load(count_at + run)
        mean = mean / _one_minus_power(BETA1, count)
        square = square / _one_minus_power(BETA2, count)
    step = tl.load(rate_at + run) * mean / (tl.sqrt_rn(square) + tl.load(eps_at + run))
    tl.store(weights_at + places, tl.load(weights_at + places, changes) - step, changes)


@triton.jit
def _one_minus_power(BETA: tl.constexpr, count):
    """1 - BETA^count. In float32 the subtraction would leave few digits."""
    power = tl.exp(count.to(tl.float64) * tl.log(tl.full((), BETA, tl.float64)))
    return (1 - power).to(tl.float32)
