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
import operator
import types
import typing
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import FunctionCtx

from seedbed.agents.accel import harmless, torch_internals
from seedbed.agents.accel.bytecode import Uses, Variable, uses_of
from seedbed.agents.accel.causes import Cause, is_within, place_in
from seedbed.agents.accel.reads import memory_of

MAX_OBJECTS = 20_000  # more would cost more to watch than a recording saves

_CHANGES = "`{}` changes during training"
_MAY_BE_IMPURE = "`{}` may do something else on each call"


@dataclass(frozen=True)
class _Origin:
    """How the walk came to an object: its name there, and the line that names it, if any does."""

    name: str
    place: str | None = None
    owner: "_Origin | None" = None  # of an attribute


class _Finding(NamedTuple):
    """A `Cause` whose place is still to be looked up."""

    template: str  # with {} for the object's name
    origin: _Origin
    unsaved: bool = False


class _WatchedVariable(NamedTuple):
    origin: _Origin
    read: Callable[[], object]
    first: object


class _WatchedTensor(NamedTuple):
    origin: _Origin
    tensor: Tensor
    first_identity: object


@dataclass(frozen=True)
class _WatchedContainer:
    """A container's live content, and what that was at first."""

    origin: _Origin
    live: Collection[object]
    first: list[object]  # keeping them also keeps their ids from being used again
    first_names: list[str] | None = None  # of the items, if they are attributes
    live_names: Collection[str] = ()
    is_saved: bool = False  # in a checkpoint

    @classmethod
    def of_attributes(
        cls, members: Mapping[str, object], origin: _Origin, is_saved: bool = False
    ) -> "_WatchedContainer":
        values = members.values()
        return cls(origin, values, list(values), list(members), members.keys(), is_saved)

    def change(self) -> _Finding | None:
        if list(map(id, self.live)) == list(map(id, self.first)):
            return None
        origin = self.origin
        if self.first_names is not None:
            before = dict(zip(self.first_names, map(id, self.first), strict=True))
            now = dict(zip(self.live_names, map(id, self.live), strict=True))
            differing = (name for name in now | before if now.get(name) != before.get(name))
            origin = _Origin(next(differing, origin.name), owner=origin)
        if self.is_saved:
            return _Finding("`{}` is replaced by a new tensor", origin)
        return _Finding(_CHANGES, origin, unsaved=True)


