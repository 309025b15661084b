"""Carry PPO's settings over to another number of envs."""

import math

from seedbed.agents.algorithm import Algorithm
from seedbed.agents.algorithms.ppo_ewma import EwmaSettings
from seedbed.agents.on_policy.family import RescalingSettings
from seedbed.agents.ops.optimizers import OptimizerSettings
from seedbed.agents.settings.core import Settings, changed
from seedbed.agents.settings.kinds import spell
from seedbed.envs.errors import UsageError


def asks_for_rescaling(settings: Settings) -> bool:
    return isinstance(settings, RescalingSettings) and settings.rescale_to is not None


def check_rule(algorithm: Algorithm, settings: Settings) -> None:
    is_ewma = EwmaSettings in algorithm.setting_groups()
    if settings[RescalingSettings].rescale_rule == "ewma" and not is_ewma:
        raise UsageError("The rule ewma is for ppo-ewma. For others, use square-root.")


def rescaled(settings: Settings, n_agents: int = 1) -> Settings:
    """The settings for `rescale_to` envs. With k times the envs, `rescale_rule` gives:

    more-minibatches   k times as many minibatches, of the same size (Beukman et al., 2026)
    fixed-count        minibatches k times as large
    square-root        those, and sqrt(k) times the learning rate
    ewma               that, and an anchor and an advantage window k times as young
    """
    n_envs = settings[RescalingSettings].rescale_to
    rule = settings[RescalingSettings].rescale_rule
    if n_envs is None or n_envs == settings.n_envs:
        return settings
    k = n_envs / settings.n_envs
    samples = settings.steps_per_iteration * n_agents
    size = min(settings.minibatch_size or samples, samples)
    changes: dict[str, float] = {"n_envs": n_envs}
    if rule == "more-minibatches":
        changes["minibatch_size"] = size
    elif settings.minibatch_size:
        changes["minibatch_size"] = max(1, round(size * k))
    if rule in ("square-root", "ewma"):
        changes["learning_rate"] = settings[OptimizerSettings].learning_rate * math.sqrt(k)
    if rule == "ewma":
        ewma = settings[EwmaSettings]
        changes["anchor_age"] = ewma.anchor_age / k
        changes["advantage_span"] = max(1.0, ewma.advantage_span / k)
    return changed(settings, changes)


def describe_rescaling(before: Settings, after: Settings, n_agents: int = 1) -> str:
    def facts(settings: Settings) -> dict[str, object]:
        samples = settings.steps_per_iteration * n_agents
        count = -(-samples // (settings.minibatch_size or samples))
        return vars(settings) | {"minibatches": count, "rollouts": settings.n_iterations}

    def short(value: object) -> str:
        return f"{value:.4g}" if isinstance(value, float) else spell(value)

    old = facts(before)
    new = facts(after)
    words = [
        f"{name} {short(old[name])} -> {short(x)}" for name, x in new.items() if x != old[name]
    ]
    rule = after[RescalingSettings].rescale_rule
    return f"Rescaled by {rule}: {', '.join(words) or 'nothing changes'}."
