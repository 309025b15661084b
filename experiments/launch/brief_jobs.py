"""Tell whether jobs would be over before worker processes had imported torch and the kernels."""

from collections.abc import Sequence

from seedbed.agents.experience.policy_groups import policy_groups
from seedbed.agents.settings.core import Settings
from seedbed.envs.builtin import NATIVE
from seedbed.experiments.catalog import ALGORITHMS
from seedbed.experiments.planning.plan import Job
from seedbed.marl.critic import fit_to

# Rough figures for one core. Only their ratios matter, and a wrong guess costs a second or two.
_START_SECONDS = 2.0  # of a worker
_SHARD_SECONDS = 0.4  # to record a shard's phases and evaluate its runs
_CALL_SECONDS = 25e-6  # an env step or a minibatch, beside its arithmetic
_EPISODE_SECONDS = 3e-4  # to evaluate one more episode than is usual
_FLOPS = 40e9  # per second


def is_built_in(job: Job) -> bool:
    """Whether neither the algorithm nor the env holds code of a user or of an env's library."""
    is_native = job.env.backend == "native" and job.env.name in NATIVE
    has_users_code = any(code.hashes() for code in job.code.values())
    return is_native and not has_users_code and job.algorithm in ALGORITHMS.values()


def are_brief(jobs: Sequence[Job], n_shards: int) -> bool:
    """Whether one core trains all shards in less time than a worker takes to start."""
    # The cost of other code is unknown, and that of images does not show in the weights.
    if not all(is_built_in(job) and not job.env.spaces.has_image for job in jobs):
        return False
    seconds = n_shards * _SHARD_SECONDS
    for job in jobs:
        for run in job.runs:
            seconds += _training_seconds(job, run.settings)
            more_episodes = run.settings.n_eval_episodes - Settings.n_eval_episodes
            seconds += max(more_episodes, 0) * _EPISODE_SECONDS
            if seconds > _START_SECONDS:
                return False
    return True


def _training_seconds(job: Job, settings: Settings) -> float:
    """Of one run. A weight takes 2 FLOPs to act on a sample, and 6 to learn from it."""
    algorithm = fit_to(job.algorithm, job.env.spaces)
    n_calls = settings.total_steps / settings.n_envs
    flops = 0
    for group in policy_groups(job.env.spaces, settings):
        n_samples = settings.total_steps * group.n_agents
        n_learnt = n_samples * getattr(settings, "n_epochs", 1)
        n_calls += n_learnt / (settings.minibatch_size or settings.steps_per_iteration)
        flops += algorithm.footprint(settings, group).parameters * (2 * n_samples + 6 * n_learnt)
    return n_calls * _CALL_SECONDS + flops / _FLOPS
