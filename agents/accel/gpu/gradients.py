"""Ties a forward kernel and a backward kernel to autograd."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from seedbed.agents.accel import torch_internals


def needs_gradient(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(x.requires_grad for x in tensors)


@dataclass(frozen=True)
class Operation:
    """Call it with its input tensors. Kernels give first derivatives, and `plain` all others.

    Args:
        plain: From the inputs to the output, in plain torch.
        forward: From the inputs to the output, followed by whatever else `backward` needs.
        backward: From the output's gradient, the inputs and those extras to each input's gradient.
    """

    plain: Callable[..., Tensor]
    forward: Callable[..., Sequence[Tensor]]
    backward: Callable[..., Sequence[Tensor | None]]

    def __call__(self, *inputs: Tensor) -> Tensor:
        if needs_gradient(*inputs):
            return _Differentiable.apply(self, *inputs)
        return self.forward(*inputs)[0]


class _Context(Protocol):
    """What autograd carries from `_Differentiable.forward` to its `backward`."""

    operation: Operation
    n_inputs: int
    saved_tensors: tuple[Tensor, ...]

    def save_for_backward(self, *tensors: Tensor) -> None: ...


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: _Context, operation: Operation, *inputs: Tensor) -> Tensor:
        output, *extras = operation.forward(*inputs)
        ctx.operation = operation
        ctx.n_inputs = len(inputs)
        ctx.save_for_backward(*inputs, *extras)
        return output

    @staticmethod
    def backward(ctx: _Context, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        will_be_differentiated = torch.is_grad_enabled()
        are_many = torch_internals.is_batched_gradient(grad) or torch_internals.is_transforming()
        if will_be_differentiated or are_many:
            return None, *_plain_gradients(ctx.operation.plain, saved[: ctx.n_inputs], grad)
        return None, *ctx.operation.backward(grad.contiguous(), *saved)


def _plain_gradients(
    plain: Callable[..., Tensor], inputs: Sequence[Tensor], grad: Tensor
) -> list[Tensor | None]:
    keeps_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # One input may be computed from another. Fresh views keep that path from counting twice.
        views = [x.view_as(x) for x in inputs]
        output = plain(*views)
    wanted = [x for x in views if x.requires_grad]
    found = iter(torch.autograd.grad(output, wanted, grad, create_graph=keeps_graph))
    return [next(found) if x.requires_grad else None for x in views]
