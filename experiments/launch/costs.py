"""A rough estimate of how long jobs take on the CPU and on a GPU, for `device="auto"`.

On either, the time is a fixed cost for each env step and minibatch, plus the networks' arithmetic.
The runs of a batch share the fixed cost. So a GPU, with the larger fixed cost and the faster
arithmetic, wins once there are many seeds, many envs or large networks.

The CPU's figures are rounded from results/speed.md. The GPU's were set to agree roughly with an
H100, but for its start-up time. `seedbed bench device` sets the estimate beside real timings.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from seedbed.agents.experience.policy_groups import policy_groups
from seedbed.agents.ops import ranks
from seedbed.agents.settings.core import Settings, rollout_length
from seedbed.agents.settings.replay import ReplaySettings
from seedbed.envs.source import EnvSource
from seedbed.experiments.planning.job import Job
from seedbed.marl.critic import fit_to

# On a CPU a larger batch is no faster per run, as it falls out of the cache.
MAX_CPU_RUNS = 32
_CACHED_OBSERVATIONS = 2**20  # numbers in a batch's rollout; beyond them each run gets slower

_CORE_FLOPS = 40e9  # per second
_CPU_CALL_SECONDS = 25e-6  # a recorded env step or minibatch, beside its arithmetic
_CPU_OPERATION_SECONDS = 4e-6  # one operation of a tensor env

_GPU_FLOPS = 4e12  # per second; narrow layers stay far below a card's peak
_GPU_START_SECONDS = 5.0  # starting CUDA, loading kernels and capturing graphs
_GRAPH_LAUNCH_SECONDS = 2.5e-6  # of one kernel within a CUDA graph
_PYTHON_LAUNCH_SECONDS = 20e-6  # of one that Python launches
_CAPTURE_SECONDS = 160e-6  # of one that is captured, in the two watched calls which that takes

_LAUNCHES_PER_MINIBATCH = 100
_LAUNCHES_PER_STEP = 25  # to act and to store the step
_OPERATIONS_PER_TENSOR_ENV = 50  # in one step of one instance


@dataclass(frozen=True)
class _Work:
    """Of runs that can train in one batch, over all their iterations."""

    job: Job
    settings: Settings
    n_runs: int

    @property
    def steps(self) -> int:
        """The calls of the env, each of which steps all its copies."""
        if not self.job.algorithm.family.plays_episodes:
            return 0
        return self.settings.n_iterations * rollout_length(self.settings)

    @property
    def minibatches(self) -> int:
        if isinstance(self.settings, ReplaySettings):
            return self.settings.n_iterations * self.settings.gradient_steps_per_update
        per_epoch = 0
        for group in policy_groups(self.job.env.spaces, self.settings):
            n_samples = self.settings.steps_per_iteration * group.n_agents
            per_epoch += math.ceil(n_samples / (self.settings.minibatch_size or n_samples))
        return round(self.settings.n_iterations * self._n_epochs * per_epoch)

    @property
    def flops(self) -> float:
        """On one rank. A sample takes one pass to collect, and three per epoch to learn from."""
        algorithm = fit_to(self.job.algorithm, self.job.env.spaces)
        groups = policy_groups(self.job.env.spaces, self.settings)
        products = 0.0  # for each env step
        for group in groups:
            footprint = algorithm.footprint(self.settings, group)
            learning = 3 * self._n_epochs * (footprint.parameters + footprint.products)
            products += group.n_agents * (footprint.parameters + learning)
        return 2 * products * self.n_runs * self.settings.total_steps / ranks.size

    def env_operations(self, n_batches: int) -> int:
        """A native env's step is one kernel. A tensor env has many, and may loop over the runs."""
        env = self.job.env
        if env.backend != "tensor":
            return 0
        n_instances = self.n_runs if env.loops_over_seeds else n_batches
        return self.steps * n_instances * _OPERATIONS_PER_TENSOR_ENV

    @property
    def is_capturable(self) -> bool:
        """A native env is. A tensor env counts if its class says so."""
        factory = self.job.env.factory
        return factory is None or bool(getattr(factory.func, "capturable", False))

    @property
    def _n_epochs(self) -> float:
        """How often a sample is learnt from."""
        if isinstance(self.settings, ReplaySettings):
            return self.settings.replay_ratio
        of_the_critic = getattr(self.settings, "n_critic_updates", 1)
        return getattr(self.settings, "n_epochs", of_the_critic)


def runs_in_cache(settings: Settings, env: EnvSource) -> int:
    """The size of a batch that a CPU trains fastest."""
    if env.backend != "native":  # such an env may cost much for each call, which its runs share
        return MAX_CPU_RUNS
    numbers = settings.steps_per_iteration * env.spaces.n_agents * env.spaces.observations.size
    return min(max(_CACHED_OBSERVATIONS // numbers, 1), MAX_CPU_RUNS)


def cpu_seconds(jobs: Sequence[Job], cores: int) -> float:
    """Each core trains a batch of its own, so a lone run has one core."""
    works = _works(jobs)
    total = 0.0
    for work in works:
        most_runs = runs_in_cache(work.settings, work.job.env)
        n_batches = max(min(cores, work.n_runs), math.ceil(work.n_runs / most_runs))
        total += n_batches * (work.steps + work.minibatches) * _CPU_CALL_SECONDS
        total += work.env_operations(n_batches) * _CPU_OPERATION_SECONDS
        total += work.flops / _CORE_FLOPS
    return total / min(cores, sum(work.n_runs for work in works))


def gpu_seconds(jobs: Sequence[Job]) -> float:
    """One batch after another, each of all the runs that can share one."""
    total = _GPU_START_SECONDS
    for work in _works(jobs):
        has_graphs = work.settings.cuda_graphs and ranks.size == 1
        in_update = _GRAPH_LAUNCH_SECONDS if has_graphs else _PYTHON_LAUNCH_SECONDS
        in_rollout = in_update if work.is_capturable else _PYTHON_LAUNCH_SECONDS
        of_rollouts = work.steps * _LAUNCHES_PER_STEP + work.env_operations(1)
        total += of_rollouts * in_rollout
        if has_graphs and work.is_capturable:
            total += of_rollouts / work.settings.n_iterations * _CAPTURE_SECONDS
        total += work.minibatches * _LAUNCHES_PER_MINIBATCH * in_update
        total += work.flops / _GPU_FLOPS
    return total


def _works(jobs: Sequence[Job]) -> list[_Work]:
    """Runs of different jobs may share a batch, as the trials of a search do."""
    members: dict[Hashable, list[tuple[Job, Settings]]] = {}
    for job in (part for whole in jobs for part in whole.by_env()):
        for run in job.runs:
            key = (id(job.algorithm), job.env.name, repr(job.env.kwargs), run.settings.structure())
            members.setdefault(key, []).append((job, run.settings))
    return [_Work(*runs[0], n_runs=len(runs)) for runs in members.values()]
