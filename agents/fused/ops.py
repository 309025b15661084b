"""The CPU kernels as torch operations: this allocates their outputs and ties them to autograd."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seedbed.agents.fused import kernels, mlp_kernels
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
        self.one_block = torch.empty(1, 1, *self.block, dtype=torch.float32)
        room = max(self.block[1], sum(counts) + -sum(counts) % 16)
        self.scratch = torch.empty(3, room, dtype=torch.float32)

    def accepts(self, x: Tensor) -> bool:
        return self.fits and x.is_cpu and x.dtype == torch.float32 and not x.requires_grad

    def __call__(self, weights: Tensor, x: Tensor) -> Tensor:
        # The kernels check no index.
        assert len(x) == len(weights) and x.shape[-1] == self.sizes[0]
        rows = x.contiguous().view(len(x), -1)
        if torch.is_grad_enabled() and weights.requires_grad:
            y = _Differentiable.apply(self, weights, rows)
        else:
            y = self.forward(weights, rows, self.one_block)
        return y.view(*x.shape[:-1], -1)

    def forward(self, weights: Tensor, x: Tensor, hidden: Tensor) -> Tensor:
        y = x.new_empty(len(x), x.shape[1] // self.sizes[0] * self.sizes[-1])
        launch(mlp_kernels.forward, self.sizes, self.style, weights, x, hidden, y, as_numpy=True)
        return y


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
        mlp, (weights, x, hidden) = ctx.mlp, ctx.saved_tensors
        grad = torch.empty_like(weights)
        tensors = (weights, x, hidden, grad_y.contiguous(), mlp.scratch, grad)
        launch(mlp_kernels.backward, mlp.sizes, mlp.style, mlp.starts, *tensors, as_numpy=True)
        return None, grad, None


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
