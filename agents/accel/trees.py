"""Tensors in nested tuples, lists, dicts and dataclasses."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar, cast

from torch import Tensor

Tree = TypeVar("Tree")


def map_tensors(function: Callable[..., object], tree: Tree, *others: object) -> Tree:
    """Apply `function` to the matching tensors of trees that have one structure."""
    return cast(Tree, _mapped(function, tree, *others))


def _mapped(function: Callable[..., object], node: object, *others: object) -> object:
    if isinstance(node, Tensor):
        return function(node, *others)
    if isinstance(node, tuple | list):
        sequences = cast(tuple[list[object], ...], others)
        items = [_mapped(function, *same) for same in zip(node, *sequences, strict=True)]
        return items if isinstance(node, list) else tuple(items)
    if isinstance(node, dict):
        dicts = cast(tuple[dict[object, object], ...], others)
        return {key: _mapped(function, *(each[key] for each in (node, *dicts))) for key in node}
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        changes = {
            field.name: _mapped(function, *(getattr(each, field.name) for each in (node, *others)))
            for field in dataclasses.fields(node)
        }
        return dataclasses.replace(node, **changes)
    return node


def copy_tensors(target: Tree, source: Tree) -> None:
    """Overwrite each tensor with its counterpart. Both may be broadcast views of fewer numbers."""

    def copy(old: Tensor, new: Tensor) -> None:
        distinct = tuple(slice(None if stride else 1) for stride in old.stride())
        old[distinct].copy_(new[distinct])

    map_tensors(copy, target, source)
