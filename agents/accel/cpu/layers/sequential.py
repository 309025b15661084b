"""A user's `nn.Sequential` that is an MLP runs on the kernels of seedbed's own.

Those read a run's parameters as one row, so each pass first copies them into that layout. The
steps of a rollout share one copy.
"""

import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial

import numpy as np
import torch
from numpy import float32, ndarray
from torch import Tensor, nn

from seedbed.agents.accel import torch_internals
from seedbed.agents.accel.cpu.intrinsics import pointer
from seedbed.agents.accel.cpu.jit import FLOATS_2D, INTEGERS, kernel, takes
from seedbed.agents.accel.cpu.layers.layer import run_layer, suit_a_kernel
from seedbed.agents.accel.cpu.layers.mlp import FusedMLP
from seedbed.agents.accel.cpu.matrices import Rows, transpose
from seedbed.agents.accel.held_weights import derived_from
from seedbed.agents.accel.launching import launch, unrecorded

_ACTIVATIONS: dict[type, str] = {nn.Tanh: "tanh", nn.ReLU: "relu", nn.SiLU: "silu"}
_FLOAT_BYTES = 4
_INTO_ROWS, _OUT_OF_ROWS = True, False  # the direction of a copy


def fused_sequential(
    plain: Callable[..., Tensor], module: nn.Module, state: Mapping[str, Tensor], x: Tensor
) -> Tensor:
    """`plain(state, x)`, by the MLP's kernels if the module is an MLP.

    Args:
        state: The module's tensors by name, each with a run axis.
        x: [run, sample, input]
    """
    activation = _activation_of_mlp(module, list(state))
    parameters = list(state.values())
    if activation is None or not suit_a_kernel(x, *parameters):
        return plain(state, x)
    sizes = (x.shape[-1], *(bias.shape[-1] for bias in parameters[1::2]))
    shapes = [((len(x), n_out, n_in), (len(x), n_out)) for n_in, n_out in itertools.pairwise(sizes)]
    if [parameter.shape for parameter in parameters] != list(itertools.chain(*shapes)):
        return plain(state, x)

    def definition(*inputs: Tensor) -> Tensor:
        return plain(dict(zip(state, inputs[:-1], strict=True)), inputs[-1])

    layer = _sequential(sizes, activation, threading.get_ident())
    return run_layer(layer, definition, *(tensor.contiguous() for tensor in (*parameters, x)))


def _activation_of_mlp(module: nn.Module, tensor_names: list[str]) -> str | None:
    """None unless the module is `Linear` layers with one kind of activation between them.

    A subclass, a hook or a `forward` of its own could compute anything, so none is taken.
    """
    if type(module) is not nn.Sequential or len(module) < 3:
        return None
    activation = type(module[1])
    kinds = [nn.Linear, activation] * (len(module) // 2) + [nn.Linear]
    if [type(layer) for layer in module] != kinds:
        return None
    if any(torch_internals.has_any_hooks(x) or "forward" in vars(x) for x in module.modules()):
        return None
    # Without a bias, or with tied weights, some of these names are missing.
    names = {layer: name for name, layer in module.named_children()}
    linears = list(module)[::2]
    expected = [f"{names[linear]}.{part}" for linear in linears for part in ("weight", "bias")]
    return _ACTIVATIONS.get(activation) if tensor_names == expected else None


@lru_cache(maxsize=16)
def _sequential(sizes: tuple[int, ...], activation: str, thread: int) -> "_Sequential":
    """The calls in one thread share its scratch space."""
    return _Sequential(FusedMLP(sizes, activation, layer_norm=False))


class _Sequential:
    """Its inputs are each `Linear`'s weight [run, out, in] and bias [run, out], and then x."""

    def __init__(self, mlp: FusedMLP) -> None:
        self.mlp = mlp

    def forward(self, inputs: Sequence[Tensor], has_backward: bool) -> Sequence[Tensor]:
        *parameters, x = inputs
        lay_out = partial(self._as_rows, parameters)
        weights = lay_out() if has_backward else derived_from(parameters, lay_out)
        return *self.mlp.forward((weights, x), has_backward), weights

    def backward(
        self,
        inputs: Sequence[Tensor],
        saved: Sequence[Tensor],
        grad: Tensor,
        wanted: Sequence[bool],
    ) -> Sequence[Tensor | None]:
        *parameters, x = inputs
        hidden, weights = saved
        grad_weights, grad_x = self.mlp.backward((weights, x), [hidden], grad, (True, wanted[-1]))
        assert grad_weights is not None
        grads = [torch.empty_like(parameter) for parameter in parameters]
        _launch_copy(grads, self.mlp.sizes, grad_weights, _OUT_OF_ROWS)
        return *grads, grad_x

    def _as_rows(self, parameters: Sequence[Tensor]) -> Tensor:
        """[run, weight]"""
        weights = parameters[0].new_empty(len(parameters[0]), self.mlp.n_weights)
        _launch_copy(parameters, self.mlp.sizes, weights, _INTO_ROWS)
        return weights


def _launch_copy(
    parameters: Sequence[Tensor], sizes: ndarray, weights: Tensor, into_rows: bool
) -> None:
    """A kernel's arguments are fixed in number, so it gets the parameters' addresses."""

    def step(_kept_alive: Sequence[ndarray], rows: ndarray) -> None:
        _copy_all(addresses, sizes, rows, into_rows)

    with unrecorded():
        addresses = np.array([parameter.data_ptr() for parameter in parameters])
    launch(step, list(parameters), weights, as_numpy=True)


@kernel()
def _copy(addresses: ndarray, sizes: ndarray, run: int, row: ndarray, into_row: bool) -> None:
    """Between a run's parameters and its row, in which a hidden layer's matrix is [in, out]."""
    start = 0
    for number in range(len(addresses)):
        layer, is_bias = divmod(number, 2)
        n_in = 1 if is_bias else sizes[layer]
        n_out = sizes[layer + 1]
        count = n_in * n_out
        own = pointer(addresses[number] + run * count * _FLOAT_BYTES, float32(0))
        in_row = row[start:]
        start += count
        is_transposed = not is_bias and layer < len(sizes) - 2
        if is_transposed and into_row:
            transpose(Rows(in_row, n_out), Rows(own, n_in), n_out, n_in)
        elif is_transposed:
            transpose(Rows(own, n_in), Rows(in_row, n_out), n_in, n_out)
        elif into_row:
            for i in range(count):
                in_row[i] = own[i]
        else:
            for i in range(count):
                own[i] = in_row[i]


@kernel(takes(INTEGERS, INTEGERS, FLOATS_2D, "b1"))
def _copy_all(addresses: ndarray, sizes: ndarray, weights: ndarray, into_rows: bool) -> None:
    for run in range(len(weights)):
        _copy(addresses, sizes, run, weights[run], into_rows)
