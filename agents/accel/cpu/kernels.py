"""The optimiser's step and the scan, each as a single pass over memory."""

import numpy as np
from numpy import float32, ndarray

from seedbed.agents.accel.cpu.jit import kernel

_ROWS = "f4[:, ::1]"


@kernel(f"void({_ROWS}, {_ROWS})")
def squared_norm(grad: ndarray, out: ndarray) -> None:
    for run in range(len(grad)):
        total = float32(0)
        for i in range(grad.shape[1]):
            total += grad[run, i] * grad[run, i]
        out[run, 0] = total


@kernel(f"void({f'{_ROWS}, ' * 4} b1[:, ::1], i8[:, ::1], {f'{_ROWS}, ' * 3} f8, f8, b1)")
def apply(
    weights: ndarray,
    mean: ndarray,
    square: ndarray,
    grad: ndarray,
    active: ndarray,
    count: ndarray,
    scale: ndarray,
    rate: ndarray,
    eps: ndarray,
    beta1: float,
    beta2: float,
    corrected: bool,
) -> None:
    keep1, take1 = float32(beta1), float32(1 - beta1)
    keep2, take2 = float32(beta2), float32(1 - beta2)
    for run in range(len(weights)):
        if not active[run, 0]:
            continue
        steps = count[run, 0]
        size = float32(rate[run, 0] / (1 - beta1**steps if corrected else 1))
        unbias = float32(1 / (1 - beta2**steps) if corrected else 1)
        shrink, epsilon = scale[run, 0], eps[run, 0]
        w, m, v, g = weights[run], mean[run], square[run], grad[run]
        for i in range(len(w)):
            clipped = g[i] * shrink
            new_mean = keep1 * m[i] + take1 * clipped
            new_square = keep2 * v[i] + take2 * clipped * clipped
            m[i], v[i] = new_mean, new_square
            w[i] -= size * new_mean / (np.sqrt(new_square * unbias) + epsilon)


@kernel([f"void({f'{kind}[:, :, ::1], ' * 3} {kind}[:, ::1], b1)" for kind in ("f4", "f8")])
def scan(y: ndarray, x: ndarray, factor: ndarray, start: ndarray, reverse: bool) -> None:
    n_runs, n_steps, width = x.shape
    for run in range(n_runs):
        for k in range(n_steps):
            t = n_steps - 1 - k if reverse else k
            before = t + 1 if reverse else t - 1
            for i in range(width):
                carry = y[run, before, i] if k else start[run, i]
                y[run, t, i] = x[run, t, i] + factor[run, t, i] * carry
