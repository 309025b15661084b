"""Notice Python reading a tensor's values. What it then does could differ from call to call."""

import inspect
from collections.abc import Callable

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from seedbed.agents.accel.causes import is_within, place_in
from seedbed.agents.accel.torch_internals import Args, Kwargs, OpOverload, call_past_the_mode

NO_MEMORY = 0  # what `memory_of` gives for a tensor that has none

# The methods of `Recorded` and `Captured` that call a phase. Frames outside are not the phase's.
_PHASE_CALLERS = ("first_call", "second_call")
_NOT_THE_USERS = ("seedbed", "torch", "numpy", "functools", "warnings", "_py_warnings")
_READING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_CONTAINERS = (tuple, list, dict, slice)
_BACKWARD = (torch.autograd.grad, torch.autograd.backward, Tensor.backward)
_ONLY_LOOKS = """
    __hash__ __len__ __set__ _is_zerotensor _version device dim dtype element_size expand_as grad
    grad_fn is_complex is_contiguous is_cpu is_cuda is_floating_point is_leaf is_meta is_nested
    is_sparse itemsize layout ndim ndimension nelement numel register_hook requires_grad
    requires_grad_ reshape_as result_type shape size stride to type_as view_as
"""
# The functions that are known to take a tensor for its shape, its type or its place in a graph.
ONLY_LOOKS = frozenset(_ONLY_LOOKS.split())


def reads_values(op: OpOverload, args: Args) -> bool:
    """Whether an ATen operation gives a Python number, or a shape that depends on values."""
    if op is torch.ops.aten.index.Tensor:
        # Only indexing by a mask does so, though the operation is tagged for all indices.
        return any(index.dtype in (torch.bool, torch.uint8) for index in tensors_in(args[1]))
    return not _READING_TAGS.isdisjoint(op.tags)


def leaves(tree: object) -> list[object]:
    """All that nested lists, tuples, dicts and slices hold."""
    if not isinstance(tree, _CONTAINERS):
        return [tree]
    if isinstance(tree, slice):
        return [tree.start, tree.stop, tree.step]
    found = []
    for item in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(item, _CONTAINERS):
            found += leaves(item)
        else:
            found.append(item)
    return found


def tensors_in(tree: object) -> list[Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Tensor)]


def users_line() -> str | None:
    """The innermost line of the phase under way that is neither seedbed's nor torch's."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name not in _PHASE_CALLERS:
        if not is_within(frame.f_globals.get("__name__"), *_NOT_THE_USERS):
            return place_in(frame.f_code, frame.f_lineno, frame.f_globals)
        frame = frame.f_back
    return None


class ReadWatch(TorchFunctionMode):
    """Catches the reads that are no ATen operation, as in `x.tolist()` and `torch.tensor([x])`.

    A call of torch counts as a read unless it is seen to be none: it gives only tensors, and every
    tensor that it takes reaches an operation.
    """

    def __init__(self, is_listening: Callable[[], bool], on_read: Callable[[], None]) -> None:
        super().__init__()
        self.is_listening = is_listening
        self.on_read = on_read
        self.used: set[int] = set()  # the memory that operations have taken in the current call

    def note_use(self, memories: list[int]) -> None:
        """To be called with the `memory_of` the inputs of every ATen operation."""
        self.used.update(memories)

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: tuple[type, ...],
        args: Args = (),
        kwargs: Kwargs | None = None,
    ) -> object:
        kwargs = kwargs or {}
        if not self.is_listening():
            return func(*args, **kwargs)
        if func in _BACKWARD:
            with self:  # a backward pass may run a user's hooks and custom gradients
                return call_past_the_mode(func, types, args, kwargs)
        name = _name_of(func)
        if name in ONLY_LOOKS:
            return func(*args, **kwargs)

        self.used.clear()
        taken = set(map(memory_of, tensors_in((args, kwargs))))
        result = func(*args, **kwargs)
        unused = taken - self.used - {NO_MEMORY}
        is_in_place = name.endswith("_") and not name.endswith("__")
        if unused and not is_in_place:
            # A call with nothing to do, such as x.contiguous(), gives back what it took.
            unused -= set(map(memory_of, tensors_in(result)))
        gives_values = any(x is not None and not isinstance(x, Tensor) for x in leaves(result))
        if unused or (taken and gives_values):
            self.on_read()
        return result


def _name_of(func: object) -> str:
    """For a property such as `shape`, torch passes the `__get__` of its descriptor."""
    name = getattr(func, "__name__", "")
    if name == "__get__":
        descriptor = getattr(func, "__self__", None)
        return getattr(descriptor, "__name__", name)
    return name


def memory_of(tensor: Tensor) -> int:
    """The address of its storage: the same for all its views, and for its wrappers under vmap."""
    try:
        return torch.func.debug_unwrap(tensor).untyped_storage().data_ptr()
    except (RuntimeError, NotImplementedError):
        return NO_MEMORY
