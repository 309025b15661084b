"""The MLP's kernels with the parts of a lone run's samples spread over numba's threads."""

from numba import prange
from numpy import ndarray

from seedbed.agents.accel.cpu import mlp_kernels
from seedbed.agents.accel.cpu.jit import kernel


@kernel(mlp_kernels.FORWARD, parallel=True)
def forward(
    sizes: ndarray, style: ndarray, weights: ndarray, x: ndarray, hidden: ndarray, y: ndarray
) -> None:
    for k in prange(len(x)):
        mlp_kernels.forward(sizes, style, weights, x[k : k + 1], hidden[k : k + 1], y[k : k + 1])


@kernel(mlp_kernels.BACKWARD, parallel=True)
def backward(
    sizes: ndarray,
    style: ndarray,
    starts: ndarray,
    weights: ndarray,
    x: ndarray,
    hidden: ndarray,
    grad_y: ndarray,
    scratch: ndarray,
    grads: ndarray,
) -> None:
    for k in prange(len(x)):
        own, room = slice(k, k + 1), scratch[3 * k : 3 * k + 3]
        mlp_kernels.backward(
            sizes, style, starts, weights, x[own], hidden[own], grad_y[own], room, grads[own]
        )
