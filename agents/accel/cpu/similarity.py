"""The logsumexp over InfoNCE's similarity matrix, and its gradient, in one pass over the matrix.

Plain torch makes some twenty passes. The matrix products before and after stay torch's.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy import float32, ndarray
from torch import Tensor

from seedbed.agents.accel.cpu.jit import kernel
from seedbed.agents.accel.cpu.ops import needs_plain_backward, plain_backward, suit_a_kernel
from seedbed.agents.accel.recording import launch

_SERIES = tuple(float32(1 / factorial) for factorial in (1, 2, 6, 24, 120, 720))


@kernel()
def _exp(x: float32) -> float32:
    """For x <= 0: a series for exp(x / 32), squared five times. Unlike libm's, it vectorises."""
    t, s = x * float32(1 / 32), _SERIES
    y = t * (s[0] + t * (s[1] + t * (s[2] + t * (s[3] + t * (s[4] + t * s[5])))))
    for _ in range(5):
        y = y * (y + float32(2))  # y is the result less 1, which keeps its small digits
    return float32(0) if x < float32(-20) else y + float32(1)


@kernel("void(f4[:, :, ::1], f4[:, ::1], f4[:, ::1], f4[:, ::1], b1, f4[:, ::1], f4[:, ::1])")
def _logsumexp(
    matrix: ndarray,
    row_norms: ndarray,
    column_norms: ndarray,
    valid: ndarray,
    squared: bool,
    out: ndarray,
    sums: ndarray,
) -> None:
    """`matrix` comes with the dot products, and leaves with w / `sums` = softmax / distance."""
    size = matrix.shape[2]
    for run in range(len(matrix)):
        norms, counts = column_norms[run], valid[run]
        for i in range(matrix.shape[1]):
            line, own = matrix[run, i], row_norms[run, i]
            for j in range(size):
                d = own + norms[j] - float32(2) * line[j]
                d = float32(0) if d < 0 else d
                d = d if squared else np.sqrt(d + float32(1e-6))
                line[j] = d if counts[j] > 0 else float32(1e9)
            # Positive floats rank as their bits do, and only a minimum of integers vectorises.
            bits, least = line.view(np.int32), np.int32(2**31 - 1)
            for j in range(size):
                least = np.int32(min(least, bits[j]))
            nearest, total = np.int32(least).view(float32), float32(0)
            for j in range(size):
                weight = _exp(nearest - line[j])
                total += weight
                line[j] = weight / (float32(0.5) if squared else line[j])
            out[run, i], sums[run, i] = np.log(total) - nearest, total


def _product(a: Tensor, b: Tensor) -> Tensor:
    """Written in place, which spares a replay the copy."""
    out = a.new_empty(*a.shape[:2], b.shape[2])
    launch(partial(torch.bmm, out=out.data), a.data, b.data)
    return out


class _LogSumExp(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, phi: Tensor, psi: Tensor, valid: Tensor, squared: bool, plain: Any
    ) -> Tensor:
        matrix, norms = _product(phi, psi.mT), [x.square().sum(2) for x in (phi, psi)]
        out, sums = torch.empty_like(norms[0]), torch.empty_like(norms[0])
        launch(_logsumexp, matrix, *norms, valid.contiguous(), squared, out, sums, as_numpy=True)
        ctx.save_for_backward(phi, psi, matrix, sums)
        ctx.plain = plain
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Row i pulls phi[i] and psi[j] together by its softmax / distance."""
        phi, psi, matrix, sums = ctx.saved_tensors
        if needs_plain_backward(grad):
            return *plain_backward(lambda: ctx.plain(phi, psi), (phi, psi), grad), None, None, None
        scale = (grad / sums).unsqueeze(2)
        # A column of ones, so that the same products also give the weights' sums.
        ones = torch.ones_like(scale)
        by_row = _product(matrix, torch.cat([psi, ones], 2))
        by_column = _product(matrix.mT, torch.cat([scale * phi, scale], 2))
        grad_phi = scale * (by_row[..., :-1] - by_row[..., -1:] * phi)
        return grad_phi, by_column[..., :-1] - by_column[..., -1:] * psi, None, None, None


def fused_logsumexp(
    phi: Tensor,
    psi: Tensor,
    valid: Tensor,
    squared: bool,
    plain: Callable[[Tensor, Tensor], Tensor],
) -> Tensor:
    if not suit_a_kernel(phi, psi, valid):
        return plain(phi, psi)
    return _LogSumExp.apply(phi, psi, valid, squared, plain)
