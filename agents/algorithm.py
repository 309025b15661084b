"""An algorithm is a value that names its parts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from torch import Tensor

from seedbed.agents.accel.python_state import PythonState
from seedbed.agents.algorithms import cppo as contrastive
from seedbed.agents.algorithms import ppo_ewma as ewma
from seedbed.agents.algorithms import ppo_lagrangian as lagrangian
from seedbed.agents.algorithms.ppo import (
    TRUST_REGIONS,
    Objective,
    a2c_objective,
    clip_objective,
    spo_objective,
)
from seedbed.agents.models.stacked import Network
from seedbed.agents.on_policy.estimators import (
    Estimator,
    ValueEstimator,
    gae,
    n_step_advantage,
    value_estimator,
)
from seedbed.agents.on_policy.samplers import Dropout, Sampler
from seedbed.agents.on_policy.terms import Setup, inputs_of
from seedbed.agents.ops.scalars import Scalars, adapt_kl_coef
from seedbed.agents.settings.core import Setting, Settings, settings_with
from seedbed.envs.spaces import Discrete, Spaces
from seedbed.envs.teams import MultiAgentSpaces, is_continuous, roles_of

# From the KL and the validity of each sample after an update, change the scalars in place.
Adaptation = Callable[[Tensor, Tensor, Scalars], None]

_CONTRASTIVE = frozenset(
    {"embedding_size", "energy", "logsumexp_coef", "own_step_weight", "n_action_samples"}
)
_LAGRANGIAN = frozenset({"cost_limit", "multiplier_init", "multiplier_lr"})
_EWMA = frozenset({"anchor_age", "advantage_span"})
_OF_ADVANTAGES = frozenset({"normalize_advantage", "advantage_scope"})
_OF_VALUES = frozenset(
    {"normalize_reward", "clip_reward", "reward_scale", "sign_reward", "gae_lambda"}
    | {"bootstrap_timeouts", "normalize_value", "huber_delta", "clip_range_vf", "value_clip"}
    | {"critic_input", "death_masking"}
)
_BUILT_IN_ESTIMATORS = (contrastive.ContrastiveEstimator, lagrangian.LagrangianEstimator)


@dataclass(frozen=True, kw_only=True)
class Algorithm:
    """Make one with `dataclasses.replace(seedbed.PPO, name=..., ...)`. See docs/extending.md."""

    name: str
    objective: Objective
    estimator: Callable[[Setup], Estimator]
    sampler: Callable[[Setup], Sampler] = Sampler
    terms: Sequence[Callable[..., Any]] = ()  # `Term` classes, or functions that return a loss
    network: Network | None = None  # in place of the MLPs of the policy and of a critic of values
    callback: Callable[[dict[str, Any]], None] | None = None  # is shown each logged row
    adaptation: Adaptation | None = None
    settings: Mapping[str, float | Setting] = field(default_factory=dict)  # of its own
    # Settings that make the algorithm what it is. They go on top of any preset.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    # And on top of those, where every action is a real number.
    continuous_defaults: Mapping[str, Any] = field(default_factory=dict)
    # Common settings that its parts have no use for, and special ones that they read.
    ignores: frozenset[str] = frozenset()
    reads: frozenset[str] = frozenset()
    logs: tuple[str, ...] = ()  # the columns that its parts add
    requires: Callable[[Spaces], None] | None = None  # refuses an env that it cannot learn in

    @cached_property
    def schema(self) -> type[Settings]:
        return settings_with(self.settings)

    @cached_property
    def named_in_code(self) -> set[str]:
        """The attributes that the user's parts spell out, such as `scalars.cost_limit`."""
        parts = (self.objective, self.estimator, self.sampler, *self.terms)
        return PythonState(*parts).names()

    @property
    def has_value_estimator(self) -> bool:
        """As `value_estimator` makes it. Only that kind has the settings of a team's critic."""
        made = getattr(self.estimator, "func", None)
        return isinstance(made, type) and issubclass(made, ValueEstimator)

    def defaults_for(self, spaces: Spaces) -> Mapping[str, Any]:
        return {**self.defaults, **(self.continuous_defaults if is_continuous(spaces) else {})}

    def objective_for(self, settings: Settings) -> Objective:
        """PPO's clip can be swapped for its KL-penalty forms by a setting."""
        if self.objective is not clip_objective:
            return self.objective
        return TRUST_REGIONS.get(settings.trust_region, clip_objective)

    def adaptation_for(self, settings: Settings) -> Adaptation | None:
        return adapt_kl_coef if settings.trust_region == "adaptive-kl" else self.adaptation

    def unused(self, settings: Settings, spaces: Spaces) -> set[str]:
        """Settings that would change nothing, so that setting or sweeping one is a mistake."""
        unused = {"clip_range", "kl_coef", "root_kl_coef", "surrogate_coef"}
        unused |= (_CONTRASTIVE | _LAGRANGIAN | _EWMA) - self.reads
        if self.network is not None:
            unused.add("policy_layers")
        if settings.rescale_to is None:
            unused.add("rescale_rule")
        if settings.log_std_max is not None:
            unused.add("log_std_init")
        if all(isinstance(group.spaces.actions, Discrete) for group, _ in roles_of(spaces)):
            unused |= {"log_std_max", "squash_actions", "n_action_samples"}
        if not (isinstance(self.sampler, type) and issubclass(self.sampler, Dropout)):
            unused |= {"drop_ratio", "drop_rule"}
        if not self.has_value_estimator:
            unused |= {"critic_input", "death_masking"}
        unused = unused - self.named_in_code | self.ignores
        for part in (self.objective_for(settings), *self.terms):
            unused -= set(inputs_of(part))
        if "clip_range" in unused:
            unused.add("clip_schedule")
        adapts = settings.trust_region == "adaptive-kl" and self.adaptation is None
        if self.objective is not clip_objective and not (adapts and "kl_coef" not in unused):
            unused.add("trust_region")
        if self.adaptation_for(settings) is None and "adaptive_kl_target" not in self.named_in_code:
            unused.add("adaptive_kl_target")
        if not isinstance(spaces, MultiAgentSpaces):
            unused |= {"share_weights", "agent_ids", "critic_input", "death_masking"}
        elif spaces.turns:
            unused.add("death_masking")
        if not settings.share_weights:
            unused.add("agent_ids")
        return unused

    def idle_settings(self, settings: Settings, spaces: Spaces) -> list[str]:
        """Those that a preset or `defaults` has set, but that a user's own parts leave unread."""
        idle = self.unused(settings, spaces) & {"trust_region", "critic_input", "death_masking"}
        idle &= self.defaults.keys() if isinstance(spaces, MultiAgentSpaces) else {"trust_region"}
        if not self.has_value_estimator and self.estimator not in _BUILT_IN_ESTIMATORS:
            asked = {name for part in (self.objective, *self.terms) for name in inputs_of(part)}
            idle |= _OF_VALUES - self.named_in_code - asked - self.ignores
        return sorted(name for name in idle if getattr(settings, name) != getattr(Settings, name))


