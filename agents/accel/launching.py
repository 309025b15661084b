"""How code that is not torch, such as a kernel or an env, takes part in a recording."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Protocol

import numpy as np
from torch import Tensor

from seedbed.agents.accel.trees import map_tensors


class Recorder(Protocol):
    is_paused: bool

    def is_listening(self) -> bool: ...

    def add_step(self, step: Callable[[], object]) -> None:
        """The step has just run, and every rerun is to call it."""


class _Thread(threading.local):
    recorder: Recorder | None = None


_thread = _Thread()


def launch(function: Callable[..., object], *args: object, as_numpy: bool = False) -> None:
    """Call a function now, and again in each rerun of the recording that is being made, if any.

    It must deliver its results by writing into memory that stays in place.
    """
    with unrecorded() as recorder:
        step = partial(function, *(map_tensors(_as_numpy, args) if as_numpy else args))
        step()
    if recorder:
        recorder.add_step(step)


@contextmanager
def unrecorded() -> Iterator[Recorder | None]:
    """A rerun leaves the block out. It yields the recorder that it has paused, if any."""
    recorder = listening_recorder()
    if recorder is None:
        yield None
        return
    recorder.is_paused = True
    try:
        yield recorder
    finally:
        recorder.is_paused = False


@contextmanager
def launching_into(recorder: Recorder) -> Iterator[None]:
    outer = _thread.recorder  # an env makes its own recordings within a rollout's
    _thread.recorder = recorder
    try:
        yield
    finally:
        _thread.recorder = outer


def listening_recorder() -> Recorder | None:
    recorder = _thread.recorder
    return recorder if recorder is not None and recorder.is_listening() else None


def _as_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.detach().numpy()
