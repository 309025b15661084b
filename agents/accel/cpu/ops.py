"""The CPU kernels as torch operations: this allocates their outputs and ties them to autograd.

The kernels check no index and give first derivatives only. So each comes with its plain torch
definition, which takes over whenever the kernel's conditions are not met.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from seedbed.agents.accel import torch_internals
from seedbed.agents.accel.cpu import mlp_kernels
from seedbed.agents.accel.cpu.cores import n_parts, on_cores
from seedbed.agents.accel.cpu.intrinsics import LANES
from seedbed.agents.accel.launching import launch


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
) -> list[Tensor | None]:
    """The gradient of each input that has one, by autograd."""
    wanted = [x for x in inputs if x.requires_grad]
    keeps_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        output = plain().reshape(grad.shape)
    found = iter(torch.autograd.grad(output, wanted, grad, create_graph=keeps_graph))
    return [next(found) if x.requires_grad else None for x in inputs]


class FusedMLP:
    """The forward and the backward pass of `MLP`, each as one kernel for all runs."""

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
        self.scratch_size = max(self.block[1], self.n_weights)
        self._kernels: dict[tuple[str, int], Callable[..., None]] = {}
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
        parts = len(x) // len(weights)
        grad = weights.new_empty(len(x), weights.shape[1])
        tensors = (hidden, grad_y.contiguous(), self.scratch(3 * parts, self.scratch_size), grad)
        self._launch("backward", (self.starts,), weights, x, *tensors)
        return grad if parts == 1 else grad.sum(0, keepdim=True)

    def scratch(self, *shape: int) -> Tensor:
        """Shared by all calls, so that it stays in the cache."""
        if shape not in self._scratch:
            self._scratch[shape] = torch.empty(shape, dtype=torch.float32)
        return self._scratch[shape]

    def _launch(
        self, name: str, more: tuple[np.ndarray, ...], weights: Tensor, x: Tensor, *others: Tensor
    ) -> None:
        if (key := (name, x.numel())) not in self._kernels:
            self._kernels[key] = on_cores(name, len(x) // len(weights))
        launch(
            self._kernels[key], self.sizes, self.style, *more, weights, x, *others, as_numpy=True
        )


class _Context(Protocol):
    """What autograd carries from `_Differentiable.forward` to its `backward`."""

    mlp: FusedMLP
    plain: Callable[..., Tensor]
    saved_tensors: tuple[Tensor, ...]

    def save_for_backward(self, *tensors: Tensor) -> None: ...


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _Context, mlp: FusedMLP, plain: Callable[..., Tensor], weights: Tensor, x: Tensor
    ) -> Tensor:
        n_blocks = -(-x.shape[1] // (mlp.sizes[0] * mlp_kernels.BLOCK))
        hidden = x.new_empty(len(x), n_blocks, *mlp.block)
        ctx.mlp = mlp
        ctx.plain = plain
        ctx.save_for_backward(weights, x, hidden)
        return mlp.forward(weights, x, hidden)

    @staticmethod
    def backward(ctx: _Context, grad_y: Tensor) -> tuple[None, None, Tensor | None, None]:
        weights, x, hidden = ctx.saved_tensors
        if needs_plain_backward(grad_y):
            samples = x.view(len(weights), -1, ctx.mlp.sizes[0])
            [grad] = plain_backward(lambda: ctx.plain(weights, samples), [weights], grad_y)
        else:
            grad = ctx.mlp.backward(weights, x, hidden, grad_y)
        return None, None, grad, None
