"""Every value that an object holds, however deep. VMAS lets a scenario keep its state anywhere."""

from collections import deque
from collections.abc import Collection
from enum import Enum
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

_DATA = (Tensor, np.ndarray, np.generic, type(None), int, float, str, Enum, torch.device)


class Place(NamedTuple):
    holder: Any  # a list, a tuple, a dict, or the dict of an object's attributes
    key: object
    value: Any  # when the place was found

    def put(self, value: object) -> None:
        self.holder[self.key] = value


def find_places(root: object, left_out: Collection[str]) -> dict[str, Place]:
    """By paths such as "world.agents[0].mass".

    An object is entered once, by its shortest path. A landmark thus keeps its path in the world's
    list, whichever agent has it as a goal.
    """
    places = {}
    entered = {id(root)}
    waiting: deque[tuple[Any, object, str]] = deque(
        (vars(root), name, name) for name in vars(root) if name not in left_out
    )
    while waiting:
        holder, key, path = waiting.popleft()
        value = holder[key]
        is_container = isinstance(value, list | tuple | dict)
        if not is_container:
            places[path] = Place(holder, key, value)
        if is_data(value) or id(value) in entered:
            continue
        entered.add(id(value))
        if is_container:
            keys = value if isinstance(value, dict) else range(len(value))
            waiting.extend((value, inner, f"{path}[{k}]") for k, inner in enumerate(keys))
        else:
            attributes = _attributes(value)
            waiting.extend((attributes, name, f"{path}.{name}") for name in attributes)
    return places


def is_data(value: object) -> bool:
    """Whether it can be compared by value."""
    return isinstance(value, _DATA)


def snapshot(value: object) -> object:
    """What `is_same` can compare with later, even if the value is changed in place."""
    if isinstance(value, Tensor):
        return value.clone()
    return value.copy() if isinstance(value, np.ndarray) else value


def is_same(ours: object, theirs: object) -> bool:
    """By value for data, and by identity for any other object."""
    if ours is theirs:
        return True
    if type(ours) is not type(theirs) or not is_data(ours):
        return False
    if isinstance(ours, Tensor) and isinstance(theirs, Tensor):
        return torch.equal(ours, theirs)
    return np.array_equal(ours, theirs)  # type: ignore[arg-type]


def _attributes(value: object) -> dict[str, object]:
    """Code is shared by all instances, and holds none of their state."""
    is_code = isinstance(value, type | ModuleType | FunctionType | MethodType)
    return {} if is_code else getattr(value, "__dict__", {})
