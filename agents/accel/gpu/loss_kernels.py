"""PPO's clipped objective, and the log-probabilities and entropy of distributions.

A distribution's tensors are [run, row, WIDTH]. A program takes `ROWS` rows, padded to `TILE`.
"""

import math

import triton
import triton.language as tl

_LOG_SQRT_2PI = tl.constexpr(0.5 * math.log(2 * math.pi))


@triton.jit
def clip(objective_at, ratio_at, advantage_at, clip_range_at, n_samples, BLOCK: tl.constexpr):
    places, exists = _samples(n_samples, BLOCK)
    ratio = tl.load(ratio_at + places, exists)
    advantage = tl.load(advantage_at + places, exists)
    clipped = _clamp(ratio, clip_range_at)
    objective = tl.minimum(ratio * advantage, clipped * advantage, tl.PropagateNan.ALL)
    tl.store(objective_at + places, objective, exists)


@triton.jit
def clip_backward(
    grad_ratio_at, grad_at, ratio_at, advantage_at, clip_range_at, n_samples, BLOCK: tl.constexpr
):
    """As in torch, a tie of the minimum gives each side half, and a clamp includes its bounds."""
    places, exists = _samples(n_samples, BLOCK)
    grad = tl.load(grad_at + places, exists)
    ratio = tl.load(ratio_at + places, exists)
    advantage = tl.load(advantage_at + places, exists)
    clipped = _clamp(ratio, clip_range_at)
    raw_side = ratio * advantage
    clipped_side = clipped * advantage
    grad = tl.where(raw_side == clipped_side, grad * 0.5, grad)
    through_raw = tl.where(raw_side > clipped_side, 0.0, grad) * advantage
    through_clipped = tl.where(raw_side < clipped_side, 0.0, grad) * advantage
    grad_ratio = through_raw + tl.where(clipped == ratio, through_clipped, 0.0)
    tl.store(grad_ratio_at + places, grad_ratio, exists)


@triton.jit
def categorical_log_prob(
    log_prob_at,
    logits_at,
    action_at,
    n_rows,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
    ROWS: tl.constexpr,
):
    rows, is_row = _samples(n_rows, ROWS)
    log_probs = _log_softmax(logits_at, rows, is_row, WIDTH, TILE)
    action = tl.load(action_at + rows, is_row, other=0)
    is_taken = tl.arange(0, TILE)[None, :] == action[:, None]
    log_prob = tl.sum(tl.where(is_taken, log_probs, 0.0), 1)
    # An action that does not exist must not pass for a certain one.
    log_prob = tl.where((action >= 0) & (action < WIDTH), log_prob, float("nan"))
    tl.store(log_prob_at + rows, log_prob, is_row)


@triton.jit
def categorical_log_prob_backward(
    grad_logits_at,
    grad_at,
    logits_at,
    action_at,
    n_rows,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
    ROWS: tl.constexpr,
):
    rows, is_row = _samples(n_rows, ROWS)
    places, exists = _entries(rows, is_row, WIDTH, TILE)
    log_probs = _log_softmax(logits_at, rows, is_row, WIDTH, TILE)
    is_taken = tl.arange(0, TILE)[None, :] == tl.load(action_at + rows, is_row)[:, None]
    grad = tl.load(grad_at + rows, is_row)[:, None]
    grad_logits = tl.where(is_taken, grad, 0.0) - tl.exp(log_probs) * grad
    tl.store(grad_logits_at + places, grad_logits, exists)


@triton.jit
def categorical_entropy(
    entropy_at, logits_at, n_rows, WIDTH: tl.constexpr, TILE: tl.constexpr, ROWS: tl.constexpr
):
    rows, is_row = _samples(n_rows, ROWS)
    log_probs = _log_softmax(logits_at, rows, is_row, WIDTH, TILE)
    tl.store(entropy_at + rows, _entropy(log_probs, WIDTH, TILE), is_row)


