"""The pieces of a policy's loss, with one launch forward and one backward."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from seedbed.agents.accel.gpu.gradients import Operation, needs_gradient
from seedbed.agents.accel.gpu.launching import Gpu, n_blocks, tile

_BLOCK = 512  # numbers in a program. A distribution must fit into one.


@dataclass(frozen=True)
class _Categorical:
    """The fields of models/distributions.py's class, which this folder may not import."""

    logits: Tensor


@dataclass(frozen=True)
class _Gaussian:
    mean: Tensor
    log_std: Tensor


def clip_objective(
    gpu: Gpu, plain: Callable[..., Tensor], ratio: Tensor, advantage: Tensor, clip_range: Tensor
) -> Tensor:
    if not (
        gpu.suits(ratio, advantage, clip_range)
        and (ratio.ndim, ratio.shape, clip_range.shape) == (2, advantage.shape, (len(ratio), 1))
        and not needs_gradient(advantage, clip_range)
    ):
        return plain(ratio, advantage, clip_range)
    n_runs, n_samples = ratio.shape
    grid = (n_blocks(n_samples, _BLOCK), n_runs)

    def forward(*inputs: Tensor) -> list[Tensor]:
        objective = inputs[0].new_empty(n_runs, n_samples)
        gpu.launch("loss_kernels.clip", grid, objective, *inputs, n_samples, BLOCK=_BLOCK)
        return [objective]

    def backward(grad: Tensor, *inputs: Tensor) -> list[Tensor | None]:
        grad_ratio = torch.empty_like(grad)
        args = (grad_ratio, grad, *inputs, n_samples)
        gpu.launch("loss_kernels.clip_backward", grid, *args, BLOCK=_BLOCK)
        return [grad_ratio, None, None]

    operation = Operation(plain, forward, backward)
    return operation(ratio.contiguous(), advantage.contiguous(), clip_range.contiguous())


def categorical_log_prob(
    gpu: Gpu, plain: Callable[..., Tensor], dist: _Categorical, action: Tensor
) -> Tensor:
    if not (
        _suits_a_row_kernel(gpu, dist.logits)
        and gpu.suits(action, dtype=torch.int64)
        and action.shape == dist.logits.shape[:-1]
    ):
        return plain(dist, action)

    def definition(logits: Tensor, action: Tensor) -> Tensor:
        return plain(replace(dist, logits=logits), action)

    def forward(logits: Tensor, action: Tensor) -> list[Tensor]:
        log_prob = logits.new_empty(action.shape)
        _launch_on_rows(gpu, "categorical_log_prob", logits, log_prob, logits, action)
        return [log_prob]

    def backward(grad: Tensor, logits: Tensor, action: Tensor) -> list[Tensor | None]:
        grad_logits = torch.empty_like(logits)
        args = (grad_logits, grad, logits, action)
        _launch_on_rows(gpu, "categorical_log_prob_backward", logits, *args)
        return [grad_logits, None]

    return Operation(definition, forward, backward)(dist.logits.contiguous(), action.contiguous())


def categorical_entropy(gpu: Gpu, plain: Callable[..., Tensor], dist: _Categorical) -> Tensor:
    if not _suits_a_row_kernel(gpu, dist.logits):
        return plain(dist)

    def definition(logits: Tensor) -> Tensor:
        return plain(replace(dist, logits=logits))

    def forward(logits: Tensor) -> list[Tensor]:
        entropy = logits.new_empty(logits.shape[:-1])
        _launch_on_rows(gpu, "categorical_entropy", logits, entropy, logits)
        return [entropy]

    def backward(grad: Tensor, logits: Tensor) -> list[Tensor]:
        grad_logits = torch.empty_like(logits)
        _launch_on_rows(gpu, "categorical_entropy_backward", logits, grad_logits, grad, logits)
        return [grad_logits]

    return Operation(definition, forward, backward)(dist.logits.contiguous())


def gaussian_log_prob(
    gpu: Gpu, plain: Callable[..., Tensor], dist: _Gaussian, action: Tensor
) -> Tensor:
    if not (
        _suits_a_row_kernel(gpu, dist.mean, dist.log_std, action)
        and dist.mean.shape == dist.log_std.shape == action.shape
        and not needs_gradient(action)
    ):
        return plain(dist, action)

    def definition(mean: Tensor, log_std: Tensor, action: Tensor) -> Tensor:
        return plain(replace(dist, mean=mean, log_std=log_std), action)

    def arguments(mean: Tensor, log_std: Tensor, action: Tensor) -> tuple[object, ...]:
        # A learnt log std is a broadcast view, which strides can follow without a copy.
        log_std = log_std.reshape(len(mean), -1, mean.shape[-1])
        return (mean, action, log_std, *log_std.stride())

    def forward(mean: Tensor, *others: Tensor) -> list[Tensor]:
        log_prob = mean.new_empty(mean.shape[:-1])
        _launch_on_rows(gpu, "gaussian_log_prob", mean, log_prob, *arguments(mean, *others))
        return [log_prob]

    def backward(grad: Tensor, mean: Tensor, *others: Tensor) -> list[Tensor | None]:
        grad_mean = torch.empty_like(mean)
        grad_log_std = torch.empty_like(mean)
        args = (grad_mean, grad_log_std, grad, *arguments(mean, *others))
        _launch_on_rows(gpu, "gaussian_log_prob_backward", mean, *args)
        return [grad_mean, grad_log_std, None]

    operation = Operation(definition, forward, backward)
    return operation(dist.mean.contiguous(), dist.log_std, action.contiguous())


def _suits_a_row_kernel(gpu: Gpu, *tensors: Tensor) -> bool:
    return gpu.suits(*tensors) and all(x.ndim > 1 and x.shape[-1] <= _BLOCK for x in tensors)


def _launch_on_rows(gpu: Gpu, kernel: str, like: Tensor, *args: object) -> None:
    """`like` is [run, ..., width]. The axes between those two count as one, of rows."""
    width = like.shape[-1]
    n_rows = like.shape[1:-1].numel()
    rows = _BLOCK // tile(width)
    grid = (n_blocks(n_rows, rows), len(like))
    constants = {"WIDTH": width, "TILE": tile(width), "ROWS": rows}
    gpu.launch(f"loss_kernels.{kernel}", grid, *args, n_rows, **constants)
