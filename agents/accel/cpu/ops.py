"""The CPU kernels as torch operations: this allocates their outputs and ties them to autograd.

The kernels check no index and give first derivatives only. So each comes with its plain torch
definition, which takes over whenever the kernel's conditions are not met.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seedbed.agents.accel import torch_internals
from seedbed.agents.accel.cpu import kernels, mlp_kernels
from seedbed.agents.accel.cpu.cores import n_parts, on_cores
from seedbed.agents.accel.cpu.intrinsics import LANES
from seedbed.agents.accel.recording import launch


def suit_a_kernel(*tensors: Tensor, dtype: torch.dtype = torch.float32) -> bool:
    """They are ordinary tensors of that type, with numbers in the CPU's memory."""
    return not torch_internals.is_transforming() and all(
        type(x) in (Tensor, torch.nn.Parameter)
        and (x.device.type, x.layout, x.dtype) == ("cpu", torch.strided, dtype)
        and x.numel() > 0
        for x in tensors
    )


def needs_plain_backward(grad: Tensor) -> bool:
    """The gradient will itself be differentiated, as in a penalty on it; or there are many."""
    return torch.is_grad_enabled() or torch_internals.is_batched_gradient(grad)


def plain_backward(
    plain: Callable[[], Tensor], inputs: Sequence[Tensor], grad: Tensor
) -> list[Any]:
    """The gradient of each input that has one, by autograd."""
    wanted, keeps_graph = [x for x in inputs if x.requires_grad], torch.is_grad_enabled()
    with torch.enable_grad():
        output = plain().reshape(grad.shape)
    found = iter(torch.autograd.grad(output, wanted, grad, create_graph=keeps_graph))
    return [next(found) if x.requires_grad else None for x in inputs]


