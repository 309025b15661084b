"""How much memory training needs, and how much there is."""

import itertools

import psutil

from seedbed.agents.algorithm import PPO, Algorithm
from seedbed.agents.experience.policy_groups import policy_groups
from seedbed.agents.settings.core import Settings
from seedbed.envs.source import EnvSource
from seedbed.envs.spaces import Spaces
from seedbed.envs.teams import MultiAgentSpaces
from seedbed.experiments.launch import cgroups

WORKER_BYTES = 700 * 2**20  # Python, torch, the compilers and the recorded phases
_PETTINGZOO_BYTES = 2 * 2**20  # many of its envs hold a picture, drawn or not


def bytes_per_run(settings: Settings, env: EnvSource, algorithm: Algorithm = PPO) -> int:
    """A generous estimate."""
    squads, spaces = policy_groups(env.spaces, settings), env.spaces
    shared = 0  # what a central critic sees beside the agent's own observation
    if isinstance(spaces, MultiAgentSpaces) and settings.critic_input != "local":
        shared = spaces.n_agents * spaces.observations.size + getattr(spaces.state, "size", 0)
    instances = (settings.n_envs + settings.n_eval_episodes) * (env.backend == "pettingzoo")
    facts = (shared, env.backend, "embedding_size" in algorithm.reads)
    learners = sum(_bytes_per_squad(settings, squad.spaces, *facts) for squad in squads)
    return learners + instances * _PETTINGZOO_BYTES


def _bytes_per_squad(
    settings: Settings, spaces: Spaces, shared: int, backend: str, contrastive: bool
) -> int:
    """Counted in floats."""
    obs, actions = spaces.observations.size + shared, spaces.actions.size
    obs_floats = obs * (2 if spaces.observations.dtype == "float64" else 1)
    samples = settings.steps_per_iteration * spaces.n_agents
    hidden = (*settings.policy_layers, *settings.value_layers)
    # Standardising works in float64, and the plain path evaluates a whole rollout at once.
    per_sample = (10 if settings.normalize_obs else 4) * obs_floats + 10 * actions + 10
    per_sample += 20 * bool(shared or spaces.signals or spaces.n_agents > 1)
    float_bytes = 8 if settings.precision == "float64" else 4
    if not settings.fused or float_bytes == 8 or any(width % 32 for width in hidden):
        per_sample += 3 * max(hidden, default=0)
    minibatch = min(settings.minibatch_size or samples, samples)
    # A convolution's activations are about as large as a few copies of its image.
    wide = sum(f.size for f in spaces.observations.fields if f.white and settings.cnn)
    per_sample += 4 * wide + 6 * (settings.memory_size or 0)
    per_gradient = 2 * sum(hidden) + obs + 10 * actions + 60 + 16 * wide
    per_gradient += (settings.layer_norm or settings.activation == "silu") * 2 * sum(hidden)
    if contrastive:  # the embeddings of every action, and the similarity matrix
        per_sample += 4 * obs + 3 * settings.embedding_size
        per_gradient += 2 * sum(hidden) + (2 if settings.fused else 12) * minibatch
    per_gradient += 30 * (settings.memory_size or 0)
    parameters = 3 * (settings.memory_size or 0) * (obs + (settings.memory_size or 0)) + sum(
        (n_in + 1) * n_out
        for layers in (settings.policy_layers, settings.value_layers)
        for n_in, n_out in itertools.pairwise((obs, *layers, actions))
    )
    per_env = 4 * obs_floats + (30 if backend in ("native", "tensor") else 5000)
    per_env *= spaces.n_agents
    floats = samples * per_sample + minibatch * per_gradient
    floats += 12 * parameters + settings.n_envs * per_env
    return float_bytes * (
        floats + settings.n_eval_episodes * (per_env + 3 * max(hidden, default=0))
    )


def available_bytes(device: str) -> int:
    if device != "cpu":
        import torch

        return torch.cuda.mem_get_info(device)[0]
    on_machine, within_limit = psutil.virtual_memory().available, cgroups.memory_left()
    return on_machine if within_limit is None else min(on_machine, within_limit)


def is_memory_limited() -> bool:
    """Whether the limit of a job or container leaves less than the machine has free."""
    within_limit = cgroups.memory_left()
    return within_limit is not None and within_limit < psutil.virtual_memory().available


def bytes_loaded() -> int:
    """The part of a worker's memory that this process has taken already, by loading torch."""
    memory = psutil.Process().memory_info()
    return min(memory.rss - getattr(memory, "shared", 0), WORKER_BYTES)
