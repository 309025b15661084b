"""Cut runs into shards: batches that each train in one process."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from seedbed.agents.algorithms import Algorithm
from seedbed.agents.values import COUNT
from seedbed.envs.errors import UsageError
from seedbed.envs.source import EnvSource
from seedbed.experiments.training.memory import WORKER_BYTES, available_bytes, bytes_per_run
from seedbed.experiments.training.plan import Job, Run

# On a CPU a larger batch is no faster per run, as it falls out of the cache.
MAX_CPU_RUNS = 32


@dataclass(frozen=True)
class Shard:
    algorithm: Algorithm
    env: EnvSource
    runs: Sequence[Run]
    jobs: Sequence[int]  # for each run, the job that it belongs to
    device: str

    @cached_property
    def start(self) -> int:
        """The latest iteration at which every run has a checkpoint."""
        return max(set.intersection(*({0, *run.saved} for run in self.runs)))


def read_device(device: str) -> str:
    if not re.fullmatch(r"cpu|cuda(:\d+)?", str(device)):
        raise UsageError(f"device must be cpu, cuda or cuda:N, not {device!r}.")
    count = torch.cuda.device_count()
    if device != "cpu" and int(str(device).partition(":")[2] or 0) >= count:
        raise UsageError(
            f"There is no device {device}: torch {torch.__version__} sees {count} GPUs."
        )
    return str(device)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def read_workers(workers: int | None, device: str) -> int:
    if workers is None:
        return usable_cores() if device == "cpu" else 1
    return COUNT.read("workers", workers)


def cut_shards(jobs: Sequence[Job], workers: int | None, device: str) -> tuple[list[Shard], int]:
    """The shards, and how many of them can train at once. Runs of different jobs may share one."""
    device = read_device(device)
    workers = read_workers(workers, device)

    batches: dict[Any, list[tuple[int, Run]]] = defaultdict(list)
    for index, job in enumerate(jobs):
        env = (job.env.name, job.env.backend, repr(job.env.kwargs))
        for run in job.runs:
            # Continued runs keep their company, since another batch could round differently.
            key = (id(job.algorithm), env, run.settings.structure(), run.batch)
            batches[key].append((index, run))
    if not batches:
        return [], 1
    members = list(batches.values())
    firsts = [(jobs[index], run) for (index, run), *_ in members]
    needs = [bytes_per_run(run.settings, job.env, job.algorithm) for job, run in firsts]

    available, least = available_bytes(device), WORKER_BYTES + max(needs)
    if least > available:
        raise UsageError(
            f"One run would need about {least / 2**30:,.1f} GB of memory, and "
            f"{available / 2**30:,.1f} GB is free. Lower n_envs, n_steps, minibatch_size, "
            "n_eval_episodes or the layer widths."
        )
    workers = min(workers, available // least)

    shards = []
    for batch, need in zip(members, needs, strict=True):
        most = (available // workers - WORKER_BYTES) // need
        most = min(most, MAX_CPU_RUNS) if device == "cpu" else most
        rounds = -(-len(batch) // (most * workers))
        count = min(len(batch), rounds * workers)  # equal shares, so that workers end together
        count = -(-len(batch) // most) if batch[0][1].batch else count
        job = jobs[batch[0][0]]
        for k in range(count):
            part = batch[k * len(batch) // count : (k + 1) * len(batch) // count]
            indices, runs = zip(*part, strict=True)
            shards.append(Shard(job.algorithm, job.env, runs, indices, device))
    return shards, min(workers, len(shards))
