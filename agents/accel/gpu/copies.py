"""Copies of many tensors in one launch: a step into its rollout, and samples into a minibatch.

The "foreach" copy of torch launches once per tensor, unless all are dense and of one type.
"""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from seedbed.agents.accel.gpu.gradients import needs_gradient
from seedbed.agents.accel.gpu.launching import Gpu, n_blocks
from seedbed.agents.accel.trees import map_tensors

Tree = TypeVar("Tree")

_BLOCK = 256  # numbers of each tensor in a program


def write_step(gpu: Gpu, plain: Callable[..., None], columns: Tree, values: Tree, t: int) -> None:
    pairs = [(column, x) for column, x in _matching(columns, values) if x.numel()]
    if not pairs:
        return
    n_runs, n_steps = pairs[0][0].shape[:2]
    if not all(
        gpu.suits(column, x, dtype=x.dtype)
        and (len(x) == n_runs and column.shape == (n_runs, n_steps, *x.shape[1:]))
        and (column.is_contiguous() and 0 <= t < n_steps)
        and not needs_gradient(column, x)
        for column, x in pairs
    ):
        plain(columns, values, t)
        return
    targets = tuple(column for column, _ in pairs)
    sources = tuple(x.reshape(n_runs, -1, x.shape[-1] if x.ndim > 1 else 1) for _, x in pairs)
    n_rows = tuple(x.shape[1] for x in sources)
    grid = (n_blocks(max(x[0].numel() for x in sources), _BLOCK), n_runs)
    args = (targets, sources, *_layouts(sources), n_rows, t, n_steps)
    gpu.launch("copy_kernels.write_step", grid, *args, BLOCK=_BLOCK)


def select(gpu: Gpu, plain: Callable[..., Tree], samples: Tree, indices: Tensor) -> Tree:
    tensors = [x for (x,) in _matching(samples) if x.numel()]
    if not (
        (gpu.suits(indices, dtype=torch.int64) and indices.ndim == 2)
        and gpu.suits(*tensors, dtype=None)
        and all(x.shape[:2] == (len(indices), tensors[0].shape[1]) for x in tensors)
        and not needs_gradient(*tensors)
    ):
        return plain(samples, indices)
    n_runs, size = indices.shape
    n_samples = tensors[0].shape[1]
    selected = map_tensors(lambda x: x.new_empty(n_runs, size, *x.shape[2:]), samples)
    targets = tuple(x for (x,) in _matching(selected) if x.numel())
    sources = tuple(x.reshape(n_runs, n_samples, -1) for x in tensors)
    grid = (n_blocks(max(x[0].numel() for x in targets), _BLOCK), n_runs)
    args = (targets, sources, *_layouts(sources), indices.contiguous(), size, n_samples)
    gpu.launch("copy_kernels.select", grid, *args, BLOCK=_BLOCK)
    return selected


def _matching(*trees: object) -> list[tuple[Tensor, ...]]:
    """Each tensor of the first tree, with its counterparts in the others."""
    found: list[tuple[Tensor, ...]] = []
    map_tensors(lambda *tensors: found.append(tensors), *trees)
    return found


def _layouts(sources: tuple[Tensor, ...]) -> list[tuple[int, ...]]:
    """Of tensors [run, row, width]: all their widths, then their strides along each axis."""
    return list(zip(*((x.shape[2], *x.stride()) for x in sources), strict=True))
