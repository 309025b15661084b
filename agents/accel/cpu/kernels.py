"""The optimiser's step and the scan, each as a single pass over memory."""

import numpy as np
from numpy import float32, ndarray

from seedbed.agents.accel.cpu.jit import FLOATS_2D, kernel, takes


@kernel(takes(FLOATS_2D, FLOATS_2D))
def squared_norm(grad: ndarray, out: ndarray) -> None:
    """out [run, 1] = the sum of the squares of grad [run, weight]."""
    for run in range(len(grad)):
        total = float32(0)
        for i in range(grad.shape[1]):
            total += grad[run, i] * grad[run, i]
        out[run, 0] = total


@kernel(takes(*[FLOATS_2D] * 4, "b1[:, ::1]", "i8[:, ::1]", *[FLOATS_2D] * 3, "f8", "f8", "b1"))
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
    """One step of Adam, in place. With beta1 = 0 and no correction, it is RMSprop.

        g = scale * grad
        mean = beta1 * mean + (1 - beta1) * g
        square = beta2 * square + (1 - beta2) * g^2
        weights -= rate * (mean / c1) / (sqrt(square / c2) + eps)

    Args:
        weights, mean, square, grad: [run, weight].
        active: [run, 1]. The other runs keep their weights and moments.
        count: [run, 1], the number of steps, this one included.
        scale: [run, 1], the factor that clips the gradient.
        rate, eps: [run, 1].
        corrected: whether c1 = 1 - beta1^count and c2 = 1 - beta2^count. Otherwise both are 1.
    """
    keep1 = float32(beta1)
    take1 = float32(1 - beta1)
    keep2 = float32(beta2)
    take2 = float32(1 - beta2)
    for run in range(len(weights)):
        if not active[run, 0]:
            continue
        steps = count[run, 0]
        step_size = float32(rate[run, 0] / (1 - beta1**steps if corrected else 1))
        unbias = float32(1 / (1 - beta2**steps) if corrected else 1)
        clip_factor = scale[run, 0]
        epsilon = eps[run, 0]
        w = weights[run]
        m = mean[run]
        v = square[run]
        g = grad[run]
        for i in range(len(w)):
            clipped = g[i] * clip_factor
            new_mean = keep1 * m[i] + take1 * clipped
            new_square = keep2 * v[i] + take2 * clipped * clipped
            m[i] = new_mean
            v[i] = new_square
            w[i] -= step_size * new_mean / (np.sqrt(new_square * unbias) + epsilon)


@kernel([takes(*[f"{kind}[:, :, ::1]"] * 3, f"{kind}[:, ::1]", "b1") for kind in ("f4", "f8")])
def scan(y: ndarray, x: ndarray, factor: ndarray, start: ndarray, reverse: bool) -> None:
    """y[t] = x[t] + factor[t] * y[t - 1], or y[t + 1] in reverse.

    Args:
        y, x, factor: [run, time, width].
        start: [run, width], which stands for y before the first step.
    """
    n_runs, n_steps, width = x.shape
    for run in range(n_runs):
        for k in range(n_steps):
            t = n_steps - 1 - k if reverse else k
            before = t + 1 if reverse else t - 1
            for i in range(width):
                carry = y[run, before, i] if k else start[run, i]
                y[run, t, i] = x[run, t, i] + factor[run, t, i] * carry
