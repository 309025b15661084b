"""Random numbers keyed by seed and purpose.

Number k of a stream is a hash of (seed, purpose, k). A seed therefore draws the same numbers
alone, in a batch, on another worker or on another device, and a stream's state is one integer.
"""

import hashlib
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

# SplitMix64 (Steele, Lea and Flood, 2014), with its constants as signed integers.
_STRIDE = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))


def stream_key(seed: int, purpose: str) -> int:
    digest = hashlib.blake2b(f"{seed}/{purpose}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def _top_bits(x: Tensor, count: int) -> Tensor:
    return (x >> (64 - count)) & (2**count - 1)  # the mask undoes the sign extension


class Stream(nn.Module):
    """One stream per run. Every draw has the shape [run, *shape]."""

    position: Tensor

    def __init__(self, seeds: Sequence[int], purpose: str) -> None:
        super().__init__()
        self.register_buffer("position", torch.tensor([[stream_key(s, purpose)] for s in seeds]))

    def integers(self, *shape: int) -> Tensor:
        """Uniform over all of int64."""
        offsets = torch.arange(1, math.prod(shape) + 1, device=self.position.device) * _STRIDE
        x = self.position + offsets
        self.position.copy_(x[:, -1:])
        for shift, factor in _ROUNDS:
            x = (x ^ _top_bits(x, 64 - shift)) * factor
        return (x ^ _top_bits(x, 33)).view(-1, *shape)

    def uniform(self, *shape: int) -> Tensor:
        """Uniform in the open interval (0, 1), so that its logarithm is finite."""
        return (_top_bits(self.integers(*shape), 23).float() + 0.5) * 2.0**-23

    def normal(self, *shape: int) -> Tensor:
        return math.sqrt(2) * torch.erfinv(2 * self.uniform(*shape) - 1)
