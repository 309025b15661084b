"""Sums over a run's samples or steps, and the statistics that are made of them."""

from collections.abc import Callable, Sequence
from typing import Protocol

import torch
from torch import Tensor

from seedbed.agents.accel.gpu.gradients import needs_gradient
from seedbed.agents.accel.gpu.launching import Gpu, n_blocks, tile

# One program sums all that a run has. Beyond these sizes, torch's many programs do better.
MOST_SAMPLES = 8192
MOST_NUMBERS = 2**16
_MOMENTS_TILE = 1024  # numbers that `update_moments` takes at a time
_LANES = 128  # sequences in a program of the scan


class _Moments(Protocol):
    count: Tensor
    mean: Tensor
    var: Tensor


def scan(
    gpu: Gpu,
    plain: Callable[..., Tensor],
    x: Tensor,
    factor: Tensor,
    start: Tensor,
    *,
    reverse: bool,
) -> Tensor:
    if not (
        gpu.suits(x, start, dtype=None)
        and x.dtype in (torch.float32, torch.float64)
        and start.shape == x[:, 0].shape
        and gpu.suits(factor.expand_as(x), dtype=None)
        and not needs_gradient(x, factor, start)
    ):
        return plain(x, factor, start, reverse=reverse)
    n_runs, n_steps = x.shape[:2]
    n_lanes = start[0].numel()
    factor = factor.to(x.dtype).expand_as(x).reshape(n_runs, n_steps, n_lanes)
    y = x.new_empty(x.shape)
    args = (y, x.contiguous(), start.to(x.dtype).contiguous(), factor, *factor.stride(), n_lanes)
    grid = (n_blocks(n_lanes, _LANES), n_runs)
    gpu.launch("sum_kernels.scan", grid, *args, N_STEPS=n_steps, REVERSE=reverse, LANES=_LANES)
    return y


def standardize(gpu: Gpu, plain: Callable[..., Tensor], x: Tensor, weights: Tensor) -> Tensor:
    if not (gpu.suits(x, weights) and _are_short_rows(x, weights)) or needs_gradient(x, weights):
        return plain(x, weights)
    n_runs, n_samples = x.shape
    y = x.new_empty(x.shape)
    args = (y, x.contiguous(), weights.contiguous(), n_samples)
    gpu.launch("sum_kernels.standardize", (1, n_runs), *args, TILE=tile(n_samples))
    return y


def weighted_sums(
    gpu: Gpu, plain: Callable[..., list[Tensor]], values: Sequence[Tensor], weights: Tensor
) -> list[Tensor]:
    if not (
        values
        and gpu.suits(weights, *values, dtype=None)
        and weights.dtype == torch.float32
        and all(x.dtype in (torch.float32, torch.bool) for x in values)
        and _are_short_rows(weights, *values)
        and not needs_gradient(weights)
    ):
        return plain(values, weights)
    n_runs, n_samples = weights.shape
    sums = tuple(weights.new_empty(n_runs, 1) for _ in values)
    args = (sums, tuple(x.detach().contiguous() for x in values), weights.contiguous(), n_samples)
    gpu.launch("sum_kernels.weighted_sums", (1, n_runs), *args, TILE=tile(n_samples))
    return list(sums)


def update_moments(
    gpu: Gpu, plain: Callable[..., None], moments: _Moments, x: Tensor, valid: Tensor | None = None
) -> None:
    state = (moments.count, moments.mean, moments.var)
    size = x.shape[-1]
    if not (
        gpu.suits(*state, dtype=torch.float64)
        and gpu.suits(x, dtype=None)
        and (x.ndim > 2 and moments.mean.shape == (len(x), 1, size))
        and (size <= _MOMENTS_TILE and x[0].numel() <= MOST_NUMBERS)
        and (valid is None or (gpu.suits(valid, dtype=torch.bool) and valid.shape == x.shape[:-1]))
        and not needs_gradient(x)
    ):
        plain(moments, x, valid)
        return
    args = (*state, x.contiguous(), None if valid is None else valid.contiguous())
    constants = {
        "N_SAMPLES": x.shape[1:-1].numel(),
        "SIZE": size,
        "TILE": tile(size),
        "ROWS": _MOMENTS_TILE // tile(size),
    }
    gpu.launch("sum_kernels.update_moments", (1, len(x)), *args, **constants)


def _are_short_rows(first: Tensor, *others: Tensor) -> bool:
    """All are [run, sample], and one program can hold a row."""
    is_short = first.ndim == 2 and first.shape[1] <= MOST_SAMPLES
    return is_short and all(x.shape == first.shape for x in others)
