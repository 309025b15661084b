"""Tensors in nested tuples, lists, dicts and dataclasses."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar, cast

from torch import Tensor

Tree = TypeVar("Tree")


def map_tensors(function: Callable[..., object], tree: Tree, *others: object) -> Tree:
    """Apply `function` to the matching tensors of trees that have one structure."""
    node: object = tree
    if isinstance(node, Tensor):
        node = function(node, *others)
    elif isinstance(node, tuple | list):
        same = zip(node, *cast("tuple[list[object]]", others), strict=True)
        items = [map_tensors(function, *counterparts) for counterparts in same]
        node = items if isinstance(node, list) else tuple(items)
    elif isinstance(node, dict):
        dicts = (node, *cast("tuple[dict[object, object]]", others))
        node = {key: map_tensors(function, *(each[key] for each in dicts)) for key in node}
    elif dataclasses.is_dataclass(node) and not isinstance(node, type):
        records = (node, *others)
        changes = {
            field.name: map_tensors(function, *(getattr(each, field.name) for each in records))
            for field in dataclasses.fields(node)
        }
        node = dataclasses.replace(node, **changes)
    return cast("Tree", node)


def copy_tensors(target: Tree, source: Tree) -> None:
    """Overwrite each tensor with its counterpart. Both may be broadcast views of fewer numbers."""

    def copy(old: Tensor, new: Tensor) -> None:
        distinct = tuple(slice(None if stride else 1) for stride in old.stride())
        old[distinct].copy_(new[distinct])

    map_tensors(copy, target, source)
