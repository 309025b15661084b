"""The CPU kernels as torch operations: this allocates their outputs and ties them to autograd."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seedbed.agents.fused import kernels, mlp_kernels
from seedbed.agents.fused.cores import n_parts, on_cores
from seedbed.agents.fused.replay import launch
from seedbed.agents.fused.simd import LANES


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
        self.room = max(self.block[1], sum(counts) + -sum(counts) % 16)
        self._kernels: dict[tuple[str, int], Any] = {}
        self._scratch: dict[tuple[int, ...], Tensor] = {}

    def accepts(self, x: Tensor) -> bool:
        return self.fits and x.is_cpu and x.dtype == torch.float32 and not x.requires_grad

    def __call__(self, weights: Tensor, x: Tensor) -> Tensor:
        # The kernels check no index.
        assert len(x) == len(weights) and x.shape[-1] == self.sizes[0]
        parts = n_parts(len(x), x.shape[1:-1].numel())
        rows = x.contiguous().view(len(x) * parts, -1)
        if torch.is_grad_enabled() and weights.requires_grad:
            y = _Differentiable.apply(self, weights, rows)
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
    def forward(ctx: Any, mlp: FusedMLP, weights: Tensor, x: Tensor) -> Tensor:
        n_blocks = -(-x.shape[1] // (mlp.sizes[0] * mlp_kernels.BLOCK))
        hidden = x.new_empty(len(x), n_blocks, *mlp.block)
        ctx.mlp = mlp
        ctx.save_for_backward(weights, x, hidden)
        return mlp.forward(weights, x, hidden)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_y: Tensor) -> tuple[None, Tensor, None]:
        return None, ctx.mlp.backward(*ctx.saved_tensors, grad_y), None


def fused_squared_norm(grad: Tensor) -> Tensor:
    out = grad.new_empty(len(grad), 1)
    launch(kernels.squared_norm, grad.contiguous().flatten(1), out, as_numpy=True)
    return out


def fused_apply(
    state: Sequence[Tensor],
    grad: Tensor,
    per_run: Sequence[Tensor],
    rule: tuple[float, float, bool],
) -> None:
    rows = (x.view(len(x), -1) for x in (*state, grad.contiguous()))
    launch(kernels.apply, *rows, *per_run, *rule, as_numpy=True)


def fused_scan(x: Tensor, factor: Tensor, start: Tensor, reverse: bool) -> Tensor:
    y = x.new_empty(x.shape)
    steps = (tensor.contiguous().view(*x.shape[:2], -1) for tensor in (y, x, factor))
    start = start.to(x.dtype).contiguous().view(len(x), -1)
    launch(kernels.scan, *steps, start, reverse, as_numpy=True)
    return y
