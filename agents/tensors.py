"""Small tools for tensors with a leading run axis."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

Tree = TypeVar("Tree")


def align(per_run: Tensor, like: Tensor) -> Tensor:
    """Shape [run] or [run, 1] to broadcast along the first axis of `like`, never the last."""
    return per_run.view(-1, *[1] * (like.ndim - 1))


def weighted_mean(x: Tensor, weights: Tensor) -> Tensor:
    """[run, sample] to [run, 1], for weights of 0 or 1. The mean of nothing is 0."""
    return (x * weights).sum(1, keepdim=True) / weights.sum(1, keepdim=True).clamp(min=1)


def weighted_variance(x: Tensor, weights: Tensor) -> Tensor:
    return weighted_mean((x - weighted_mean(x, weights)).square(), weights)


def standardize(x: Tensor, weights: Tensor) -> Tensor:
    """To mean 0 and sample std 1 within each run. Fewer than two samples stay as they are."""
    count = weights.sum(1, keepdim=True)
    centred = (x - (x * weights).sum(1, keepdim=True) / count.clamp(min=1)) * weights
    std = (centred.square().sum(1, keepdim=True) / (count - 1).clamp(min=1)).sqrt()
    return torch.where(count > 1, centred / (std + 1e-8), x)


def map_tensors(function: Callable[..., Any], tree: Tree, *others: Any) -> Tree:
    """Apply `function` to the matching tensors in nested containers of one structure."""
    node: Any = tree
    if isinstance(node, Tensor):
        return function(node, *others)
    if isinstance(node, tuple | list):
        items = [map_tensors(function, *same) for same in zip(node, *others, strict=True)]
        node = items if isinstance(node, list) else tuple(items)
    elif isinstance(node, dict):
        node = {k: map_tensors(function, v, *(o[k] for o in others)) for k, v in node.items()}
    elif dataclasses.is_dataclass(tree):
        changes = {
            f.name: map_tensors(function, *(getattr(item, f.name) for item in (node, *others)))
            for f in dataclasses.fields(node)
        }
        node = dataclasses.replace(node, **changes)
    return node
