"""Spread the MLP of a single run over several cores.

The run's samples are cut into the same parts however many cores there are, so their number changes
no result.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

Kernel = Callable[..., None]

MAX_PARTS = 32
_MIN_SAMPLES_PER_PART = 128
_MIN_SAMPLES_WITHOUT_BACKWARD = 1024  # waking the threads costs more than a shorter pass does
_MAX_LOST_SECONDS = 0.03  # how far the threads may fall behind a single one
_PAUSE_SECONDS = 1.0  # how long they are then left unused

_n_cores = 1


@contextmanager
def using_cores(count: int) -> Iterator[None]:
    """The kernels that `on_cores` gives within the block use up to `count` threads."""
    global _n_cores
    _n_cores = count
    try:
        yield
    finally:
        _n_cores = 1


def cores_in_use() -> int:
    return _n_cores


def n_parts(n_runs: int, n_samples: int, has_backward: bool) -> int:
    """Into how many equal parts each run's samples are cut: a power of two."""
    if n_runs != 1 or (n_samples < _MIN_SAMPLES_WITHOUT_BACKWARD and not has_backward):
        return 1
    parts = 1
    while parts < MAX_PARTS:
        doubled = 2 * parts
        if n_samples % doubled or n_samples < doubled * _MIN_SAMPLES_PER_PART:
            break
        parts = doubled
    return parts


def on_cores(name: str, parts: int) -> Kernel:
    """The MLP's "forward" or "backward" kernel, with threads if there are cores and parts."""
    # Kernels are compiled on import, so each module is imported only once it is needed.
    from seedbed.agents.accel.cpu.layers import mlp_kernels

    if parts == 1 or _n_cores == 1:
        return getattr(mlp_kernels, name)
    import numba

    # Starting numba's threads resets the count of the OpenMP runtime that torch shares.
    torch_threads = torch.get_num_threads()
    from seedbed.agents.accel.cpu.layers import threaded_kernels

    numba.set_num_threads(min(_n_cores, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(torch_threads)
    return _WhileFaster(getattr(threaded_kernels, name), getattr(mlp_kernels, name))


class _WhileFaster:
    """Calls the threaded kernel for as long as it beats the serial one.

    On a busy machine, threads that wait for each other are far slower than a single thread.
    """

    def __init__(self, threaded: Kernel, serial: Kernel) -> None:
        self.threaded = threaded
        self.serial = serial
        self.serial_seconds = 0.0  # of the latest serial call, and 0 before the first
        self.lost_seconds = 0.0
        self.paused_until = 0.0

    def __call__(self, *args: object) -> None:
        began = time.perf_counter()
        if not self.serial_seconds or began < self.paused_until:
            self.serial(*args)
            self.serial_seconds = time.perf_counter() - began
            return
        self.threaded(*args)
        ended = time.perf_counter()
        self.lost_seconds = max(0.0, self.lost_seconds + ended - began - self.serial_seconds)
        if self.lost_seconds > _MAX_LOST_SECONDS:
            self.lost_seconds = 0.0
            self.paused_until = ended + _PAUSE_SECONDS
