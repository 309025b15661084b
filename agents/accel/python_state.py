"""All the Python state that some parts can reach, and whether any of it has changed since.

Python that reads no tensor's value does the same on every call, provided that

1. all that it can reach is of a kind that is known to hide no state, and
2. none of that has changed.

Here the first is decided by walking from the parts through attributes, containers, closures and
the globals that their code names. Whatever is not known to be harmless is a doubt: a random
generator, a clock, a file, an optimiser. The second is decided by remembering every reference
that the walk has met.
"""

import abc
import builtins
import dataclasses
import itertools
import types
import typing
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import FunctionCtx

from seedbed.agents.accel import harmless, torch_internals
from seedbed.agents.accel.bytecode import Uses, Variable, uses_of
from seedbed.agents.accel.causes import Cause, is_within, place_in
from seedbed.agents.accel.reads import memory_of

MAX_OBJECTS = 20_000  # more would cost more to watch than a recording saves


@dataclass(frozen=True)
class _Origin:
    """How the walk came to an object: its name there, and the line that names it, if any does."""

    name: str
    place: str | None = None
    owner: "_Origin | None" = None  # of an attribute


_Finding = tuple[str, _Origin, bool]  # a text with room for the name; whether it is unsaved state


@dataclass(frozen=True)
class _Watched:
    """A container's live content, and what that was at first."""

    origin: _Origin
    live: Collection[Any]
    first: list[Any]  # keeping them also keeps their ids from being used again
    names: list[str] | None = None  # of the items, if they are attributes
    live_names: Collection[str] = ()
    is_saved: bool = False  # in a checkpoint