class PythonState:
    """Walks from `parts` when it is made, and can then be asked what has changed."""

    def __init__(self, *parts: object) -> None:
        self.is_foreign = False  # some of the code is not seedbed's own
        self._uses: list[Uses] = []  # of each foreign function
        self._doubts: list[_Finding] = []
        self._seen: dict[int, object] = {}
        self._waiting: deque[tuple[object, _Origin]] = deque()
        self._containers: list[_WatchedContainer] = []
        self._variables: list[_WatchedVariable] = []
        self._tensors: list[_WatchedTensor] = []
        self._saved: list[Mapping[str, Tensor | None]] = []  # modules' parameters and buffers
        self.add(*parts)
        # Only the parts' own tensors: those that are added later are results, which do change.
        self._versions = [(x, torch_internals.version_of(x.tensor)) for x in self._tensors]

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
        self._live_contents = [watched.live for watched in self._containers]
        # Most are a module's empty tables of hooks, whose lengths alone show any change.
        self._filled_contents = [watched.live for watched in self._containers if watched.first]
        self._first_lengths = [len(watched.first) for watched in self._containers]
        self._first_items = [item for watched in self._containers for item in watched.first]

    def doubts(self) -> Iterator[Cause]:
        """What the walk has met that is not known to be harmless."""
        return map(self._cause, self._doubts)

    def written_tensors(self) -> Iterator[Cause]:
        """The parts' tensors that have changed in place, and are no parameters or buffers."""
        saved = {memory_of(x) for owned in self._saved for x in owned.values() if x is not None}
        for watched, first_version in self._versions:
            is_written = torch_internals.version_of(watched.tensor) != first_version
            if is_written and memory_of(watched.tensor) not in saved:
                template = "the tensor `{}` is no buffer, and changes"
                yield self._cause(_Finding(template, watched.origin, unsaved=True))

    def names(self) -> set[str]:
        """Every attribute and string that the foreign code spells out."""
        return {name for uses in self._uses for name in (*uses.attributes, *uses.strings)}

    def changes(self, culprit: "PythonState | None" = None) -> list[Cause]:
        """The references that are no longer as the walk found them.

        The lines to blame are looked up in `culprit`, if other code than these parts' has run.
        """
        return list(map((culprit or self)._cause, self._changes()))

    def _changes(self) -> Iterator[_Finding]:
        for origin, read, first in self._variables:
            if read() is not first:
                yield _Finding(_CHANGES, origin, unsaved=True)
        for origin, tensor, first_identity in self._tensors:
            if _identity(tensor) != first_identity:
                yield _Finding("the tensor `{}` is moved, frozen or given a hook", origin)
        # This runs in every iteration, so all containers are first compared at once.
        lengths = list(map(len, self._live_contents))
        items = itertools.chain.from_iterable(self._filled_contents)
        if lengths != self._first_lengths or not all(map(operator.is_, items, self._first_items)):
            yield from filter(None, (watched.change() for watched in self._containers))

    def _cause(self, finding: _Finding) -> Cause:
        text = finding.template.format(finding.origin.name)
        place = next(filter(None, self._places(finding.origin)), None)
        return Cause(text, place, finding.unsaved)

    def _places(self, origin: _Origin) -> Iterator[str | None]:
        """The lines that may be to blame, the likeliest first. None stands for no such line."""
        yield from (uses.assigned.get(origin.name) for uses in self._uses)
        yield origin.place
        yield from (uses.attributes.get(origin.name) for uses in self._uses)
        # `x.data = y` moves a tensor, and need not use the name by which the walk knows it.
        yield from (uses.assigned.get("data") for uses in self._uses)
        # For something inside a layer of torch's, the line that uses that layer.
        owner = origin.owner
        while owner:
            yield owner.place
            for uses in self._uses:
                yield uses.attributes.get(owner.name)
            owner = owner.owner

    def _doubt(self, template: str, origin: _Origin, unsaved: bool = False) -> None:
        self.is_foreign = True
        self._doubts.append(_Finding(template, origin, unsaved))

    def _follow(self, values: Iterable[object], origin: _Origin) -> None:
        self._waiting.extend((value, origin) for value in values)

    def _visit(self, value: Any, origin: _Origin) -> None:
        """Types are matched exactly, since a subclass may hold more than its base does."""
        kind = type(value)
        if harmless.is_listed(value):
            return
        if kind in (Tensor, nn.Parameter):
            self._visit_tensor(value, origin)
        elif kind in (tuple, frozenset, torch.Size):
            self._follow(value, origin)
        elif kind in (list, set):
            self._watch_items(value, origin)
        elif kind in (dict, OrderedDict, defaultdict):
            self._watch_items(value.keys(), origin)
            self._watch_items(value.values(), origin)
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
                self._doubt(_MAY_BE_IMPURE, origin)
        elif kind is types.ModuleType:
            self._doubt("the module `{}` is passed around", origin)
        elif isinstance(value, type):
            self._visit_class(value, origin, may_be_instantiated=True)
        else:
            self._visit_object(value, origin)

    def _visit_tensor(self, tensor: Tensor, origin: _Origin) -> None:
        self._tensors.append(_WatchedTensor(origin, tensor, _identity(tensor)))
        self._watch_attributes(vars(tensor), origin)
        if tensor.is_leaf:
            self._watch_variable(partial(getattr, tensor, "grad"), _Origin("grad", owner=origin))
        self._follow(torch_internals.hooks_of(tensor), origin)

    def _visit_object(self, value: object, origin: _Origin) -> None:
        kind = type(value)
        is_module = isinstance(value, nn.Module)
        is_namespace = kind is types.SimpleNamespace
        is_ours = is_within(kind.__module__, "seedbed")
        if is_ours and not (is_module or dataclasses.is_dataclass(value)):
            return  # such as a kernel with its scratch space, which no part is handed
        if not is_namespace and not harmless.shows_its_state(value):
            self._doubt(f"`{{}}` is a {kind.__name__}, which may hold state", origin, unsaved=True)
            return
        if not is_ours and not harmless.is_container(value):
            self.is_foreign = True
        if isinstance(value, nn.Module):
            for saved in torch_internals.saved_tensors_of(value):
                self._seen[id(saved)] = saved  # so that it is not watched again as a plain dict
                self._saved.append(saved)
                self._watch_attributes(saved, origin, is_saved=True)
        self._watch_attributes(vars(value), origin)
        if not is_namespace:
            self._visit_class(kind, origin, may_be_instantiated=not is_module)

    def _visit_class(self, kind: type, origin: _Origin, may_be_instantiated: bool) -> None:
        """The `__init__` of a torch module that already exists has run, and is not read."""
        for base in kind.__mro__[:-1]:
            if harmless.is_pure_module(base.__module__) or issubclass(base, BaseException):
                continue
            if base in (abc.ABC, typing.Generic):
                continue
            if harmless.is_library(base.__module__):
                if not issubclass(kind, FunctionCtx):  # a custom gradient's bases hold no state
                    self._doubt(_MAY_BE_IMPURE, origin)
                continue
            self.is_foreign = True
            members = vars(base)
            self._containers.append(_WatchedContainer.of_attributes(members, origin))
            for name, member in members.items():
                is_bookkeeping = name.startswith(("__", "_abc_")) and not callable(member)
                has_run = name == "__init__" and not may_be_instantiated
                if not (is_bookkeeping or has_run or harmless.is_generated(member)):
                    self._waiting.append((member, _Origin(name, origin.place)))

    def _visit_function(self, function: types.FunctionType, origin: _Origin) -> None:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        cells.pop("__class__", None)  # Python adds this one for super()
        module = function.__globals__.get("__name__")
        if harmless.is_pure_module(module):
            self._follow(map(_content, cells.values()), origin)  # it may decorate a user's function
            return
        if harmless.is_library(module):
            self._doubt(_MAY_BE_IMPURE, origin)
            return
        self.is_foreign = True
        first_line = place_in(function.__code__, None, function.__globals__)
        definition = _Origin(function.__name__, first_line)
        self._follow([function.__defaults__, function.__kwdefaults__], definition)
        self._watch_attributes(vars(function), origin)
        uses = uses_of(function)
        self._uses.append(uses)
        self._doubt_statements(uses)
        for variable in uses.variables:
            if variable.is_global:
                self._visit_variable(variable, partial(_global, function, variable.name))
            elif variable.name in cells:
                self._visit_variable(variable, partial(_content, cells[variable.name]))

    def _doubt_statements(self, uses: Uses) -> None:
        """Those whose effect the walk cannot follow."""
        for place in uses.handlers:
            self._doubt("whether `{}` meets an error may depend on values", _Origin("try", place))
        for name, place in uses.imports.items():
            self._doubt("`{}` is imported inside a function", _Origin(name, place))
        for name, place in uses.attributes.items():
            if name.startswith("__") and name.endswith("__") and name not in harmless.DUNDERS:
                self._doubt("`{}` may lead to any state", _Origin(name, place))

    def _visit_variable(self, variable: Variable, read: Callable[[], object]) -> None:
        """Of a Python module, only the attribute that the code takes is followed."""
        origin = _Origin(variable.name, variable.place)
        value = self._watch_variable(read, origin)
        for name in variable.attributes:
            if not isinstance(value, types.ModuleType):
                break
            origin = _Origin(f"{origin.name}.{name}", variable.place)
            value = self._watch_variable(partial(getattr, value, name, None), origin)
        self._waiting.append((value, origin))

    def _watch_variable(self, read: Callable[[], object], origin: _Origin) -> object:
        """Returns the variable's present value."""
        value = read()
        self._variables.append(_WatchedVariable(origin, read, value))
        return value

    def _watch_items(self, live: Collection[object], origin: _Origin) -> None:
        self._containers.append(_WatchedContainer(origin, live, list(live)))
        self._follow(live, origin)

    def _watch_attributes(
        self, members: Mapping[str, object], origin: _Origin, is_saved: bool = False
    ) -> None:
        self._containers.append(_WatchedContainer.of_attributes(members, origin, is_saved))
        self._waiting.extend((x, _Origin(name, owner=origin)) for name, x in members.items())


def _identity(tensor: Tensor) -> object:
    """All that a recording relies on to stay as it is. A tensor's values may change."""
    address = tensor.data_ptr() if tensor.layout == torch.strided else None
    n_hooks = len(torch_internals.hooks_of(tensor))
    return address, tensor.shape, tensor.requires_grad, n_hooks


def _global(function: types.FunctionType, name: str) -> object:
    return function.__globals__.get(name, vars(builtins).get(name))


def _content(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None
