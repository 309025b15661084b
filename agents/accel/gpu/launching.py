"""Which tensors a Triton kernel may be given, and how it is launched."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

import torch
from torch import Tensor

from seedbed.agents.accel import torch_internals

MOST_RUNS = 65_535  # CUDA's limit on a grid's second axis

Grid = tuple[int, int]  # the blocks of each run, and the runs


def launch_with_triton(name: str, grid: Grid, /, *args: object, **constants: object) -> None:
    """`name` is a kernel's file and function, as in "mlp_kernels.forward"."""
    module, function = name.split(".")
    kernel = getattr(import_module(f"seedbed.agents.accel.gpu.{module}"), function)
    kernel[grid](*args, **constants)


@dataclass(frozen=True)
class Gpu:
    """Where kernels run. To count launches without a GPU, give it another device and `launch`."""

    device: torch.device  # as a tensor names it, so a GPU has its index
    launch: Callable[..., None] = launch_with_triton

    def suits(self, *tensors: Tensor, dtype: torch.dtype | None = torch.float32) -> bool:
        """They are ordinary tensors [run, ...] on this device, and of `dtype` unless it is None."""
        if torch_internals.is_transforming() or torch.is_autocast_enabled("cuda"):
            return False
        return all(
            type(x) in (Tensor, torch.nn.Parameter)
            and (x.device, x.layout) == (self.device, torch.strided)
            and dtype in (None, x.dtype)
            and not x.is_complex()
            and x.ndim > 0
            and x.numel() > 0
            and len(x) <= MOST_RUNS
            for x in tensors
        )


def n_blocks(count: int, block: int) -> int:
    return -(-count // block)


def tile(count: int, least: int = 1) -> int:
    """The power of two that holds `count` numbers. Triton's tensors have no other sizes."""
    return max(least, 1 << (count - 1).bit_length())
