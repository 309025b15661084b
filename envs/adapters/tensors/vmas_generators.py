"""Random numbers for each run of VMAS, which has one set of generators for all its instances."""

import importlib
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


class RunGenerators:
    """Each run's own state of the generators that a scenario may draw from.

    VMAS keeps those of the host in one list, and sets them around each of its methods. On a GPU it
    draws straight from torch's global generator of that device.

    Args:
        device: on which the scenario is made.
    """

    def __init__(self, seeds: Sequence[int], device: str | torch.device) -> None:
        self._on_gpu = _global_gpu_generator(torch.device(device))
        before = self._get()
        self._states = [self._seeded(seed) for seed in seeds]
        self._set(before)

    @contextmanager
    def of_run(self, run: int) -> Iterator[None]:
        """Within the block, VMAS draws that run's numbers."""
        before = self._get()
        self._set(self._states[run])
        try:
            yield
        finally:
            self._states[run] = self._get()
            self._set(before)

    def position(self) -> object:
        """A value that is equal to an earlier one if nothing has been drawn in between."""
        of_torch, (_, key, *of_numpy), of_python, *of_gpu = self._get()
        tensors = [state.numpy().tobytes() for state in (of_torch, *of_gpu)]
        return tensors, key.tobytes(), of_numpy, of_python

    def _get(self) -> list[Any]:
        """The states of torch, NumPy and Python, as VMAS orders them, and then that of the GPU."""
        return [*_vmas_states(), *([self._on_gpu.get_state()] if self._on_gpu else [])]

    def _set(self, states: list[Any]) -> None:
        _vmas_states()[:] = states[:3]
        if self._on_gpu:
            self._on_gpu.set_state(states[3])

    def _seeded(self, seed: int) -> list[Any]:
        return [
            torch.Generator().manual_seed(seed).get_state(),
            np.random.RandomState(seed).get_state(),
            random.Random(seed).getstate(),
            *([self._on_gpu.manual_seed(seed).get_state()] if self._on_gpu else []),
        ]


def _vmas_states() -> list[Any]:
    return importlib.import_module("vmas.simulator.environment").Environment.vmas_random_state


def _global_gpu_generator(device: torch.device) -> torch.Generator | None:
    if device.type != "cuda":
        return None
    torch.cuda.init()
    index = torch.cuda.current_device() if device.index is None else device.index
    return torch.cuda.default_generators[index]
