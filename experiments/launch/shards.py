"""Cut runs into shards: batches that each train in one process."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from seedbed.agents.algorithm import Algorithm
from seedbed.agents.ops import ranks
from seedbed.agents.saving.checkpoints import decode_checkpoint
from seedbed.agents.settings.core import Settings
from seedbed.envs.errors import UsageError
from seedbed.envs.source import EnvSource
from seedbed.experiments.launch.machines import Machine, usable_cores
from seedbed.experiments.launch.memory import (
    WORKER_BYTES,
    available_bytes,
    bytes_loaded,
    bytes_per_run,
    is_memory_limited,
)
from seedbed.experiments.planning.plan import Job, Run

# On a CPU a larger batch is no faster per run, as it falls out of the cache.
MAX_CPU_RUNS = 32


@dataclass(frozen=True)
class Shard:
    algorithm: Algorithm
    env: EnvSource
    runs: Sequence[Run]
    jobs: Sequence[int]  # for each run, the job that it belongs to
    device: str
    memory: int  # an estimate, in bytes
    cores: int = 1  # more if there are fewer shards than cores

    @cached_property
    def start(self) -> int:
        """The latest iteration at which every run has a checkpoint."""
        return max(set.intersection(*({0, *run.saved} for run in self.runs)))


@dataclass(frozen=True)
class Capacity:
    """What shards are cut to fit."""

    workers: int
    bytes: int  # of one machine
    per_machine: int  # workers that share those
    loaded: int = 0  # bytes that a lone worker needs less, since it is this very process
    is_limited: bool = False  # by a job or container, and not by the machine


def local_room(machine: Machine) -> Capacity:
    workers = machine.workers or (usable_cores() if machine.device == "cpu" else 1)
    workers = 1 if ranks.size > 1 else workers
    free = available_bytes(machine.device)
    if machine.device != "cpu":
        return Capacity(workers, free, workers)
    return Capacity(workers, free, workers, bytes_loaded(), is_memory_limited())


def cut_shards(jobs: Sequence[Job], room: Capacity, device: str) -> tuple[list[Shard], int]:
    """The shards, and how many of them can train at once. Runs of different jobs may share one."""
    batches: dict[Any, list[tuple[int, Run]]] = defaultdict(list)
    for index, job in enumerate(jobs):
        env = (job.env.name, job.env.backend, repr(job.env.kwargs), job.env.spaces.adapter_version)
        for run in job.runs:
            # Continued runs keep their company, since another batch could round differently.
            key = (id(job.algorithm), env, run.settings.structure(), run.batch, job.start_from)
            batches[key].append((index, run))
    if not batches:
        return [], 1
    members = list(batches.values())
    firsts = [(jobs[index], run) for (index, run), *_ in members]
    for _, run in firsts:
        _check_ranks(run)
    needs = [
        bytes_per_run(run.settings, job.env, job.algorithm) // ranks.size for job, run in firsts
    ]

    least = WORKER_BYTES + max(needs)
    if least > room.bytes:  # no new process would fit, but this one may
        room = replace(room, workers=1, bytes=room.bytes + room.loaded)
    if least > room.bytes:
        job, run = firsts[needs.index(max(needs))]
        where = " within the limit of this job or container" if room.is_limited else ""
        raise UsageError(
            f"One run would need about {least / 2**30:,.1f} GB of memory, and "
            f"{room.bytes / 2**30:,.1f} GB is free{where}. "
            + _remedy(job, run.settings, room.bytes)
        )
    sharing = min(room.per_machine, room.bytes // least)
    workers = max(1, room.workers * sharing // room.per_machine)

    shards = []
    for batch, need in zip(members, needs, strict=True):
        most = (room.bytes // sharing - WORKER_BYTES) // need
        most = min(most, MAX_CPU_RUNS) if device == "cpu" else most
        most = 1 if jobs[batch[0][0]].env.one_at_a_time else most
        rounds = -(-len(batch) // (most * workers))
        count = min(len(batch), rounds * workers)  # equal shares, so that workers end together
        count = -(-len(batch) // most) if batch[0][1].batch else count
        job = jobs[batch[0][0]]
        for k in range(count):
            part = batch[k * len(batch) // count : (k + 1) * len(batch) // count]
            indices, runs = zip(*part, strict=True)
            memory = WORKER_BYTES + len(runs) * need
            algorithm = replace(job.algorithm, callback=None)  # that stays in this process
            shards.append(Shard(algorithm, job.env, runs, indices, device, memory))
    workers = min(workers, len(shards))
    cores = max(1, room.per_machine // workers) if device == "cpu" else 1
    return [replace(shard, cores=cores) for shard in shards], workers


def _remedy(job: Job, settings: Settings, available: int) -> str:
    if available <= WORKER_BYTES:
        return "No setting would make it fit; it needs more memory."
    fewer = settings
    while fewer.n_envs > 1:
        fewer = replace(fewer, n_envs=fewer.n_envs // 2)
        if WORKER_BYTES + bytes_per_run(fewer, job.env, job.algorithm) // ranks.size <= available:
            return (
                f"It would fit with n_envs {fewer.n_envs:,}. Or lower n_steps, or spread the envs "
                "over machines with --distributed."
            )
    return "Lower n_steps, minibatch_size, n_eval_episodes or the layer widths."


def _check_ranks(run: Run) -> None:
    for name in ("n_envs", "minibatch_size"):
        if (getattr(run.settings, name) or 0) % ranks.size:
            raise UsageError(f"{name} must be a multiple of the {ranks.size} ranks.")
    for content in list(run.saved.values())[:1]:
        before = int(decode_checkpoint(content, run.number).get("ranks", 1))
        if before != ranks.size:
            how = f"--distributed on {before} ranks" if before > 1 else "one process"
            raise UsageError(f"These runs were trained with {how}, and must go on that way.")
