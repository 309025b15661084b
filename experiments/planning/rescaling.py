"""Carry settings over to another number of envs."""

import math
from dataclasses import replace
from typing import Any

from seedbed.agents.settings.core import Settings, read_settings
from seedbed.agents.settings.kinds import spell


def rescaled(settings: Settings, n_agents: int = 1) -> Settings:
    """With k times the envs:

    more-minibatches   k times as many minibatches, of the same size (Beukman et al., 2026)
    fixed-count        minibatches k times as large
    square-root        those, and sqrt(k) times the learning rate
    ewma               that, and an anchor and an advantage window k times as young
    """
    if settings.rescale_to in (None, settings.n_envs):
        return settings
    assert settings.rescale_to
    k, rule = settings.rescale_to / settings.n_envs, settings.rescale_rule
    samples = settings.steps_per_iteration * n_agents
    size = min(settings.minibatch_size or samples, samples)
    changes: dict[str, Any] = {"n_envs": settings.rescale_to}
    if rule == "more-minibatches":
        changes["minibatch_size"] = size
    elif settings.minibatch_size:
        changes["minibatch_size"] = max(1, round(size * k))
    if rule in ("square-root", "ewma"):
        changes["learning_rate"] = settings.learning_rate * math.sqrt(k)
    if rule == "ewma":
        changes["anchor_age"] = settings.anchor_age / k
        changes["advantage_span"] = max(1.0, settings.advantage_span / k)
    return replace(settings, **read_settings(changes))


def describe_rescaling(before: Settings, after: Settings, n_agents: int = 1) -> str:
    def facts(settings: Settings) -> dict[str, Any]:
        samples = settings.steps_per_iteration * n_agents
        count = -(-samples // (settings.minibatch_size or samples))
        return vars(settings) | {"minibatches": count, "rollouts": settings.n_iterations}

    def short(value: Any) -> str:
        return f"{value:.4g}" if isinstance(value, float) else spell(value)

    old, new = facts(before), facts(after)
    words = [
        f"{name} {short(old[name])} -> {short(x)}" for name, x in new.items() if x != old[name]
    ]
    return f"Rescaled by {after.rescale_rule}: {', '.join(words) or 'nothing changes'}."
