"""The InfoNCE loss on distances between embeddings. Negatives are the run's own other samples."""

import torch
from torch import Tensor


def energy(squared_distance: Tensor, kind: str) -> Tensor:
    return -squared_distance if kind == "squared" else -(squared_distance + 1e-6).sqrt()


def paired_energy(phi: Tensor, psi: Tensor, kind: str) -> Tensor:
    return energy((phi - psi).square().sum(-1), kind)


def all_energies(phi: Tensor, psi: Tensor, valid: Tensor, kind: str) -> Tensor:
    """[run, row, column], for embeddings [run, sample, size]. Invalid columns never count."""
    norms = phi.square().sum(2).unsqueeze(2) + psi.square().sum(2).unsqueeze(1)
    squared = torch.baddbmm(norms, phi, psi.mT, alpha=-2).clamp(min=0)
    return torch.where(valid.unsqueeze(1) > 0, energy(squared, kind), -1e9)


def info_nce(
    phi: Tensor, psi: Tensor, valid: Tensor, logsumexp_coef: Tensor, kind: str, fused: bool
) -> Tensor:
    """L[i] - F[i, i] + c * L[i]^2, with L[i] = logsumexp over j of F[i, j]: [run, sample].

    F[i, j] is the energy of sample i's state and action with sample j's goal.
    """

    def logsumexp(phi: Tensor, psi: Tensor) -> Tensor:
        return all_energies(phi, psi, valid, kind).logsumexp(2)

    if fused and phi.is_cpu:
        from seedbed.agents.accel.cpu.similarity import fused_logsumexp

        total = fused_logsumexp(phi, psi, valid, kind == "squared", logsumexp)
    else:
        total = logsumexp(phi, psi)
    return total - paired_energy(phi, psi, kind) + logsumexp_coef * total.square()
