"""A narrow MLP with one launch for each layer, forward and backward."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from seedbed.agents.accel.gpu.gradients import Operation
from seedbed.agents.accel.gpu.launching import Gpu, n_blocks, tile

# A program holds a layer's whole matrix. A larger one would overflow its registers.
MOST_INPUTS = 128
WIDEST = 64
_ROWS = 32  # samples in a program
_LEAST_TILE = 16  # that Triton multiplies
_ACTIVATIONS: dict[object, str] = {torch.tanh: "tanh", torch.relu: "relu", functional.silu: "silu"}


class _MLP(Protocol):
    sizes: tuple[int, ...]
    activation: Callable[[Tensor], Tensor]
    layer_norm: bool

    def layers(self, weights: Tensor) -> list[tuple[Tensor, Tensor]]: ...


def one_pass(
    gpu: Gpu, plain: Callable[..., Tensor], mlp: _MLP, weights: Tensor, x: Tensor
) -> Tensor:
    """x: [run, sample, input]"""
    if not (
        mlp.activation in _ACTIVATIONS
        and (mlp.sizes[0] <= MOST_INPUTS and max(mlp.sizes[1:]) <= WIDEST)
        and (x.ndim == 3 and len(x) == len(weights) and x.shape[2] == mlp.sizes[0])
        and (gpu.suits(weights, x) and weights.is_contiguous())
    ):
        return plain(mlp, weights, x)
    operation = Operation(
        partial(plain, mlp), partial(_forward, gpu, mlp), partial(_backward, gpu, mlp)
    )
    return operation(weights, x.contiguous())


def _forward(gpu: Gpu, mlp: _MLP, weights: Tensor, x: Tensor) -> list[Tensor]:
    """The output, then each hidden layer as it is before its norm and its activation."""
    n_runs, n_samples, _ = x.shape
    grid = (n_blocks(n_samples, _ROWS), n_runs)
    outputs = []
    for layer, (matrix, bias) in enumerate(mlp.layers(weights)):
        y = x.new_empty(n_runs, n_samples, mlp.sizes[layer + 1])
        args = (y, x, matrix, bias, n_samples, weights.shape[1])
        gpu.launch("mlp_kernels.forward", grid, *args, **_constants(mlp, layer))
        outputs.append(y)
        x = y
    return [outputs[-1], *outputs[:-1]]


def _backward(
    gpu: Gpu, mlp: _MLP, grad_y: Tensor, weights: Tensor, *layer_inputs: Tensor
) -> tuple[Tensor, Tensor | None]:
    """Each block of samples writes a gradient of its own, so that their sum has a fixed order."""
    n_runs, n_samples, _ = grad_y.shape
    blocks = n_blocks(n_samples, _ROWS)
    by_block = weights.new_zeros(n_runs * blocks, weights.shape[1])  # a row's padding stays 0
    layers = mlp.layers(weights)
    grad_layers = mlp.layers(by_block)
    grad_x = None
    for layer in reversed(range(len(layers))):
        x = layer_inputs[layer]
        matrix, _ = layers[layer]
        grad_x = torch.empty_like(x) if layer > 0 or x.requires_grad else None
        args = (grad_x, *grad_layers[layer], grad_y, x, matrix, n_samples, weights.shape[1])
        options = _constants(mlp, layer) | {"num_warps": 8}  # the usual 4 have too few registers
        gpu.launch("mlp_kernels.backward", (blocks, n_runs), *args, **options)
        if grad_x is not None:
            grad_y = grad_x
    return by_block.view(n_runs, blocks, -1).sum(1), grad_x


def _constants(mlp: _MLP, layer: int) -> dict[str, object]:
    n_in, n_out = mlp.sizes[layer : layer + 2]
    follows_hidden = layer > 0
    return {
        "N_IN": n_in,
        "N_OUT": n_out,
        "IN_TILE": tile(n_in, _LEAST_TILE),
        "OUT_TILE": tile(n_out, _LEAST_TILE),
        "ROWS": _ROWS,
        "IS_TRANSPOSED": layer == len(mlp.sizes) - 2,  # the output layer's matrix is [out, in]
        "ACTIVATION": _ACTIVATIONS[mlp.activation] if follows_hidden else "none",
        "LAYER_NORM": mlp.layer_norm and follows_hidden,
        "PRECISION": "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "ieee",
    }
