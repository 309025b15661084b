"""VC-PPO (Yuan et al., 2025): the critic has a lambda of its own, and a warm-up."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from seedbed.agents.algorithm import PPO
from seedbed.agents.on_policy.estimators import value_estimator
from seedbed.agents.on_policy.terms import Term
from seedbed.agents.settings.core import Setting


def decoupled_gae(steps: Any, scalars: Any) -> tuple[Tensor, Tensor]:
    """The policy's advantages, and the critic's targets."""
    advantage = steps.gae(scalars.gamma, scalars.gae_lambda)
    return advantage, steps.value + steps.gae(scalars.gamma, scalars.critic_lambda)


class WarmUp(Term):
    def before_rollout(self, policy: Any, scalars: Any) -> None:
        scalars.policy_lr_factor.copy_(scalars.progress >= scalars.warm_up)


VC_PPO = replace(
    PPO,
    name="vc-ppo",
    estimator=value_estimator(decoupled_gae),
    terms=[WarmUp],
    settings={
        "critic_lambda": Setting(1.0, "gae_lambda, for the critic's targets", 0, 1),
        "warm_up": Setting(0.05, "share of training in which only the critic learns", 0, 1),
    },
    defaults={"policy_lr_factor": 1.0},
    ignores=frozenset({"policy_lr_factor"}),
)
