"""How a shard computes on its device: with the GPU's kernels or without, and in TF32 or not."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import torch

from seedbed.agents.accel.gpu.launching import Gpu
from seedbed.agents.accel.gpu.tf32 import has_tf32, using_tf32
from seedbed.agents.accel.kernels import using_gpu_kernels
from seedbed.agents.ops import ranks
from seedbed.agents.self_check import gpu_fallback_warning
from seedbed.agents.settings.core import Settings


@contextmanager
def arithmetic(settings: Settings, device: str) -> Iterator[list[str]]:
    """The block computes as `fused` and `precision` ask. It yields a note on each that cannot."""
    notes = []
    gpu = None
    if settings.fused and device != "cpu":
        gpu = Gpu(torch.empty(0, device=device).device)  # which has the index that "cuda" lacks
        if obstacle := _obstacle_to_kernels(gpu, settings):
            notes.append(obstacle)
            gpu = None
    wants_tf32 = settings.precision == "tf32"
    if wants_tf32 and not has_tf32(device):
        notes.append(
            f"The precision tf32 has no effect on the device {device}, which computes in float32. "
            "It needs an NVIDIA GPU of the Ampere generation or later."
        )
    with using_gpu_kernels(gpu), using_tf32(wants_tf32 and has_tf32(device)):
        yield notes


def _obstacle_to_kernels(gpu: Gpu, settings: Settings) -> str | None:
    if ranks.size > 1:
        return "The GPU's kernels cannot sum over several processes, so plain torch is used."
    if find_spec("triton") is None:
        return (
            "Triton is not installed, so the GPU runs plain torch, which launches more kernels. "
            "On Linux it comes with the CUDA builds of torch."
        )
    return gpu_fallback_warning(gpu, settings.activation, settings.layer_norm)
