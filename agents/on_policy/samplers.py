"""Samplers choose each epoch's minibatches.

Runs may keep different numbers of samples, but shapes are fixed. So each run's kept samples
come first, the rest have weight 0, and a run sits out any minibatch that is empty for it.
That equals deleting the samples: minibatches stay full and there are fewer of them.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from seedbed.agents.accel.recording import launch
from seedbed.agents.on_policy.batch import Batch
from seedbed.agents.on_policy.terms import Setup
from seedbed.agents.ops.scalars import Scalars
from seedbed.agents.ops.tensors import standardize
from seedbed.envs.streams import Stream

_LONG = 2**16


class Sampler(nn.Module):
    """Every valid sample once per epoch, in an order of the run's own.

    For a policy with memory, chunks of successive steps stay together.
    """

    kept: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        settings, seeds, n_samples = setup.settings, setup.seeds, setup.n_samples
        self.size = min(settings.minibatch_size or n_samples, n_samples)
        self.stream = Stream(seeds, "shuffle")
        self.length, self.n_steps = settings.steps_per_chunk, settings.n_steps
        kept = torch.ones(len(seeds), n_samples, dtype=torch.bool)
        self.register_buffer("kept", kept, persistent=False)

    def forward(
        self, batch: Batch, first_epoch: bool, ratio: Callable[[], Tensor], scalars: Scalars
    ) -> tuple[Tensor, Tensor]:
        """Indices and weights, both [minibatch, run, size].

        `ratio()` runs the current policy over the batch, for samplers that need it.
        """
        if first_epoch:
            self.kept.copy_(batch.valid > 0)
        if self.length > 1:
            return self._in_chunks()
        n_runs, n_samples = self.kept.shape
        positions = torch.arange(n_samples + -n_samples % self.size, device=self.kept.device)
        indices = _random_order(self.kept, self.stream)
        if len(positions) > n_samples:
            indices = torch.cat([indices, indices[:, : len(positions) - n_samples]], dim=1)
        weights = (positions < self.kept.sum(1, keepdim=True)).to(batch.valid.dtype)
        shape = (n_runs, -1, self.size)
        return indices.view(shape).transpose(0, 1), weights.view(shape).transpose(0, 1)

    def _in_chunks(self) -> tuple[Tensor, Tensor]:
        (n_runs, n_samples), device = self.kept.shape, self.kept.device
        # Each env's steps are cut up on their own. A short last chunk repeats its last step.
        times = torch.arange(self.n_steps + -self.n_steps % self.length, device=device)
        n_sequences = n_samples // self.n_steps
        firsts = torch.arange(n_sequences, device=device).unsqueeze(1)
        chunks = firsts + times.clamp(max=self.n_steps - 1) * n_sequences
        counts = (self.kept[:, chunks] & (times < self.n_steps)).view(n_runs, -1, self.length)
        order = _random_order(counts.any(2), self.stream).unsqueeze(2).expand_as(counts)
        indices = chunks.view(1, -1, self.length).expand_as(counts).gather(1, order)

        size = -(-self.size // self.length) * self.length
        if self.size == n_samples:
            size = chunks.numel()

        def deal(x: Tensor) -> Tensor:
            padded = functional.pad(x.flatten(1), (0, -chunks.numel() % size))
            return padded.view(n_runs, -1, size).transpose(0, 1)

        return deal(indices), deal(counts.gather(1, order).float())


def _random_order(first: Tensor, stream: Stream) -> Tensor:
    """A permutation per run that starts with the samples where `first` [run, sample] is true."""
    keys = stream.integers(first.shape[1]) & (2**62 - 1)  # integers, since floats would tie
    keys |= (~first).long() * 2**62
    if not keys.is_cpu or keys.shape[1] <= _LONG:
        return keys.argsort(dim=1)
    # Sorting values is ten times as fast as ranking them, so each key carries its own index.
    low = 2 ** (keys.shape[1] - 1).bit_length() - 1
    keys &= ~low
    keys |= torch.arange(keys.shape[1])
    launch(np.ndarray.sort, keys, as_numpy=True)
    return keys.bitwise_and_(low)


class Dropout(Sampler):
    """D-PPO (Xie, Yu and Qiao, 2023): after each epoch, drop samples that loosen a variance bound.

    This is a reconstruction. It has been checked against neither the paper's method section
    nor its authors' code; docs/algorithms.md lists the choices made.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.rule = setup.settings.drop_rule
        self.drop_stream = Stream(setup.seeds, "drop")

    def forward(
        self, batch: Batch, first_epoch: bool, ratio: Callable[[], Tensor], scalars: Scalars
    ) -> tuple[Tensor, Tensor]:
        if not first_epoch:
            advantage = batch.estimate.advantage
            if self.rule == "standardized":
                advantage = standardize(advantage, batch.valid)
            survivors = survivors_of(ratio() * advantage, self.kept, scalars.drop_ratio)
            count = survivors.sum(1, keepdim=True)
            if self.rule == "random":
                survivors = _random_order(self.kept, self.drop_stream).argsort(dim=1) < count
            drops = (scalars.drop_ratio > 0) & (count >= self.size)
            self.kept.copy_(torch.where(drops, survivors, self.kept))
        return super().forward(batch, first_epoch, ratio, scalars)


def cross_terms(surrogate: Tensor, kept: Tensor) -> Tensor:
    """phi[i] = O[i] * (sum of the other O), so that Var(O) <= mean(O^2) - sum(phi) / n^2."""
    surrogate = torch.where(kept, surrogate, 0.0)
    return surrogate * (surrogate.sum(1, keepdim=True) - surrogate)


def survivors_of(surrogate: Tensor, kept: Tensor, drop_ratio: Tensor) -> Tensor:
    """Among negative phi and among the rest, keep what is above the group's quantile."""
    phi = cross_terms(surrogate, kept)
    negative = kept & (phi < 0)
    n_negative = negative.sum(1, keepdim=True)
    n_other = kept.sum(1, keepdim=True) - n_negative
    ordered = torch.where(kept, phi, torch.inf).sort(dim=1).values

    def threshold(first: Tensor, count: Tensor) -> Tensor:
        # No sample lies between an interpolated quantile and the sample below it, so that
        # sample will do. The factor keeps a whole-numbered rank from rounding down.
        rank = (drop_ratio.double() * (1 + 1e-7) * (count - 1).clamp(min=0)).long()
        return ordered.gather(1, (first + rank).clamp(max=phi.shape[1] - 1))

    lowest = threshold(torch.zeros_like(n_negative), n_negative)
    return kept & (phi > torch.where(negative, lowest, threshold(n_negative, n_other)))
