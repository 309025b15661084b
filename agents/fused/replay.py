"""Record the tensor operations of a function once, then replay them without torch's overhead.

With small networks, Python, dispatch and autograd cost far more than the arithmetic. So the
first call runs as usual while every operation, the backward pass included, is noted together
with the memory that it reads and writes. Later calls run only that list, on the same memory.

It is the CPU's counterpart of a CUDA graph and has the same rules: shapes are fixed, and state
lives in tensors that are changed in place. A function that reads a tensor's value in Python,
or that would pin too much memory, is noticed and simply keeps running as plain torch.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from seedbed.agents.trees import map_tensors

MAX_BYTES = 128 * 2**20
_BYTES_PER_TENSOR = 2000  # the Python objects around it

_NO_WORK = {
    "_unsafe_view",
    "empty",
    "empty_like",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
}
READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_LEAVES_TORCH = {"numpy", "tolist", "__array__", "__dlpack__", "__repr__", "__format__"}

_thread = threading.local()


class _Recorder(TorchDispatchMode):
    def __init__(self, translator: Any) -> None:
        super().__init__()
        self.program, self.record = translator.Program(), translator.record
        self.listening = True
        self.bytes = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports the compiler, which takes seconds

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.listening and (self.bytes > MAX_BYTES or READS_VALUES.intersection(op.tags)):
            self.listening = False
        if not self.listening:
            return op(*args, **kwargs)
        if op is torch.ops.aten.lift_fresh.default:
            op = torch.ops.aten.clone.default  # a literal tensor must start afresh each time
        if (
            op.is_view
            or torch.Tag.inplace_view in op.tags
            or op.overloadpacket.__name__ in _NO_WORK
        ):
            result = op(*args, **kwargs)
        else:
            result = self.record(self.program, op, args, kwargs)
        if not op.is_view and not op._schema.is_mutable:
            map_tensors(self._count, result)
        return result

    def _count(self, tensor: Tensor) -> None:
        self.bytes += tensor.nbytes + _BYTES_PER_TENSOR


class _Guard(TorchFunctionMode):
    """Catches the ways to read a tensor that the recorder cannot see."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.recorder.listening and getattr(func, "__name__", "") in _LEAVES_TORCH:
            self.recorder.listening = False
        return func(*args, **(kwargs or {}))


def launch(function: Callable[..., Any], *args: Any, as_numpy: bool = False) -> None:
    """Call something that is not torch, such as a kernel or an env, as one recorded step.

    It must deliver its results by writing into memory that stays in place.
    """
    recorder = getattr(_thread, "recorder", None)
    recording = recorder is not None and recorder.listening
    if recorder is not None:
        recorder.listening = False
    if as_numpy:
        args = map_tensors(lambda tensor: tensor.detach().numpy(), args)
    function(*args)
    if recorder is not None and recording:
        recorder.program.call(partial(function, *args), already_run=True)
        recorder.listening = True


@dataclass
class _Tape:
    program: Any  # None if the function cannot be replayed
    steps: list[Callable[[], Any]]
    inputs: list[Tensor]
    result: Any


class Replayed:
    """Wraps a function of tensors, with one recording per set of shapes and other arguments.

    Calls that share a recording return the same tensors, overwritten, so that another
    recording can rely on where they are.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        # Imported here, so that a GPU run or a loaded policy does not need numba.
        from seedbed.agents.fused import translate

        self.function, self.translator = function, translate
        self.tapes: dict[tuple[Any, ...], _Tape] = {}

    def __call__(self, *args: Any) -> Any:
        key = tuple(arg.shape if isinstance(arg, Tensor) else arg for arg in args)
        tape = self.tapes.get(key)
        with np.errstate(all="ignore"):  # like torch, let NaN pass in silence
            if tape is None:
                tape = self.tapes[key] = self._record(args)
            elif tape.program is None:
                map_tensors(Tensor.copy_, tape.result, self.function(*args))
            else:
                for fixed, arg in zip(tape.inputs, args, strict=True):
                    if isinstance(arg, Tensor):
                        fixed.copy_(arg)
                for step in tape.steps:
                    step()
        return tape.result

    def _record(self, args: tuple[Any, ...]) -> _Tape:
        args = map_tensors(partial(Tensor.clone, memory_format=torch.contiguous_format), args)
        outer = getattr(_thread, "recorder", None)  # an env records within a rollout's recording
        recorder = _thread.recorder = _Recorder(self.translator)
        try:
            with _Guard(recorder), recorder:
                result = self.function(*args)
        finally:
            _thread.recorder = outer
        if not recorder.listening:
            return _Tape(None, [], [], result)
        return _Tape(recorder.program, recorder.program.steps(), list(args), result)
