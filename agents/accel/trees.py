"""Tensors in nested containers."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor

Tree = TypeVar("Tree")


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


def copy_tensors(target: Tree, source: Tree) -> None:
    """Overwrite each tensor with its counterpart. Both may be broadcast views of fewer numbers."""

    def copy(old: Tensor, new: Tensor) -> None:
        distinct = tuple(slice(None if stride else 1) for stride in old.stride())
        old[distinct].copy_(new[distinct])

    map_tensors(copy, target, source)
