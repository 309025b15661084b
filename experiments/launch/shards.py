"""Cut runs into shards: batches that each train in one process."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from seedbed.agents.algorithm import Algorithm
from seedbed.agents.cloning.settings import DatasetSettings
from seedbed.agents.ops import ranks
from seedbed.agents.saving.checkpoints import decode_checkpoint
from seedbed.agents.saving.keys import ranks_of
from seedbed.agents.settings.core import Settings, changed
from seedbed.agents.settings.replay import ReplaySettings
from seedbed.agents.settings.teams import play_settings
from seedbed.agents.settings.testing import episodes_per_test
from seedbed.envs.errors import UsageError
from seedbed.envs.source import EnvSource
from seedbed.experiments.launch.costs import MAX_CPU_RUNS, runs_in_cache
from seedbed.experiments.launch.machines import Machine, usable_cores
from seedbed.experiments.launch.memory import (
    WORKER_BYTES,
    available_bytes,
    buffer_bytes,
    bytes_loaded,
    bytes_of_lineup,
    bytes_per_worker,
    is_memory_limited,
)
from seedbed.experiments.planning.job import Job, Run
from seedbed.experiments.storage.files import to_json
from seedbed.marl.competitive.lineup import Lineup

_COPIES_OF_A_DATASET = 2  # one on its way to the worker


@dataclass(frozen=True)
class Shard:
    """Runs that train together, along the run axis of one trainer."""

    algorithm: Algorithm
    env: EnvSource
    runs: Sequence[Run]
    jobs: Sequence[int]  # for each run, the job that it belongs to
    device: str
    memory: int  # an estimate, in bytes
    cores: int = 1  # it gets several if there are fewer shards than cores
    test_env: EnvSource | None = None  # as in `Job`
    is_watched: bool = False  # it asks at each row whether its runs go on
    lineup: Lineup = field(default_factory=Lineup)

    @property
    def replay_settings(self) -> list[ReplaySettings]:
        """Of each team that has replay buffers."""
        return self.lineup.replay_settings(self.env.spaces, self.runs[0].settings)

    @property
    def has_buffers(self) -> bool:
        return bool(self.replay_settings)

    @property
    def pools_opponents(self) -> bool:
        """Whether episode_return is a mean over teams that compete."""
        return self.lineup.has_rival_learners(self.env.spaces, self.runs[0].settings)

    @cached_property
    def start(self) -> int:
        """The latest iteration at which every run has a checkpoint."""
        return max(set.intersection(*({0, *run.saved} for run in self.runs)))


@dataclass(frozen=True)
class Capacity:
    """What shards are cut to fit."""

    workers: int
    bytes: int  # free on one machine
    per_machine: int  # the workers that share those bytes
    loaded: int = 0  # bytes that a lone worker needs less, since it is this very process
    is_limited: bool = False  # whether a job or container limits the bytes, and not the machine


@dataclass(frozen=True)
class _Compatible:
    """Runs that may share a shard, since they differ only in their seeds and per-run settings."""

    job: Job  # of the first run. The others' jobs have the same algorithm and env
    runs: list[Run]
    jobs: list[int]  # as in `Shard`
    device: str

    @cached_property
    def run_bytes(self) -> int:
        return _bytes_per_rank(self.job, self.runs[0].settings, self.device)

    @cached_property
    def worker_bytes(self) -> int:
        first = self.runs[0]
        of_data = _COPIES_OF_A_DATASET * first.data.n_bytes if first.data else 0
        return _worker_bytes(self.job, first.settings, self.device) + of_data


def local_capacity(machine: Machine) -> Capacity:
    if ranks.size > 1:
        workers = 1
    else:
        workers = machine.workers or (usable_cores() if machine.device == "cpu" else 1)
    free = available_bytes(machine.device)
    if machine.device != "cpu":
        return Capacity(workers, free, workers)
    return Capacity(workers, free, workers, bytes_loaded(), is_memory_limited())


def cut_shards(jobs: Sequence[Job], capacity: Capacity, device: str) -> tuple[list[Shard], int]:
    """The shards, and how many of them can train at once. Runs of different jobs may share one."""
    groups = _compatible_runs(jobs, device)
    if not groups:
        return [], 1
    for group in groups:
        _check_ranks(group.job, group.runs[0])

    largest = max(groups, key=lambda group: group.worker_bytes + group.run_bytes)
    least_bytes = largest.worker_bytes + largest.run_bytes  # for a worker that can take any run
    if least_bytes > capacity.bytes:  # no new process would fit, but this one may
        capacity = replace(capacity, workers=1, bytes=capacity.bytes + capacity.loaded)
    if least_bytes > capacity.bytes:
        where = " within the limit of this job or container" if capacity.is_limited else ""
        raise UsageError(
            f"One run would need about {least_bytes / 2**30:,.1f} GB of memory, and "
            f"{capacity.bytes / 2**30:,.1f} GB is free{where}. "
            + _remedy(largest.job, largest.runs[0].settings, capacity.bytes, device)
        )
    per_machine = min(capacity.per_machine, capacity.bytes // least_bytes)
    workers = max(1, capacity.workers * per_machine // capacity.per_machine)

    shards = []
    for group in groups:
        bytes_for_runs = capacity.bytes // per_machine - group.worker_bytes
        count = _count_shards(group, bytes_for_runs, workers, device)
        shards += _split(group, count, device)
    workers = min(workers, len(shards))
    cores = max(1, capacity.per_machine // workers) if device == "cpu" else 1
    return [replace(shard, cores=cores) for shard in shards], workers


def _compatible_runs(jobs: Sequence[Job], device: str) -> list[_Compatible]:
    groups: dict[Hashable, _Compatible] = {}
    parts = [(index, part) for index, whole in enumerate(jobs) for part in whole.by_env()]
    for index, job in parts:
        envs = (_identity(job.env), job.test_env and _identity(job.test_env))
        teams = to_json(job.teams.records)
        for run in job.runs:
            # A continued run stays with those of its earlier shard, `run.batch`, since a batch of
            # another size could round differently.
            start = (job.start_from, run.start)
            steps_from = (envs, run.data and run.data.digest)
            key = (id(job.algorithm), steps_from, run.settings.structure(), run.batch, start, teams)
            group = groups.setdefault(key, _Compatible(job, runs=[], jobs=[], device=device))
            group.runs.append(run)
            group.jobs.append(index)
    return list(groups.values())


def _identity(env: EnvSource) -> Hashable:
    # JSON cannot tell a tuple from a list, and a repr leaves out the middle of a large array.
    arguments = (repr(env.kwargs), to_json(dict(env.kwargs)))
    return env.name, env.backend, arguments, env.spaces.adapter_version


def _count_shards(group: _Compatible, bytes_for_runs: int, workers: int, device: str) -> int:
    most_runs = bytes_for_runs // group.run_bytes  # in one shard
    if device == "cpu":
        most_runs = min(most_runs, MAX_CPU_RUNS)
    if group.job.env.one_at_a_time:
        most_runs = 1
    if group.runs[0].batch:  # continued runs are split only if they no longer fit
        return math.ceil(len(group.runs) / most_runs)
    if device == "cpu":
        most_runs = min(most_runs, runs_in_cache(group.runs[0].settings, group.job.env))
    # Every worker gets as many shards as the others, so that they end together.
    per_worker = math.ceil(len(group.runs) / (most_runs * workers))
    return min(len(group.runs), per_worker * workers)


def even_parts(n_runs: int, count: int) -> list[slice]:
    """`count` parts, whose sizes differ by one run at most."""
    return [slice(k * n_runs // count, (k + 1) * n_runs // count) for k in range(count)]


def _split(group: _Compatible, count: int, device: str) -> list[Shard]:
    shards = []
    for part in even_parts(len(group.runs), count):
        runs = tuple(group.runs[part])
        memory = group.worker_bytes + len(runs) * group.run_bytes
        algorithm = replace(group.job.algorithm, callback=None)  # the launching process calls that
        shard = Shard(algorithm, group.job.env, runs, group.jobs[part], device, memory)
        shards.append(replace(shard, test_env=group.job.test_env, lineup=group.job.teams.lineup))
    return shards


def _bytes_per_rank(job: Job, settings: Settings, device: str) -> int:
    """What one run needs in each process that has a share of it."""
    return bytes_of_lineup(job.teams.lineup, settings, job.env, job.algorithm, device) // ranks.size


def _worker_bytes(job: Job, settings: Settings, device: str) -> int:
    if device != "cpu":
        return WORKER_BYTES
    teams = job.teams.lineup.learning_teams(job.env.spaces)
    needs = [
        bytes_per_worker(x.player.settings_in(settings), replace(job.env, spaces=x.spaces))
        for x in teams
    ]
    return WORKER_BYTES + sum(need - WORKER_BYTES for need in needs)


def _remedy(job: Job, settings: Settings, available: int, device: str) -> str:
    """Advice for a run that does not fit into the available bytes."""
    if available <= WORKER_BYTES:
        return "No setting would make it fit; it needs more memory."
    if isinstance(settings, DatasetSettings):
        return "Lower dataset_episodes, minibatch_size, n_eval_episodes or the layer widths."
    if 2 * buffer_bytes(settings, job.env) > _bytes_per_rank(job, settings, device):
        return _remedy_for_a_buffer(job, settings, available, device)
    fewer = settings
    while fewer.n_envs > 1:
        fewer = replace(fewer, n_envs=fewer.n_envs // 2)
        if WORKER_BYTES + _bytes_per_rank(job, fewer, device) <= available:
            return (
                f"It would fit with n_envs {fewer.n_envs:,}. Or lower n_steps, or spread the envs "
                "over machines with --distributed."
            )
    episodes = "n_eval_episodes"
    if episodes_per_test(settings) > settings.n_eval_episodes:
        episodes = "n_test_episodes"
    return f"Lower n_steps, minibatch_size, {episodes} or the layer widths."


def _remedy_for_a_buffer(job: Job, settings: Settings, available: int, device: str) -> str:
    size = min(settings[ReplaySettings].buffer_size, settings.total_steps)
    while (size := size // 2) >= settings.steps_per_iteration:
        smaller = changed(settings, {"buffer_size": size})
        if _worker_bytes(job, smaller, device) + _bytes_per_rank(job, smaller, device) <= available:
            return f"Most of that is for its replay buffer. It would fit with buffer_size {size:,}."
    return "Lower buffer_size, and also n_envs, minibatch_size or the layer widths."


def _check_ranks(job: Job, run: Run) -> None:
    """A run must divide evenly over the ranks, and go on with as many as it began with."""
    if ranks.size > 1 and isinstance(run.settings, ReplaySettings):
        raise UsageError(
            "--distributed cannot share out a replay buffer. Spread the seeds with --ray instead."
        )
    if ranks.size > 1 and run.data:
        raise UsageError(
            "--distributed shares out a run's envs, and cloning plays none. Spread the seeds with "
            "--ray instead."
        )
    if ranks.size > 1 and (job.teams.records or play_settings(run.settings).pool_size):
        raise UsageError(
            "--distributed cannot share out a pool, or teams that play apart. Spread the seeds "
            "with --ray instead."
        )
    for name in ("n_envs", "minibatch_size"):
        if (getattr(run.settings, name) or 0) % ranks.size:
            raise UsageError(f"{name} must be a multiple of the {ranks.size} ranks.")
    if run.saved:
        content = next(iter(run.saved.values()))
        before = ranks_of(decode_checkpoint(content, run.number))
        if before != ranks.size:
            how = f"--distributed on {before} ranks" if before > 1 else "one process"
            raise UsageError(f"These runs were trained with {how}, and must go on that way.")
