"""A hash of an algorithm or env that was given as a Python object.

The script that builds such an object also holds seeds, budgets and plotting, and a notebook is no
file at all. So the object itself is hashed: its values, the bytecode of the user's functions and
classes in it, and the globals that those read. Comments and line numbers do not count.
"""

import dataclasses
import dis
import hashlib
import sys
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from functools import cached_property, partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from seedbed.envs.imported_text import code_within
from seedbed.envs.user_files import file_of, is_users, registration_of

_PLAIN = (str, bytes, int, float, complex, range, type(None), np.generic, np.dtype, PurePath, Enum)
_MAX_DEPTH = 60


class Fingerprint:
    """Beside `digest`, it gathers where the object's code comes from."""

    def __init__(self, value: Any) -> None:
        self.namespaces: dict[int, dict[str, Any]] = {}  # of the user's modules, by their id
        self.imported: set[str] = set()  # modules that its functions import when they are called
        self._digests: dict[int, tuple[Any, str]] = {}  # each value is kept, so its id stays unique
        self._depth = 0
        self.digest = self._of(value)[:16]

    def _of(self, value: Any) -> str:
        if isinstance(value, _PLAIN):
            return repr(value)
        if id(value) not in self._digests and self._depth < _MAX_DEPTH:
            self._digests[id(value)] = (value, "itself")
            self._depth += 1
            parts = [type(value).__qualname__, *map(self._of, self._parts(value))]
            self._depth -= 1
            self._digests[id(value)] = (value, hashlib.sha256(repr(parts).encode()).hexdigest())
        return self._digests.get(id(value), (value, "too deep"))[1]

    def _parts(self, value: Any) -> Iterable[Any]:
        """What decides how the value behaves."""
        match value:
            case ModuleType():
                if file_of(value):
                    self.namespaces[id(vars(value))] = vars(value)
                return [value.__name__]
            case FunctionType():
                return self._function_parts(value)
            case type():
                return self._class_parts(value)
            case CodeType():
                return [value.co_code, value.co_names, value.co_varnames, value.co_consts]
            case partial():
                return [value.func, value.args, value.keywords]
            case MethodType():
                return [value.__func__, value.__self__]
            case staticmethod() | classmethod():
                return [value.__func__]
            case property():
                return [value.fget, value.fset]
            case cached_property():
                return [value.func]
            case np.ndarray() if value.dtype != object:
                return [value.shape, value.dtype, hashlib.sha256(value.tobytes()).digest()]
            case np.ndarray() | torch.Tensor():
                return [value.tolist()]
            case Mapping():
                return [part for item in value.items() for part in item]
            case list() | tuple():
                return value
            case set() | frozenset():
                return sorted(map(self._of, value))
        return self._instance_parts(value)

    def _function_parts(self, function: FunctionType) -> list[Any]:
        names, cells = function.__code__.co_freevars, function.__closure__ or ()
        enclosed = {n: c.cell_contents for n, c in zip(names, cells, strict=True) if _is_filled(c)}
        if not is_users(function.__code__.co_filename):
            # A library's function may enclose the user's, or a number that the user chose.
            given = [x for x in enclosed.values() if callable(x) or isinstance(x, _PLAIN)]
            return [function.__qualname__, *given]
        self.namespaces[id(function.__globals__)] = function.__globals__
        read = []
        for code in code_within(function.__code__):
            instructions = list(dis.get_instructions(code))
            for place, instruction in enumerate(instructions):
                name, following = instruction.argval, instructions[place + 1 : place + 3]
                if instruction.opname == "IMPORT_NAME":
                    self.imported.add(name)
                elif instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                    read.append(_part_read(function.__globals__.get(name), following))
                elif instruction.opname.startswith("LOAD") and "DEREF" in instruction.opname:
                    read.append(_part_read(enclosed.get(name), following))
            texts = [constant for constant in code.co_consts if isinstance(constant, str)]
            read += [self._registration(text) for text in texts if registration_of(text)]
        return [function.__code__, function.__defaults__, function.__kwdefaults__, read]

    def _class_parts(self, kind: type) -> list[Any]:
        module = sys.modules.get(kind.__module__)
        if module and kind.__module__ != "__main__" and not file_of(module):
            return [kind.__qualname__]
        # Python and libraries keep their own records of a class under such names.
        members = {
            name: member
            for name, member in vars(kind).items()
            if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
        }
        return [kind.__bases__, members, module if file_of(module) else None]

    def _instance_parts(self, value: Any) -> list[Any]:
        kind = type(value)
        if dataclasses.is_dataclass(value):
            # A field at its default is left out, so that a new field of a library changes nothing.
            fields = {
                f.name: (getattr(value, f.name), f.default) for f in dataclasses.fields(value)
            }
            return [kind, {name: x for name, (x, default) in fields.items() if x is not default}]
        attributes = getattr(value, "__dict__", {})
        if kind.__module__ == "__main__" or file_of(sys.modules.get(kind.__module__)):
            return [kind, attributes]
        if isinstance(value, torch.nn.Module):
            return [kind, repr(value), value.state_dict()]
        # Of a library's object, what is private is mostly its state, such as a space's generator.
        public = {name: x for name, x in attributes.items() if not name.startswith("_")}
        if kind.__module__.partition(".")[0] not in ("argparse", "types", "gymnasium"):
            public = {}
        wrapped = [attributes.get(name) for name in ("__wrapped__", "func", "py_func")]
        return [
            kind,
            public,
            wrapped,
            getattr(value, "__name__", None) if callable(value) else None,
        ]

    def _registration(self, env_id: str) -> list[Any]:
        spec = registration_of(env_id)
        if isinstance(spec.entry_point, str):
            self.imported.add(spec.entry_point.partition(":")[0])
        return registered_values(spec)


def registered_values(spec: Any) -> list[Any]:
    return [spec.entry_point, spec.kwargs, spec.max_episode_steps, spec.additional_wrappers]


def _part_read(value: Any, following: Sequence[dis.Instruction]) -> Any:
    """Of `args.size` or `config["size"]`, only that entry: the others may hold the seed."""
    match [(instruction.opname, instruction.argval) for instruction in following]:
        case [("LOAD_ATTR", name), *_] if file_of(value):
            return [value, vars(value).get(name)]
        case [("LOAD_ATTR", name), *_] if not isinstance(value, ModuleType | type):
            return getattr(value, "__dict__", {}).get(name, value)
        case [("LOAD_CONST", str(key)), ("BINARY_SUBSCR", _)] if isinstance(value, dict):
            return value.get(key)
    return value


def _is_filled(cell: Any) -> bool:
    try:
        _ = cell.cell_contents
    except ValueError:
        return False
    return True
