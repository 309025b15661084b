"""Where training runs."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from seedbed.agents.ops import ranks
from seedbed.agents.settings.kinds import COUNT
from seedbed.envs.errors import UsageError
from seedbed.experiments.catalog import ALGORITHMS
from seedbed.experiments.launch import cgroups
from seedbed.experiments.planning.plan import Job


@dataclass(frozen=True)
class Machine:
    """The arguments of `train` that say where it runs, checked."""

    workers: int | None = None
    device: str = "auto"
    quiet: bool = False
    ray: str | None = None  # a cluster's address

    def __post_init__(self) -> None:
        object.__setattr__(self, "device", read_device(self.device, is_here=self.ray is None))
        if self.workers is not None:
            object.__setattr__(self, "workers", COUNT.read("workers", self.workers))
        if self.ray and ranks.size > 1:
            raise UsageError("Choose between --ray and --distributed.")

    def chosen_for(self, jobs: Sequence[Job]) -> "Machine":
        """With "auto" resolved. A GPU is chosen only for code that is known to run on one."""
        if self.device != "auto":
            return self
        suits = all(job.env.suits_gpu and job.algorithm in ALGORITHMS.values() for job in jobs)
        has_gpu = self.ray is None and torch.cuda.device_count() > 0
        return replace(self, device="cuda" if suits and has_gpu else "cpu")


def read_device(device: str, is_here: bool = True) -> str:
    """The checked name of a device. One that `is_here`, and not on a cluster, must also exist."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(device)):
        raise UsageError(f"device must be auto, cpu, cuda or cuda:N, not {device!r}.")
    device = str(device)
    kind, _, index = device.partition(":")
    count = torch.cuda.device_count()
    if is_here and kind == "cuda" and int(index or 0) >= count:
        build = "" if torch.version.cuda else " This build of torch has no CUDA."
        raise UsageError(
            f"There is no device {device}: torch {torch.__version__} sees {count} GPUs.{build}"
        )
    return device


def usable_cores() -> int:
    """The cores that this process may run on, within the quota of its job or container."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min(cores, cgroups.cpu_limit() or cores)
