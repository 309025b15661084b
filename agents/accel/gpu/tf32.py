"""TF32: a GPU multiplies float32 numbers faster if it may round them to 10 bits of mantissa."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol, cast

import torch
from torch.backends import cuda, cudnn

_FIRST_WITH_TF32 = (8, 0)  # the compute capability of NVIDIA's Ampere


class _Switch(Protocol):
    fp32_precision: str


@contextmanager
def using_tf32(is_on: bool) -> Iterator[None]:
    """In matmuls and in cuDNN alike. Left alone, torch has it off for one and on for the other."""
    switches = cast("list[_Switch]", [cuda.matmul, cudnn.conv, cudnn.rnn])  # type: ignore[attr-defined]
    before = [switch.fp32_precision for switch in switches]
    # cuDNN has an older switch too, and torch refuses to read that while the two disagree.
    cudnn.allow_tf32 = is_on
    for switch in switches:
        switch.fp32_precision = "tf32" if is_on else "ieee"
    try:
        yield
    finally:
        cudnn.allow_tf32 = before[1] == "tf32"
        for switch, precision in zip(switches, before, strict=True):
            switch.fp32_precision = precision


def has_tf32(device: str) -> bool:
    return device != "cpu" and torch.cuda.get_device_capability(device) >= _FIRST_WITH_TF32