class PythonState:
    def __init__(self, *parts: object) -> None:
        self.is_foreign = False  # some of the code is not seedbed's own
        self._uses: list[Uses] = []
        self._doubts: list[_Finding] = []
        self._seen: dict[int, object] = {}
        self._containers: list[_Watched] = []
        self._variables: list[tuple[_Origin, Callable[[], object], object]] = []
        self._tensors: list[tuple[_Origin, Tensor, object]] = []
        self._waiting: deque[tuple[object, _Origin]] = deque()
        self._saved: list[dict[str, Any]] = []  # each module's parameters, and its buffers
        self.add(*parts)
        self._versions = [(at, x, torch_internals.version_of(x)) for at, x, _ in self._tensors]

    def add(self, *parts: object) -> None:
        """Watch these too, as they are now."""
        self._waiting.extend((part, _Origin(type(part).__name__)) for part in parts)
        while self._waiting:
            value, origin = self._waiting.popleft()
            if type(value) in harmless.CONSTANTS or id(value) in self._seen:
                continue
            self._seen[id(value)] = value
            if len(self._seen) > MAX_OBJECTS:
                self._doubt("`{}` is too large to watch for changes", origin)
                self._waiting.clear()
            else:
                self._visit(value, origin)
        self._views = [watched.live for watched in self._containers]
        self._lengths = [len(watched.first) for watched in self._containers]
        self._ids = [id(item) for watched in self._containers for item in watched.first]

    def doubts(self) -> Iterator[Cause]:
        return itertools.starmap(self._cause, self._doubts)

    def written_tensors(self) -> Iterator[Cause]:
        """The parts' tensors that have changed in place, and are no parameters or buffers."""
        saved = {memory_of(x) for owned in self._saved for x in owned.values() if x is not None}
        for origin, tensor, version in self._versions:
            if torch_internals.version_of(tensor) != version and memory_of(tensor) not in saved:
                yield self._cause("the tensor `{}` is no buffer, and changes", origin, True)

    def names(self) -> set[str]:
        """Every attribute and string that the foreign code spells out."""
        return {name for uses in self._uses for name in (*uses.attributes, *uses.strings)}

    def changes(self, culprit: "PythonState | None" = None) -> list[Cause]:
        """`culprit` holds the code that may have made them, if that is more than these parts'."""
        return [(culprit or self)._cause(*change) for change in self._changes()]

    def _changes(self) -> list[_Finding]:
        text = "`{}` changes during training"
        found = [
            (text, origin, True) for origin, read, first in self._variables if read() is not first
        ]
        found += [
            ("the tensor `{}` is moved, frozen or given a hook", origin, False)
            for origin, tensor, first in self._tensors
            if _identity(tensor) != first
        ]
        # All containers at once first, since this runs in every iteration.
        ids = list(map(id, itertools.chain.from_iterable(self._views)))
        if ids != self._ids or list(map(len, self._views)) != self._lengths:
            found += filter(None, map(self._change_in, self._containers))
        return found

    def _change_in(self, watched: _Watched) -> _Finding | None:
        if list(map(id, watched.live)) == list(map(id, watched.first)):
            return None
        origin = watched.origin
        if watched.names is not None:
            before = dict(zip(watched.names, map(id, watched.first), strict=True))
            now = dict(zip(watched.live_names, map(id, watched.live), strict=True))
            differing = (name for name in now | before if now.get(name) != before.get(name))
            origin = _Origin(next(differing, origin.name), owner=origin)
        if watched.is_saved:
            return "`{}` is replaced by a new tensor", origin, False
        return "`{}` changes during training", origin, True

    def _cause(self, text: str, origin: _Origin, unsaved: bool) -> Cause:
        """The place is where the name is assigned, or else where it is used."""
        places = [uses.assigned.get(origin.name) for uses in self._uses]
        places.append(origin.place)
        places += [uses.attributes.get(origin.name) for uses in self._uses]
        places += [uses.assigned.get("data") for uses in self._uses]
        owner = origin.owner
        while owner:  # inside a layer of torch's, the line that uses that layer
            places += [owner.place, *(uses.attributes.get(owner.name) for uses in self._uses)]
            owner = owner.owner
        return Cause(text.format(origin.name), next(filter(None, places), None), unsaved)

    def _doubt(self, text: str, origin: _Origin, unsaved: bool = False) -> None:
        self.is_foreign = True
        self._doubts.append((text, origin, unsaved))

    def _follow(self, values: Iterable[object], origin: _Origin) -> None:
        self._waiting.extend((value, origin) for value in values)

    def _visit(self, value: Any, origin: _Origin) -> None:
        kind = type(value)
        if harmless.is_listed(value):
            return
        if kind in (Tensor, nn.Parameter):
            self._tensors.append((origin, value, _identity(value)))
            self._watch_attributes(vars(value), origin)
            if value.is_leaf:
                gradient = partial(getattr, value, "grad")
                self._variables.append((_Origin("grad", owner=origin), gradient, value.grad))
            self._follow(torch_internals.hooks_of(value), origin)
        elif kind in (tuple, frozenset, torch.Size):
            self._follow(value, origin)
        elif kind in (list, set):
            self._watch(value, origin)
        elif kind in (dict, OrderedDict, defaultdict):
            self._watch(value.keys(), origin)
            self._watch(value.values(), origin)
            self._follow([getattr(value, "default_factory", None)], origin)
        elif kind is types.FunctionType:
            self._visit_function(value, origin)
        elif kind is types.MethodType:
            self._follow([value.__func__, value.__self__], origin)
        elif kind is partial:
            self._follow([value.func, value.args, value.keywords], origin)
        elif kind in (staticmethod, classmethod):
            self._follow([value.__func__], origin)
        elif kind is property:
            self._follow([value.fget, value.fset, value.fdel], origin)
        elif kind is types.BuiltinFunctionType:
            is_pure = harmless.is_pure_module(value.__module__)
            if not (is_pure or torch_internals.is_tensor_operation(value)):
                self._doubt("`{}` may do something else on each call", origin)
        elif kind is types.ModuleType:
            self._doubt("the module `{}` is passed around", origin)
        elif isinstance(value, type):
            self._visit_class(value, origin, is_called=True)
        else:
            self._visit_object(value, origin)

    def _visit_object(self, value: Any, origin: _Origin) -> None:
        kind = type(value)
        is_module = isinstance(value, nn.Module)
        is_ours = is_within(kind.__module__, "seedbed")
        if is_ours and not (is_module or dataclasses.is_dataclass(value)):
            return  # such as a kernel with its scratch space, which no part is handed
        if kind is not types.SimpleNamespace and not harmless.shows_its_state(value):
            self._doubt(f"`{{}}` is a {kind.__name__}, which may hold state", origin, unsaved=True)
            return
        self.is_foreign |= not is_ours and not harmless.is_container(value)
        for saved in torch_internals.saved_tensors_of(value) if is_module else ():
            self._seen[id(saved)] = saved
            self._saved.append(saved)
            self._watch_attributes(saved, origin, is_saved=True)
        self._watch_attributes(vars(value), origin)
        if kind is not types.SimpleNamespace:
            self._visit_class(kind, origin, is_called=not is_module)

    def _visit_class(self, kind: type, origin: _Origin, is_called: bool) -> None:
        """A module that exists has run its `__init__`, so what that does is of no concern."""
        for base in kind.__mro__[:-1]:
            if harmless.is_pure_module(base.__module__) or issubclass(base, BaseException):
                continue
            if base in (abc.ABC, typing.Generic):
                continue
            if harmless.is_library(base.__module__):
                if not issubclass(kind, FunctionCtx):  # a custom gradient's bases hold no state
                    self._doubt("`{}` may do something else on each call", origin)
                continue
            self.is_foreign = True
            members = vars(base)
            self._containers.append(_attributes(members, origin))
            for name, member in members.items():
                is_data_of_python = name.startswith(("__", "_abc_")) and not callable(member)
                is_generated = harmless.is_generated(member)
                if not (
                    is_data_of_python or is_generated or (name == "__init__" and not is_called)
                ):
                    self._waiting.append((member, _Origin(name, origin.place)))

    def _visit_function(self, function: types.FunctionType, origin: _Origin) -> None:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        cells.pop("__class__", None)  # for super()
        module = function.__globals__.get("__name__")
        if harmless.is_pure_module(module):
            self._follow(map(_content, cells.values()), origin)  # it may decorate a user's function
            return
        if harmless.is_library(module):
            self._doubt("`{}` may do something else on each call", origin)  # no need to read it
            return
        self.is_foreign = True
        first_line = place_in(function.__code__, None, function.__globals__)
        definition = _Origin(function.__name__, first_line)
        self._follow([function.__defaults__, function.__kwdefaults__], definition)
        self._watch_attributes(vars(function), origin)
        self._uses.append(uses := uses_of(function))
        for place in uses.handlers:
            self._doubt("whether `{}` meets an error may depend on values", _Origin("try", place))
        for name, place in uses.imports.items():
            self._doubt("`{}` is imported inside a function", _Origin(name, place))
        for name, place in uses.attributes.items():
            if name.startswith("__") and name.endswith("__") and name not in harmless.DUNDERS:
                self._doubt("`{}` may lead to any state", _Origin(name, place))
        for variable in uses.variables:
            if variable.is_global:
                read = partial(_global, function, variable.name)
                self._visit_variable(variable, read)
            elif variable.name in cells:
                self._visit_variable(variable, partial(_content, cells[variable.name]))

    def _visit_variable(self, variable: Variable, read: Callable[[], object]) -> None:
        """Of a module, only the attribute that is taken counts."""
        origin = _Origin(variable.name, variable.place)
        self._variables.append((origin, read, value := read()))
        for name in variable.attributes:
            if not isinstance(value, types.ModuleType):
                break
            origin = _Origin(f"{origin.name}.{name}", variable.place)
            read = partial(getattr, value, name, None)
            self._variables.append((origin, read, value := read()))
        self._waiting.append((value, origin))

    def _watch(self, live: Collection[Any], origin: _Origin) -> None:
        self._containers.append(_Watched(origin, live, list(live)))
        self._follow(live, origin)

    def _watch_attributes(self, members: Any, origin: _Origin, is_saved: bool = False) -> None:
        self._containers.append(_attributes(members, origin, is_saved))
        self._waiting.extend((x, _Origin(name, owner=origin)) for name, x in members.items())


def _attributes(members: Any, origin: _Origin, is_saved: bool = False) -> _Watched:
    values = members.values()
    return _Watched(origin, values, list(values), list(members), members.keys(), is_saved)


def _identity(tensor: Tensor) -> object:
    """What a recording relies on. A tensor's values may change."""
    address = tensor.data_ptr() if tensor.layout == torch.strided else None
    hooks = len([*torch_internals.hooks_of(tensor)])
    return address, tensor.shape, tensor.requires_grad, hooks


def _global(function: types.FunctionType, name: str) -> object:
    return function.__globals__.get(name, vars(builtins).get(name))


def _content(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None