@triton.jit
def categorical_entropy_backward(
    grad_logits_at,
    grad_at,
    logits_at,
    n_rows,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
    ROWS: tl.constexpr,
):
    """d entropy / d logit[i] = -p[i] * (log p[i] + entropy)"""
    rows, is_row = _samples(n_rows, ROWS)
    places, exists = _entries(rows, is_row, WIDTH, TILE)
    log_probs = _log_softmax(logits_at, rows, is_row, WIDTH, TILE)
    slope = -tl.exp(log_probs) * (log_probs + _entropy(log_probs, WIDTH, TILE)[:, None])
    grad = tl.load(grad_at + rows, is_row)[:, None]
    tl.store(grad_logits_at + places, grad * slope, exists)


@triton.jit
def gaussian_log_prob(
    log_prob_at,
    mean_at,
    action_at,
    log_std_at,
    run_stride,
    row_stride,
    column_stride,
    n_rows,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
    ROWS: tl.constexpr,
):
    rows, is_row = _samples(n_rows, ROWS)
    places, exists = _entries(rows, is_row, WIDTH, TILE)
    std_places = _strided(run_stride, row_stride, column_stride, TILE, ROWS)
    log_std = tl.load(log_std_at + std_places, exists)
    error = tl.load(action_at + places, exists) - tl.load(mean_at + places, exists)
    z = error * tl.exp(-log_std)
    each = -0.5 * z * z - log_std - _LOG_SQRT_2PI
    tl.store(log_prob_at + rows, tl.sum(tl.where(exists, each, 0.0), 1), is_row)


@triton.jit
def gaussian_log_prob_backward(
    grad_mean_at,
    grad_log_std_at,
    grad_at,
    mean_at,
    action_at,
    log_std_at,
    run_stride,
    row_stride,
    column_stride,
    n_rows,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
    ROWS: tl.constexpr,
):
    rows, is_row = _samples(n_rows, ROWS)
    places, exists = _entries(rows, is_row, WIDTH, TILE)
    std_places = _strided(run_stride, row_stride, column_stride, TILE, ROWS)
    inverse_std = tl.exp(-tl.load(log_std_at + std_places, exists))
    error = tl.load(action_at + places, exists) - tl.load(mean_at + places, exists)
    z = error * inverse_std
    grad = tl.load(grad_at + rows, is_row)[:, None]
    # The gradient comes first in each product, so that padding's 0 is not met by an overflow.
    tl.store(grad_mean_at + places, grad * z * inverse_std, exists)
    tl.store(grad_log_std_at + places, grad * z * z - grad, exists)


@triton.jit
def _samples(n_samples, BLOCK: tl.constexpr):
    """This program's places in a tensor [run, sample], and which exist."""
    samples = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    return tl.program_id(1).to(tl.int64) * n_samples + samples, samples < n_samples


@triton.jit
def _entries(rows, is_row, WIDTH: tl.constexpr, TILE: tl.constexpr):
    """The places [ROWS, TILE] of those rows' numbers, and which exist."""
    columns = tl.arange(0, TILE)[None, :]
    return rows[:, None] * WIDTH + columns, is_row[:, None] & (columns < WIDTH)


@triton.jit
def _strided(run_stride, row_stride, column_stride, TILE: tl.constexpr, ROWS: tl.constexpr):
    """The same places in a tensor with strides of its own."""
    run = tl.program_id(1).to(tl.int64)
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    return run * run_stride + rows * row_stride + tl.arange(0, TILE)[None, :] * column_stride


@triton.jit
def _clamp(ratio, clip_range_at):
    clip_range = tl.load(clip_range_at + tl.program_id(1))
    at_least = tl.maximum(ratio, 1 - clip_range, tl.PropagateNan.ALL)
    return tl.minimum(at_least, 1 + clip_range, tl.PropagateNan.ALL)


@triton.jit
def _log_softmax(logits_at, rows, is_row, WIDTH: tl.constexpr, TILE: tl.constexpr):
    places, exists = _entries(rows, is_row, WIDTH, TILE)
    logits = tl.load(logits_at + places, exists, other=float("-inf"))
    shifted = logits - tl.max(logits, 1, keep_dims=True)
    return shifted - tl.log(tl.sum(tl.exp(shifted), 1, keep_dims=True))


@triton.jit
def _entropy(log_probs, WIDTH: tl.constexpr, TILE: tl.constexpr):
    is_option = tl.arange(0, TILE)[None, :] < WIDTH
    return -tl.sum(tl.where(is_option, tl.exp(log_probs) * log_probs, 0.0), 1)
