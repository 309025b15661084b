"""The logsumexp over InfoNCE's similarity matrix, and its gradient, in one pass over the matrix.

Plain torch makes some twenty passes. The matrix products before and after stay torch's.
"""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np
import torch
from numpy import float32, ndarray
from torch import Tensor

from seedbed.agents.accel.cpu.jit import FLOATS_2D, FLOATS_3D, kernel, takes
from seedbed.agents.accel.cpu.layers.layer import (
    needs_plain_backward,
    plain_backward,
    suit_a_kernel,
)
from seedbed.agents.accel.launching import launch

Plain = Callable[[Tensor, Tensor], Tensor]

# These two are as in the definition, agents/ops/info_nce.py.
_DISTANCE_EPS = 1e-6
_INVALID_DISTANCE = 1e9

_SERIES = tuple(float32(1 / factorial) for factorial in (1, 2, 6, 24, 120, 720))
_N_SQUARINGS = 5
_SHRINK = 1 / 2**_N_SQUARINGS
_LEAST_EXPONENT = -20  # below it, a term vanishes beside the row's largest, which is 1
_MAX_INT32 = 2**31 - 1


@kernel()
def _exp(x: float32) -> float32:
    """For x <= 0: a series for exp(x / 32), squared five times. Unlike libm's, it vectorises."""
    t = x * float32(_SHRINK)
    s = _SERIES
    y = t * (s[0] + t * (s[1] + t * (s[2] + t * (s[3] + t * (s[4] + t * s[5])))))
    for _ in range(_N_SQUARINGS):
        y = y * (y + float32(2))  # y is the result less 1, which keeps its small digits
    return float32(0) if x < float32(_LEAST_EXPONENT) else y + float32(1)


@kernel(takes(FLOATS_3D, FLOATS_2D, FLOATS_2D, FLOATS_2D, "b1", FLOATS_2D, FLOATS_2D))
def _logsumexp(
    matrix: ndarray,
    row_norms: ndarray,
    column_norms: ndarray,
    valid: ndarray,
    squared: bool,
    out: ndarray,
    sums: ndarray,
) -> None:
    """out[i] = log of the sum over j of exp(-d[i, j]), with d the distance of phi[i] to psi[j].

    Args:
        matrix: [run, row, column], the dot products of phi and psi. It is overwritten for the
            backward pass, so that the gradient of out[i] with respect to phi[i] is the sum over j
            of matrix[i, j] / sums[i] * (psi[j] - phi[i]).
        row_norms: [run, row], the squared lengths of phi.
        column_norms: [run, column], those of psi.
        valid: [run, column], above 0 for the columns that count.
        squared: whether d is the squared distance.
        out, sums: [run, row], which are written.
    """
    n_columns = matrix.shape[2]
    for run in range(len(matrix)):
        norms = column_norms[run]
        is_valid = valid[run]
        for i in range(matrix.shape[1]):
            line = matrix[run, i]
            own_norm = row_norms[run, i]
            for j in range(n_columns):
                d = own_norm + norms[j] - float32(2) * line[j]
                d = float32(0) if d < 0 else d
                d = d if squared else np.sqrt(d + float32(_DISTANCE_EPS))
                line[j] = d if is_valid[j] > 0 else float32(_INVALID_DISTANCE)
            # Positive floats rank as their bits do, and only a minimum of integers vectorises.
            bits = line.view(np.int32)
            least = np.int32(_MAX_INT32)
            for j in range(n_columns):
                least = np.int32(min(least, bits[j]))
            nearest = np.int32(least).view(float32)
            total = float32(0)
            for j in range(n_columns):
                weight = _exp(nearest - line[j])
                total += weight
                line[j] = weight / (float32(0.5) if squared else line[j])
            out[run, i] = np.log(total) - nearest
            sums[run, i] = total


def _product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b for each run. It is written straight into its place, so a rerun need not copy it."""
    out = a.new_empty(*a.shape[:2], b.shape[2])
    launch(partial(torch.bmm, out=out.data), a.data, b.data)
    return out


class _Context(Protocol):
    """What autograd carries from the forward pass to the backward pass."""

    plain: Plain
    saved_tensors: tuple[Tensor, ...]

    def save_for_backward(self, *tensors: Tensor) -> None: ...


class _LogSumExp(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _Context, phi: Tensor, psi: Tensor, valid: Tensor, squared: bool, plain: Plain
    ) -> Tensor:
        matrix = _product(phi, psi.mT)
        row_norms = phi.square().sum(2)
        column_norms = psi.square().sum(2)
        out = torch.empty_like(row_norms)
        sums = torch.empty_like(row_norms)
        valid = valid.contiguous()
        launch(
            _logsumexp, matrix, row_norms, column_norms, valid, squared, out, sums, as_numpy=True
        )
        ctx.save_for_backward(phi, psi, matrix, sums)
        ctx.plain = plain
        return out

    @staticmethod
    def backward(ctx: _Context, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Row i pulls phi[i] and psi[j] together with the weight matrix[i, j] / sums[i]."""
        phi, psi, matrix, sums = ctx.saved_tensors
        if needs_plain_backward(grad):
            grad_phi, grad_psi = plain_backward(ctx.plain, (phi, psi), grad)
            return grad_phi, grad_psi, None, None, None
        scale = (grad / sums).unsqueeze(2)
        # A column of ones, so that the same products also give the weights' sums.
        ones = torch.ones_like(scale)
        by_row = _product(matrix, torch.cat([psi, ones], 2))
        by_column = _product(matrix.mT, torch.cat([scale * phi, scale], 2))
        grad_phi = scale * (by_row[..., :-1] - by_row[..., -1:] * phi)
        grad_psi = by_column[..., :-1] - by_column[..., -1:] * psi
        return grad_phi, grad_psi, None, None, None


def fused_logsumexp(phi: Tensor, psi: Tensor, valid: Tensor, squared: bool, plain: Plain) -> Tensor:
    """The logsumexp over the valid j of -distance(phi[i], psi[j]): [run, sample].

    Args:
        phi, psi: [run, sample, embedding].
        valid: [run, sample].
        squared: whether the distance is squared.
        plain: the same function of phi and psi in plain torch, for what the kernel cannot do.
    """
    if not suit_a_kernel(phi, psi, valid):
        return plain(phi, psi)
    return _LogSumExp.apply(phi, psi, valid, squared, plain)
