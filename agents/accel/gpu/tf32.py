"""TF32: a GPU multiplies float32 numbers faster if it may round them to 10 bits of mantissa."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol, cast

import torch
from torch.backends import cuda, cudnn, mkldnn

_FIRST_WITH_TF32 = (8, 0)  # the compute capability of NVIDIA's Ampere


class _Switch(Protocol):
    fp32_precision: str


@contextmanager
def using_tf32(is_on: bool) -> Iterator[None]:
    """In matmuls and in cuDNN alike. Left alone, torch has it off for one and on for the other."""
    owners = [cuda.matmul, mkldnn.matmul, cudnn.conv, cudnn.rnn]  # type: ignore[attr-defined]
    switches = cast("list[_Switch]", owners)
    before = [switch.fp32_precision for switch in switches]
    on_gpu = "tf32" if is_on else "ieee"
    _set(switches, [on_gpu, "ieee", on_gpu, on_gpu])
    try:
        yield
    finally:
        _set(switches, before)


def _set(switches: Sequence[_Switch], precisions: Sequence[str]) -> None:
    """torch has older switches too, and refuses to read one that disagrees with the newer ones."""
    of_gpu, of_cpu, of_convolutions, _ = precisions
    matmuls = "high" if of_gpu == "tf32" else "highest"
    torch.set_float32_matmul_precision("medium" if of_cpu == "bf16" else matmuls)
    cudnn.allow_tf32 = of_convolutions == "tf32"
    for switch, precision in zip(switches, precisions, strict=True):
        switch.fp32_precision = precision


def has_tf32(device: str) -> bool:
    return device != "cpu" and torch.cuda.get_device_capability(device) >= _FIRST_WITH_TF32
