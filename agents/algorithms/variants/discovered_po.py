"""Discovered Policy Optimisation (Lu et al., 2022, arXiv:2210.05639).

A meta-learnt penalty, the drift, takes the place of PPO's clip.
"""

from dataclasses import replace

import torch
from torch import Tensor

from seedbed.agents.algorithms.ppo import PPO
from seedbed.agents.experience.rollout import Rollout
from seedbed.agents.learner import Setup
from seedbed.agents.models.policy import Policy
from seedbed.agents.on_policy.batch import Estimate
from seedbed.agents.on_policy.critic import ValuedSteps, value_estimator
from seedbed.agents.on_policy.terms import Term
from seedbed.agents.settings.scalars import Scalars
from seedbed.agents.settings.schema import Setting
from seedbed.envs.errors import UsageError
from seedbed.envs.spaces import Spaces


def discovered_objective(
    ratio: Tensor, advantage: Tensor, drift_alpha: Tensor, drift_beta: Tensor
) -> Tensor:
    """ratio * A less the drift: [run, sample]. It needs standardised advantages."""
    is_good = advantage >= 0
    x = advantage * torch.where(is_good, ratio - 1, ratio.clamp(min=1e-30).log())
    scale = torch.where(is_good, drift_alpha, drift_beta)
    return ratio * advantage - (x - scale * (x / scale).tanh()).clamp(min=0)


DISCOVERED_PO = replace(
    PPO,
    name="discovered-po", summary="Discovered Policy Optimisation (Lu et al., 2022)",
    objective=discovered_objective,
    settings={
        "drift_alpha": Setting(2.0, "how late the push on a good action fades", least=1e-6),
        "drift_beta": Setting(0.6, "and that on a bad one", least=1e-6),
    },
)
