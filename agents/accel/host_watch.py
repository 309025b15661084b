"""Finds what a CUDA graph could not repeat: whatever a phase needs the host, the CPU, for."""

import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from seedbed.agents.accel.causes import Cause
from seedbed.agents.accel.reads import (
    NO_MEMORY,
    leaves,
    memory_of,
    reads_values,
    tensors_in,
    users_line,
)
from seedbed.agents.accel.torch_internals import Args, DispatchMode, Kwargs, OpOverload

_WAITED = "called a synchronizing CUDA operation"  # torch's warning in its sync debug mode


@contextmanager
def when_the_host_waits(reaction: Literal["warn", "error"]) -> Iterator[None]:
    """Within the block, torch reacts so to anything that would make the host wait for a GPU."""
    if not torch.cuda.is_initialized():
        yield
        return
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that this mode is a prototype
        torch.cuda.set_sync_debug_mode(reaction)
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


class HostWatch(DispatchMode):
    """Notes the operations that read a value on the host, or move data between devices.

    It also notes the random generators that they draw from, which a graph must be told of.
    """

    def __init__(self) -> None:
        super().__init__()
        self.found: list[Cause] = []
        self.generators: set[torch.Generator] = set()
        self._on_host: list[Cause] = []
        self._uses_device = False
        self._latest: OpOverload | None = None

    @property
    def causes(self) -> list[Cause]:
        """A graph would also leave out whatever is computed on the host beside it."""
        return self.found + (self._on_host if self._uses_device else [])

    def run(self, op: OpOverload, args: Args, kwargs: Kwargs) -> object:
        self._latest = op
        result = op(*args, **kwargs)
        self.generators.update(x for x in leaves((args, kwargs)) if isinstance(x, torch.Generator))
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

    @contextmanager
    def noting_waits(self) -> Iterator[None]:
        """Also note the reads inside an operation, as in `x[mask] = y` and `torch.linalg.solve`.

        `run` cannot see those, but torch can warn whenever the host waits for a GPU.
        """
        show_others = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], file: str, *more: object) -> None:
            if _WAITED in str(message):
                self._note_wait(file)
            else:
                show_others(message, category, file, *more)  # type: ignore[arg-type]

        with warnings.catch_warnings():
            warnings.filterwarnings("always", f".*{_WAITED}")
            warnings.showwarning = show  # type: ignore[assignment]
            with when_the_host_waits("warn"):
                yield

    def _note_wait(self, file: str) -> None:
        """torch warns when the call in `file` returns. A backward pass is one such call."""
        is_backward = Path(file).parent == Path(torch.autograd.__file__).parent
        operation = "an operation of the backward pass" if is_backward else self._latest
        self.found.append(Cause(f"{operation} needs the host", users_line()))


class CaptureWatch(DispatchMode):
    """Follows a capture, to tell which operation has failed and which new tensors are kept."""

    def __init__(self) -> None:
        super().__init__()
        self.failed: Cause | None = None
        self._new_memory: set[int] = set()
        self._new_tensors: list[tuple[weakref.ref[Tensor], OpOverload]] = []

    def run(self, op: OpOverload, args: Args, kwargs: Kwargs) -> object:
        try:
            result = op(*args, **kwargs)
        except RuntimeError:
            self.failed = self.failed or Cause(str(op), users_line())
            raise
        taken = {NO_MEMORY, *map(memory_of, tensors_in((args, kwargs)))}
        for tensor in tensors_in(result):
            memory = memory_of(tensor)
            if memory not in taken:
                self._new_memory.add(memory)
            if memory in self._new_memory:  # a view of a new tensor counts too
                self._new_tensors.append((weakref.ref(tensor), op))
        return result

    def kept(self) -> OpOverload | None:
        """The first operation whose new result Python still holds."""
        return next((op for tensor, op in self._new_tensors if tensor() is not None), None)
