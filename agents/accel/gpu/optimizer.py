"""A gradient's norm, and Adam's step, with one launch each for a parameter."""

from collections.abc import Callable, Sequence
from typing import Protocol

import torch
from torch import Tensor

from seedbed.agents.accel.gpu.gradients import needs_gradient
from seedbed.agents.accel.gpu.launching import Gpu, n_blocks
from seedbed.agents.accel.gpu.sums import MOST_NUMBERS

_BLOCK = 1024  # numbers that a program takes at a time


class _Rule(Protocol):
    kernel_arguments: tuple[float, float, bool] | None


def squared_norm(gpu: Gpu, plain: Callable[[Tensor], Tensor], grad: Tensor) -> Tensor:
    if not gpu.suits(grad) or grad[0].numel() > MOST_NUMBERS or needs_gradient(grad):
        return plain(grad)
    norm = grad.new_empty(len(grad), 1)
    constants = {"SIZE": grad[0].numel(), "BLOCK": _BLOCK}
    grid = (1, len(grad))
    gpu.launch("optimizer_kernels.squared_norm", grid, norm, grad.contiguous(), **constants)
    return norm


def step_parameter(
    gpu: Gpu,
    plain: Callable[..., None],
    rule: _Rule,
    weights: Tensor,
    grad: Tensor,
    state: Sequence[Tensor],
    per_run: Sequence[Tensor],
) -> None:
    active, count, *factors = per_run
    written = (weights, *state)
    if not (
        rule.kernel_arguments
        and gpu.suits(*written, grad, *factors)
        and gpu.suits(active, dtype=torch.bool)
        and gpu.suits(count, dtype=torch.int64)
        and all(x.shape == grad.shape and x.is_contiguous() for x in written)
        and all(x.shape == (len(grad), 1) and x.is_contiguous() for x in per_run)
    ):
        plain(rule, weights, grad, state, per_run)
        return
    size = grad[0].numel()
    beta1, beta2, corrects_bias = rule.kernel_arguments
    constants = {"BETA1": beta1, "BETA2": beta2, "CORRECTS_BIAS": corrects_bias, "BLOCK": _BLOCK}
    args = (*written, grad.contiguous(), *per_run, size)
    gpu.launch("optimizer_kernels.adam", (n_blocks(size, _BLOCK), len(grad)), *args, **constants)
