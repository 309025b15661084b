"""Ties the CPU kernels to autograd.

The kernels check no index and give first derivatives only. So each comes with its plain torch
definition, which takes over whenever the kernel's conditions are not met.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

import torch
from torch import Tensor

from seedbed.agents.accel import torch_internals


class Layer(Protocol):
    """A function of some tensors, with a kernel for each of its two passes."""

    def forward(self, inputs: Sequence[Tensor], has_backward: bool) -> Sequence[Tensor]:
        """The result, and then whatever else `backward` needs."""

    def backward(
        self,
        inputs: Sequence[Tensor],
        saved: Sequence[Tensor],
        grad: Tensor,
        wanted: Sequence[bool],
    ) -> Sequence[Tensor | None]:
        """The gradient of each input that is `wanted`. `saved` is what `forward` has added."""


class Breaks(Protocol):
    """As in models/gru.py."""

    @property
    def ended(self) -> Tensor: ...
    @property
    def acted(self) -> Tensor | None: ...


def run_layer(layer: Layer, plain: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """`plain(*inputs)`, computed by the layer's kernels."""
    if torch.is_grad_enabled() and any(x.requires_grad for x in inputs):
        return _Differentiable.apply(layer, plain, *inputs)
    with torch.no_grad():
        return layer.forward(inputs, has_backward=False)[0]


def suit_a_kernel(*tensors: Tensor, dtype: torch.dtype = torch.float32) -> bool:
    """They are ordinary tensors of that type, with numbers in the CPU's memory."""
    return not torch_internals.is_transforming() and all(
        type(x) in (Tensor, torch.nn.Parameter)
        and (x.device.type, x.layout, x.dtype) == ("cpu", torch.strided, dtype)
        and x.numel() > 0
        and not torch_internals.is_symbolic_zero(x)
        for x in tensors
    )


def needs_plain_backward(grad: Tensor) -> bool:
    """The gradient will itself be differentiated, as in a penalty on it, or is no plain array."""
    return (
        torch.is_grad_enabled()
        or torch_internals.is_batched_gradient(grad)
        or torch_internals.is_symbolic_zero(grad)
    )


def plain_backward(
    plain: Callable[..., Tensor], inputs: Sequence[Tensor], grad: Tensor
) -> Sequence[Tensor | None]:
    """The gradient of each input of `plain` that has one, by autograd."""
    keeps_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # One input may be computed from another. Through a view, each gets only its own share.
        views = [x.view_as(x) for x in inputs]
        output = plain(*views).reshape(grad.shape)
    wanted = [x for x in views if x.requires_grad]
    found = iter(torch.autograd.grad(output, wanted, grad, create_graph=keeps_graph))
    return [next(found) if x.requires_grad else None for x in views]


class _Context(Protocol):
    """What autograd carries from `_Differentiable.forward` to its `backward`."""

    layer: Layer
    plain: Callable[..., Tensor]
    needs_input_grad: tuple[bool, ...]
    saved_tensors: tuple[Tensor, ...]

    def save_for_backward(self, *tensors: Tensor) -> None: ...


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _Context, layer: Layer, plain: Callable[..., Tensor], *inputs: Tensor
    ) -> Tensor:
        result, *saved = layer.forward(inputs, has_backward=True)
        ctx.layer = layer
        ctx.plain = plain
        ctx.save_for_backward(*inputs, *saved)
        return result

    @staticmethod
    def backward(ctx: _Context, grad: Tensor) -> tuple[Tensor | None, ...]:
        wanted = ctx.needs_input_grad[2:]
        tensors = ctx.saved_tensors
        inputs = tensors[: len(wanted)]
        if needs_plain_backward(grad):
            grads = plain_backward(ctx.plain, inputs, grad)
        else:
            grads = ctx.layer.backward(inputs, tensors[len(wanted) :], grad.contiguous(), wanted)
        return None, None, *grads
