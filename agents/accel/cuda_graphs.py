"""Phases of the loop as CUDA graphs. With small networks, kernel launches are what a GPU waits for.

`Captured` is to a GPU what `Recorded` is to the CPU, and has the same rules.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from seedbed.agents.accel.causes import Cause
from seedbed.agents.accel.guard import Guard
from seedbed.agents.accel.reads import reads_values, tensors_in, users_line
from seedbed.agents.accel.recording import Signature, copy_in, own_copies, signature_of
from seedbed.agents.accel.torch_internals import Args, DispatchMode, Kwargs, OpOverload
from seedbed.agents.accel.trees import copy_tensors

_thread = threading.local()


@contextmanager
def own_stream(device: str) -> Iterator[None]:
    """On a GPU, train on one side stream, since the default one cannot be captured.

    A simulator that is made in the block launches on it too, so nothing needs to wait for another.
    """
    if device == "cpu":
        yield
        return
    stream = torch.cuda.Stream(device)
    with torch.cuda.device(stream.device), torch.cuda.stream(stream):
        yield
    stream.synchronize()


class HostWatch(DispatchMode):
    """Notes the operations that read a value on the host, or move data between devices."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[Cause] = []
        self._on_host: list[Cause] = []
        self._uses_device = False

    @property
    def causes(self) -> list[Cause]:
        """A graph would also leave out whatever is computed on the host beside it."""
        return self.found + (self._on_host if self._uses_device else [])

    def run(self, op: OpOverload, args: Args, kwargs: Kwargs) -> object:
        result = op(*args, **kwargs)
        tensors = tensors_in((args, result))
        # A single number on the host travels as a kernel's argument, unless it is copied over.
        copies = op.overloadpacket.__name__ in ("copy_", "_to_copy")
        devices = {x.device for x in tensors if x.ndim or copies}
        if reads_values(op, args) or len(devices) > 1 or op is torch.ops.aten.lift_fresh.default:
            self.found.append(Cause(f"{op} needs the host", users_line()))
        elif not all(x.is_cpu for x in tensors):
            self._uses_device = True
        elif not self._on_host and (place := users_line()):
            self._on_host.append(Cause(f"{op} runs on the host", place))
        return result


@dataclass
class Capture:
    inputs: Args
    result: object
    graph: torch.cuda.CUDAGraph | None = None


class Captured:
    """The first call for a set of shapes runs as usual, which loads kernels and shows whether the
    function can be captured. The second captures it. Every call returns the same tensors.

    Once the guard has a cause, it only calls the function.
    """

    def __init__(self, function: Callable[..., object], guard: Guard | None = None) -> None:
        self.function = function
        self.guard = guard or Guard("this function", function)
        self.captures: dict[Signature, Capture] = {}

    def __call__(self, *args: object) -> object:
        # Graphs do not nest, so within another one the function's kernels join that.
        if self.guard.cause or getattr(_thread, "is_capturing", False):
            return self.function(*args)
        key = signature_of(args)
        capture = self.captures.get(key)
        if capture is None:
            return self.first_call(key, args)
        copy_in(capture.inputs, args)
        if capture.graph is None:
            capture.graph = torch.cuda.CUDAGraph()
            with _capturing(), torch.cuda.graph(capture.graph, stream=torch.cuda.current_stream()):
                # This only records. Graphs captured meanwhile read the first result's memory.
                copy_tensors(capture.result, self.function(*capture.inputs))
        capture.graph.replay()
        return capture.result

    def first_call(self, key: Signature, args: Args) -> object:
        args = own_copies(args)
        with _capturing(), HostWatch() as watch:
            result = self.function(*args)
        if watch.causes:
            self.guard.step_aside(watch.causes[0])
        self.guard.after_first_call(result)
        self.captures[key] = Capture(args, result)
        return result


class Pinned:
    """A function that cannot be captured, but whose results a graph reads.

    A graph keeps the addresses that it first saw, so each result is copied into the first one.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function
        self.results: dict[Signature, object] = {}

    def __call__(self, *args: object) -> object:
        result = self.function(*args)
        first = self.results.setdefault(signature_of(args), result)
        if first is not result:
            copy_tensors(first, result)
        return first


@contextmanager
def _capturing() -> Iterator[None]:
    _thread.is_capturing = True
    try:
        yield
    finally:
        _thread.is_capturing = False
