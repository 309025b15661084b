"""Phases of the loop as CUDA graphs. With small networks, kernel launches are what a GPU waits for.

`Captured` is to a GPU what `Replayed` is to the CPU, and has the same rules.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from seedbed.agents.fused.replay import READS_VALUES
from seedbed.agents.trees import map_tensors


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


class HostWatch(TorchDispatchMode):
    """Notes the operations that read a value on the host, or move data between devices."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[str] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports the compiler, which takes seconds

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, tensors = op(*args, **(kwargs or {})), list[Tensor]()
        map_tensors(tensors.append, (args, result))
        # A single number on the host travels as a kernel's argument, unless it is copied over.
        copies = op.overloadpacket.__name__ in ("copy_", "_to_copy")
        devices = {x.device for x in tensors if x.ndim or copies}
        masks = op is torch.ops.aten.index.Tensor and any(
            getattr(index, "dtype", None) == torch.bool for index in args[1]
        )
        reads = masks if op is torch.ops.aten.index.Tensor else READS_VALUES & {*op.tags}
        if reads or len(devices) > 1 or op is torch.ops.aten.lift_fresh.default:
            self.found.append(str(op))
        return result


@dataclass
class _Tape:
    inputs: tuple[Any, ...]
    result: Any
    is_capturable: bool
    graph: Any = None


class Captured:
    """The first call for a set of shapes runs as usual, which loads kernels and shows whether the
    function can be captured. The second captures it. Every call returns the same tensors.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.tapes: dict[tuple[Any, ...], _Tape] = {}

    def __call__(self, *args: Any) -> Any:
        key = tuple(arg.shape if isinstance(arg, Tensor) else arg for arg in args)
        if (tape := self.tapes.get(key)) is None:
            args = map_tensors(partial(Tensor.clone, memory_format=torch.contiguous_format), args)
            with HostWatch() as watch:
                result = self.function(*args)
            self.tapes[key] = _Tape(args, result, not watch.found)
            return result

        map_tensors(Tensor.copy_, tape.inputs, args)
        if not tape.is_capturable:
            self._run(tape)
            return tape.result
        if tape.graph is None:
            tape.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(tape.graph, stream=torch.cuda.current_stream()):
                self._run(tape)  # this only records
        tape.graph.replay()
        return tape.result

    def _run(self, tape: _Tape) -> None:
        # Graphs that were captured meanwhile read the first result's memory.
        map_tensors(Tensor.copy_, tape.result, self.function(*tape.inputs))
