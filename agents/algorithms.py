"""An algorithm is a value that names its parts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from torch import Tensor

from seedbed.agents.estimators import ValueEstimator, gae, n_step_advantage
from seedbed.agents.objectives import (
    TRUST_REGIONS,
    Objective,
    a2c_objective,
    clip_objective,
    inputs_of,
    spo_objective,
)
from seedbed.agents.policy import Policy
from seedbed.agents.samplers import Dropout, Shuffle
from seedbed.agents.scalars import Scalars, adapt_kl_coef
from seedbed.agents.settings import Settings
from seedbed.agents.squads import Squad
from seedbed.envs.spaces import Spaces
from seedbed.envs.teams import Team

# From the KL and the validity of each sample after an update, change the scalars in place.
Adaptation = Callable[[Tensor, Tensor, Scalars], None]


@dataclass(frozen=True, kw_only=True)
class Algorithm:
    name: str
    objective: Objective
    policy: Callable[[Spaces, Sequence[Settings], Sequence[int]], Policy] = Policy
    estimator: Callable[[Squad, Settings, Sequence[int]], ValueEstimator]
    sampler: Callable[[Settings, Sequence[int], int], Shuffle] = Shuffle
    adaptation: Adaptation | None = None
    # Settings that make the algorithm what it is. They go on top of any preset.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    # Settings that its estimator has no use for.
    ignores: frozenset[str] = frozenset()

    def objective_for(self, settings: Settings) -> Objective:
        """PPO's clip can be swapped for its KL-penalty forms by a setting."""
        return TRUST_REGIONS.get(settings.trust_region, self.objective)

    def adaptation_for(self, settings: Settings) -> Adaptation | None:
        return adapt_kl_coef if settings.trust_region == "adaptive-kl" else self.adaptation

    def unused(self, settings: Settings, spaces: Spaces) -> set[str]:
        """Settings that would change nothing, so that setting or sweeping one is a mistake."""
        unused = {"clip_range", "kl_coef", "root_kl_coef", "surrogate_coef", *self.ignores}
        if self.sampler is not Dropout:
            unused |= {"drop_ratio", "drop_rule"}
        unused -= set(inputs_of(self.objective_for(settings)))
        if "clip_range" in unused:
            unused.add("clip_schedule")
        if self.objective is not clip_objective:
            unused.add("trust_region")
        if self.adaptation_for(settings) is None:
            unused.add("adaptive_kl_target")
        if not isinstance(spaces, Team):
            unused |= {"share_weights", "agent_ids", "critic_input", "death_masking"}
        elif spaces.turns:
            unused.add("death_masking")
        if not settings.share_weights:
            unused.add("agent_ids")
        return unused


PPO = Algorithm(name="ppo", objective=clip_objective, estimator=partial(ValueEstimator, gae))

A2C = Algorithm(
    name="a2c",
    objective=a2c_objective,
    estimator=partial(ValueEstimator, n_step_advantage),
    defaults={
        "n_steps": 5,
        "n_epochs": 1,
        "minibatch_size": None,
        "optimizer": "rmsprop",
        "learning_rate": 7e-4,
        "gae_lambda": 1.0,
        "normalize_advantage": False,
        "clip_range_vf": None,
    },
    ignores=frozenset({"gae_lambda"}),
)

SPO = replace(PPO, name="spo", objective=spo_objective)

D_PPO = replace(PPO, name="d-ppo", sampler=Dropout)

ALGORITHMS = {algorithm.name: algorithm for algorithm in (PPO, A2C, SPO, D_PPO)}

SUMMARIES = {
    "ppo": "Proximal Policy Optimization (Schulman et al., 2017), clipped or with a KL penalty",
    "a2c": "Advantage Actor-Critic (Mnih et al., 2016), synchronous",
    "spo": "Simple Policy Optimization (Xie et al., 2025)",
    "d-ppo": "a reconstruction of PPO with sample dropout (Xie, Yu and Qiao, 2023)",
}
