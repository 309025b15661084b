"""A hash of an algorithm or env that was given as a Python object.

The script that builds such an object also holds seeds, budgets and plotting, and a notebook is no
file at all. So the object itself is hashed: its values, the bytecode of the user's functions and
classes in it, and the globals that those read. Comments and line numbers do not count.

Running the object may change its values, which is no edit. So a variable that its code plainly
assigns is left out, and whatever else it may change is hashed apart.
"""

import dataclasses
import dis
import hashlib
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from seedbed.envs.user_code.files import digest, file_of, is_users, registration_of
from seedbed.envs.user_code.imported_text import code_within

_PLAIN = (str, bytes, int, float, complex, range, type(None), np.generic, np.dtype, PurePath, Enum)
_MUTABLE = (list, dict, set, np.ndarray, torch.Tensor, torch.nn.Module)
_MAX_DEPTH = 60
_MANY_ITEMS = 1000


class Fingerprint:
    """`digest` hashes the code and its constants, and `contents` the data that it may change.

    It also gathers where the object's code comes from.
    """

    def __init__(self, value: Any) -> None:
        self.namespaces: dict[int, dict[str, Any]] = {}  # of the user's modules, by their id
        self.imported: set[str] = set()  # modules that its functions import when they are called
        self._state: set[tuple[int, str]] = set()  # what they assign, by its owner's id and name
        self._maybe_state: set[str] = set()  # names that they assign on an unknown owner
        self._depth = 0
        self._walk(value)  # finds out what is assigned, which the hash depends on
        whole = self._walk(value)
        # A function counts as code even where it is held in a list or a dict.
        codes = {hashed for x, hashed in self._digests.values() if isinstance(x, CodeType)}
        self.digest = digest(repr([whole, sorted(codes)]).encode())
        self.contents = digest(repr(self._contents).encode()) if self._contents else None

    def _walk(self, value: Any) -> str:
        self._digests: dict[int, tuple[Any, str]] = {}  # each value is kept, so its id stays unique
        self._contents: list[str] = []
        return self._of(value)

    def _constant(self, owner: Any, name: str, value: Any) -> Any:
        """The value of a variable or attribute, or None if running the code may change it."""
        if (id(owner), name) in self._state:
            return None
        is_code = callable(value) or isinstance(value, ModuleType)
        if isinstance(value, _MUTABLE) or (name in self._maybe_state and not is_code):
            self._contents.append(self._of(value))
            return None
        return value

    def _constants(self, owner: Any, attributes: Mapping[str, Any]) -> dict[str, Any]:
        kept = {name: self._constant(owner, name, x) for name, x in attributes.items()}
        return {name: x for name, x in kept.items() if x is not None}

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
                return [value.func, self._arguments(value.args, value.keywords)]
            case MethodType():
                return [value.__func__, value.__self__]
            case staticmethod() | classmethod():
                return [value.__func__]
            case property():
                return [value.fget, value.fset]
            case cached_property():
                return [value.func]
            case np.ndarray() if not value.dtype.hasobject:
                return [value.shape, value.dtype, digest(value.tobytes())]
            case np.ndarray():
                return [value.tolist()]
            case torch.Tensor():
                return _tensor_parts(value)
            case list() | tuple() | dict() if len(value) > _MANY_ITEMS and (text := _json(value)):
                return [digest(text.encode())]
            case Mapping():
                return [part for item in value.items() for part in item]
            case list() | tuple():
                return value
            case set() | frozenset():
                return sorted(map(self._of, value))
        return self._instance_parts(value)

    def _function_parts(self, function: FunctionType) -> list[Any]:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if not is_users(function.__code__.co_filename):
            # A library's function may enclose the user's, or a number that the user chose.
            enclosed = map(_content_of, cells.values())
            given = [x for x in enclosed if callable(x) or isinstance(x, _PLAIN)]
            return [function.__qualname__, *given]
        scope = self.namespaces[id(function.__globals__)] = function.__globals__
        read = []
        for code in code_within(function.__code__):
            instructions = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
            for place, instruction in enumerate(instructions):
                operation, name = instruction.opname, instruction.argval
                following = instructions[place + 1 : place + 3]
                if operation == "IMPORT_NAME":
                    self.imported.add(name)
                elif operation in ("LOAD_GLOBAL", "LOAD_NAME"):
                    read.append(self._read(scope, name, scope.get(name), following))
                elif operation.startswith("LOAD") and "DEREF" in operation and name in cells:
                    read.append(self._read(cells[name], name, _content_of(cells[name]), following))
                elif operation == "STORE_GLOBAL":
                    self._state.add((id(scope), name))
                elif operation == "STORE_DEREF" and name in cells:
                    self._state.add((id(cells[name]), name))
                elif operation == "STORE_ATTR":
                    is_on_local = "LOAD_FAST" in instructions[place - 1].opname
                    if not (is_on_local and code.co_name in ("__init__", "__post_init__")):
                        self._maybe_state.add(name)
            texts = [constant for constant in code.co_consts if isinstance(constant, str)]
            read += [self._registration(text) for text in texts if registration_of(text)]
        defaults = self._arguments(function.__defaults__ or (), function.__kwdefaults__ or {})
        return [function.__code__, defaults, *read]

    def _read(self, owner: Any, name: str, value: Any, following: Sequence[dis.Instruction]) -> Any:
        """What counts of a variable, given the instructions that follow its loading.

        Of `args.size` or `config["size"]` it is only that entry: the others may hold the seed.
        """
        holder = vars(value) if isinstance(value, ModuleType) else value
        match [(instruction.opname, instruction.argval) for instruction in following]:
            case [("STORE_ATTR", entry), *_] | [("COPY", 1), ("LOAD_ATTR", entry)]:  # = and +=
                self._state.add((id(holder), entry))
                return None
            case [("LOAD_METHOD" | "LOAD_ATTR", "append"), *_] if isinstance(value, list):
                self._state.add((id(owner), name))
            case [("LOAD_ATTR", entry), *_] if file_of(value):
                return (value, self._constant(holder, entry, holder.get(entry)))
            case [("LOAD_ATTR", entry), *_] if not isinstance(value, ModuleType | type):
                if entry in getattr(value, "__dict__", {}):
                    return self._constant(value, entry, vars(value)[entry])
            case [("LOAD_CONST", str(key)), ("BINARY_SUBSCR", _)] if isinstance(value, dict):
                return self._constant(owner, name, value.get(key))
        if isinstance(value, dict):  # used in another way, which may change any entry
            self._maybe_state.add(name)
        return self._constant(owner, name, value)

    def _arguments(self, positional: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        return self._constants(None, {str(n): x for n, x in enumerate(positional)} | dict(named))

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
        return [kind.__bases__, self._constants(kind, members), module if file_of(module) else None]

    def _instance_parts(self, value: Any) -> list[Any]:
        kind = type(value)
        attributes = getattr(value, "__dict__", {})
        is_own = kind.__module__ == "__main__" or file_of(sys.modules.get(kind.__module__))
        if dataclasses.is_dataclass(value):
            fields = {
                f.name: (getattr(value, f.name), f.default) for f in dataclasses.fields(value)
            }
            if not is_own:
                # A field at its default is left out, so that a library's new field changes nothing.
                return [kind, {name: x for name, (x, usual) in fields.items() if x is not usual}]
            attributes = {name: x for name, (x, _) in fields.items()}
        if is_own:
            return [kind, self._constants(value, attributes)]
        if isinstance(value, torch.nn.Module):
            return [kind, repr(value), value.state_dict()]
        # Of a library's object, what is private is mostly its state, such as a space's generator.
        public = {name: x for name, x in attributes.items() if not name.startswith("_")}
        library = kind.__module__.partition(".")[0]
        if library in ("argparse", "types"):
            public = self._constants(value, public)
        elif library != "gymnasium":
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


def _tensor_parts(tensor: torch.Tensor) -> list[Any]:
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:  # it has no numbers
        return []
    if tensor.is_nested:
        return list(tensor.unbind())
    tensor = tensor.detach().cpu()
    if tensor.layout != torch.strided:
        sparse = tensor.to_sparse_coo().coalesce()
        return [tuple(tensor.shape), sparse.indices(), sparse.values()]
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    # The copy lies in one piece, and its bytes suit NumPy even where its type does not.
    flat = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor).flatten()
    return [tuple(tensor.shape), str(tensor.dtype), flat.view(torch.uint8).numpy()]


def _json(value: Any) -> str | None:
    """A quick way through a large table. None unless it holds only numbers and text."""
    with suppress(TypeError, ValueError):
        return json.dumps(value)
    return None


def _content_of(cell: CellType) -> Any:
    with suppress(ValueError):  # the variable is not set yet
        return cell.cell_contents
    return None
