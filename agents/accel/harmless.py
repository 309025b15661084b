"""The kinds of Python object that are known to hide no state, and to do the same on every call.

These lists only ever allow. Whatever they lack makes a user's part run as plain torch.
"""

import builtins
import dataclasses
import functools
import sys
import types

import numpy as np
import torch
from torch import nn

from seedbed.agents.accel import torch_internals
from seedbed.agents.accel.causes import is_within

# Their instances never change.
CONSTANTS = (
    types.NoneType,
    types.EllipsisType,
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    range,
    slice,
    np.ufunc,
    torch.dtype,
    torch.device,
    torch.layout,
    torch.memory_format,
    torch.finfo,
    torch.iinfo,
)
# The special attributes that code may use. Others, like __globals__, lead to unwatched state.
DUNDERS = ("__init__", "__name__", "__call__", "__class__")

_BUILTINS = """
    abs all any bool callable dict divmod enumerate filter float frozenset getattr hasattr int
    isinstance issubclass iter len list map max min next pow range reversed round set setattr
    slice sorted str sum super tuple type zip
"""
_CALLABLES = (
    *(getattr(builtins, name) for name in _BUILTINS.split()),
    functools.partial,
    functools.reduce,
    dataclasses.replace,
    np.prod,
    torch.Tensor,
    torch.Size,
    torch.finfo,
    torch.iinfo,
    torch.device,
    torch.is_tensor,
    torch.is_grad_enabled,
)
_CALLABLE_IDS = set(map(id, _CALLABLES))
_MODULES = ("seedbed", "math", "_operator", "itertools", *torch_internals.PURE_MODULES)
# The members of a class that is written in C, or that has slots.
_OPAQUE_MEMBERS = (
    types.WrapperDescriptorType,
    types.MethodDescriptorType,
    types.MemberDescriptorType,
)


def is_listed(value: object) -> bool:
    """Whether it is a function or class that is known to be pure, or a number of NumPy's."""
    return id(value) in _CALLABLE_IDS or isinstance(value, np.number | np.bool_)


def is_pure_module(module: str | None) -> bool:
    """Whether the module's functions are known to depend on their arguments alone."""
    return is_within(module, *_MODULES)


def shows_its_state(value: object) -> bool:
    """Whether its attributes are all that it holds. A class written in C can hide more."""
    for base in type(value).__mro__[:-1]:
        if is_within(base.__module__, "torch") and not is_pure_module(base.__module__):
            return False
        if any(isinstance(member, _OPAQUE_MEMBERS) for member in vars(base).values()):
            return False
    return hasattr(value, "__dict__")


def is_library(module: str | None) -> bool:
    """Whether it is Python's, torch's or NumPy's. Such code is looked up above, and not read."""
    return str(module).partition(".")[0] in (*sys.stdlib_module_names, "torch", "numpy")


def is_container(value: object) -> bool:
    """Whether it is of one of the few classes of torch that seedbed's own parts are made with."""
    return type(value) in (nn.ModuleList, nn.ModuleDict, nn.ParameterList, nn.Identity)


def is_generated(member: object) -> bool:
    """Whether it is a method that `dataclass` has written, which only reads or sets the fields."""
    function = getattr(member, "__wrapped__", member)
    code = getattr(function, "__code__", None)
    return code is not None and code.co_qualname.startswith("__create_fn__")