PPO = Algorithm(name="ppo", objective=clip_objective, estimator=value_estimator(gae))

A2C = Algorithm(
    name="a2c",
    objective=a2c_objective,
    estimator=value_estimator(n_step_advantage),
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

CONTRASTIVE_PPO = replace(
    PPO,
    name="cppo",
    estimator=contrastive.ContrastiveEstimator,
    defaults={
        "n_envs": 64,
        "n_steps": 64,
        "n_epochs": 1,
        "minibatch_size": 256,
        "policy_layers": (64, 64, 64),
        "value_layers": (64, 64, 64),
        "activation": "silu",
        "layer_norm": True,
        "learning_rate": 1e-3,
        "ent_coef": 0.5,
        "vf_coef": 1.0,
        "separate_clips": True,
        "normalize_advantage": False,  # its estimator has done that
        "eval_deterministic": False,  # with so much entropy, a greedy policy can walk in circles
    },
    continuous_defaults={
        "squash_actions": True,
        "log_std_max": 2.0,
        "n_action_samples": 8,
        "ent_coef": 0.3,
    },
    ignores=_OF_VALUES | _OF_ADVANTAGES,
    reads=_CONTRASTIVE,
    logs=contrastive.LOGS,
    requires=contrastive.require_goals,
)

PPO_LAGRANGIAN = replace(
    PPO,
    name="ppo-lagrangian",
    estimator=lagrangian.LagrangianEstimator,
    defaults={"normalize_advantage": False, "separate_clips": True},
    ignores=_OF_ADVANTAGES,
    reads=_LAGRANGIAN,
    logs=lagrangian.LOGS,
    requires=lagrangian.require_costs,
)

PPO_EWMA = replace(
    PPO,
    name="ppo-ewma",
    objective=ewma.decoupled_objective,
    terms=(ewma.Anchor, ewma.AdvantageScaler),
    defaults={"n_epochs": 1, "normalize_advantage": False},
    ignores=_OF_ADVANTAGES,
    reads=_EWMA,
    logs=ewma.LOGS,
)