class FusedMLP:
    def __init__(self, sizes: Sequence[int], activation: str, layer_norm: bool) -> None:
        hidden = sizes[1:-1]
        self.fits = bool(hidden) and all(width % LANES == 0 for width in hidden)
        self.sizes = np.array(sizes, np.int64)
        self.style = np.array([getattr(mlp_kernels, activation.upper()), layer_norm], np.int64)
        counts = [(n_in + 1) * n_out for n_in, n_out in itertools.pairwise(sizes)]
        self.starts = np.cumsum([0, *counts], dtype=np.int64)
        widest = max(hidden, default=0)
        per_sample = 2 * widest + 1 if layer_norm or activation == "silu" else widest
        self.block = (len(hidden), mlp_kernels.BLOCK * per_sample)
        self.n_weights = sum(counts) + -sum(counts) % 16
        self.room = max(self.block[1], self.n_weights)
        self._kernels: dict[tuple[str, int], Any] = {}
        self._scratch: dict[tuple[int, ...], Tensor] = {}

    def accepts(self, weights: Tensor, x: Tensor) -> bool:
        if not self.fits or x.requires_grad or not suit_a_kernel(weights, x):
            return False
        whole = weights.is_contiguous() and weights.shape[1:] == (self.n_weights,)
        return whole and len(x) == len(weights) and x.shape[-1] == self.sizes[0]

    def __call__(self, weights: Tensor, x: Tensor, plain: Callable[..., Tensor]) -> Tensor:
        """x is [run, ..., input]. `plain` takes the weights and [run, sample, input]."""
        parts = n_parts(len(x), x.shape[1:-1].numel())
        rows = x.contiguous().view(len(x) * parts, -1)
        if torch.is_grad_enabled() and weights.requires_grad:
            y = _Differentiable.apply(self, plain, weights, rows)
        else:
            y = self.forward(weights, rows, self.scratch(parts, 1, *self.block))
        return y.view(*x.shape[:-1], -1)

    def forward(self, weights: Tensor, x: Tensor, hidden: Tensor) -> Tensor:
        y = x.new_empty(len(x), x.shape[1] // self.sizes[0] * self.sizes[-1])
        self._launch("forward", (), weights, x, hidden, y)
        return y

    def backward(self, weights: Tensor, x: Tensor, hidden: Tensor, grad_y: Tensor) -> Tensor:
        parts, grad = len(x) // len(weights), weights.new_empty(len(x), weights.shape[1])
        tensors = (hidden, grad_y.contiguous(), self.scratch(3 * parts, self.room), grad)
        self._launch("backward", (self.starts,), weights, x, *tensors)
        return grad if parts == 1 else grad.sum(0, keepdim=True)

    def scratch(self, *shape: int) -> Tensor:
        """Shared by all calls, so that it stays in the cache."""
        if shape not in self._scratch:
            self._scratch[shape] = torch.empty(shape, dtype=torch.float32)
        return self._scratch[shape]

    def _launch(self, name: str, more: tuple, weights: Tensor, x: Tensor, *others: Tensor) -> None:
        if (key := (name, x.numel())) not in self._kernels:
            self._kernels[key] = on_cores(name, len(x) // len(weights))
        launch(
            self._kernels[key], self.sizes, self.style, *more, weights, x, *others, as_numpy=True
        )


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, mlp: FusedMLP, plain: Any, weights: Tensor, x: Tensor) -> Tensor:
        n_blocks = -(-x.shape[1] // (mlp.sizes[0] * mlp_kernels.BLOCK))
        hidden = x.new_empty(len(x), n_blocks, *mlp.block)
        ctx.mlp, ctx.plain = mlp, plain
        ctx.save_for_backward(weights, x, hidden)
        return mlp.forward(weights, x, hidden)

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[None, None, Tensor, None]:
        weights, x, hidden = ctx.saved_tensors
        if needs_plain_backward(grad_y):
            samples = x.view(len(weights), -1, ctx.mlp.sizes[0])
            [grad] = plain_backward(lambda: ctx.plain(weights, samples), [weights], grad_y)
        else:
            grad = ctx.mlp.backward(weights, x, hidden, grad_y)
        return None, None, grad, None


def fused_squared_norm(plain: Callable[[Tensor], Tensor], grad: Tensor) -> Tensor:
    if not suit_a_kernel(grad):
        return plain(grad)
    out = grad.new_empty(len(grad), 1)
    launch(kernels.squared_norm, grad.contiguous().flatten(1), out, as_numpy=True)
    return out


def fused_apply(
    plain: Callable[..., None],
    state: Sequence[Tensor],
    grad: Tensor,
    per_run: Sequence[Tensor],
    rule: tuple[float, float, bool],
) -> None:
    """`per_run` is a flag, a count and three floats."""
    is_laid_out = all(x.shape == grad.shape and x.is_contiguous() for x in state)
    is_laid_out &= all(x.shape == (len(grad), 1) and x.is_contiguous() for x in per_run)
    if not (is_laid_out and suit_a_kernel(*state, grad, *per_run[2:])):
        plain(state, grad, per_run, rule)
        return
    rows = (x.view(len(x), -1) for x in (*state, grad.contiguous()))
    launch(kernels.apply, *rows, *per_run, *rule, as_numpy=True)


def can_scan(x: Tensor, factor: Tensor, start: Tensor) -> bool:
    has_gradient = torch.is_grad_enabled() and any(t.requires_grad for t in (x, factor, start))
    is_float = x.dtype in (torch.float32, torch.float64)
    fits = start.shape == x[:, 0].shape and suit_a_kernel(x, factor, dtype=x.dtype)
    return is_float and fits and not has_gradient


def fused_scan(x: Tensor, factor: Tensor, start: Tensor, reverse: bool) -> Tensor:
    y = x.new_empty(x.shape)
    steps = (tensor.contiguous().view(*x.shape[:2], -1) for tensor in (y, x, factor))
    start = start.to(x.dtype).contiguous().view(len(x), -1)
    launch(kernels.scan, *steps, start, reverse, as_numpy=True)
    return y
