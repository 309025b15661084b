"""The cores of a lone run. Its samples are cut into the same parts however many there are, so
their number changes no result.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

MAX_PARTS, _LEAST_SAMPLES = 32, 128
_PATIENCE, _REST = 0.03, 1.0  # seconds

_count = 1


@contextmanager
def using_cores(count: int) -> Iterator[None]:
    global _count
    _count = count
    try:
        yield
    finally:
        _count = 1


def n_parts(n_runs: int, n_samples: int) -> int:
    parts = 1
    while n_runs == 1 and parts < MAX_PARTS and n_samples % (2 * parts) == 0:
        if n_samples < 2 * parts * _LEAST_SAMPLES:
            break
        parts *= 2
    return parts


def on_cores(name: str, parts: int) -> Any:
    """One of the MLP's kernels."""
    from seedbed.agents.accel.cpu import mlp_kernels

    if parts == 1 or _count == 1:
        return getattr(mlp_kernels, name)
    import numba

    # Starting numba's threads resets the count of the OpenMP runtime that torch shares.
    torch_threads = torch.get_num_threads()
    from seedbed.agents.accel.cpu import threaded_kernels

    numba.set_num_threads(min(_count, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(torch_threads)
    return _WhileFaster(getattr(threaded_kernels, name), getattr(mlp_kernels, name))


class _WhileFaster:
    """On a busy machine, threads that wait for each other crawl. Then it uses one for a while."""

    def __init__(self, threaded: Any, serial: Any) -> None:
        self.threaded, self.serial = threaded, serial
        self.serial_seconds, self.lost, self.resting_until = 0.0, 0.0, 0.0

    def __call__(self, *args: Any) -> None:
        began = time.perf_counter()
        if not self.serial_seconds or began < self.resting_until:
            self.serial(*args)
            self.serial_seconds = time.perf_counter() - began
            return
        self.threaded(*args)
        ended = time.perf_counter()
        self.lost = max(0.0, self.lost + ended - began - self.serial_seconds)
        if self.lost > _PATIENCE:
            self.lost, self.resting_until = 0.0, ended + _REST
