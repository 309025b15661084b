"""PPO-Lagrangian's estimator, in OmniSafe's form: a second critic for the cost, and a multiplier.

The advantage is (A_reward - m * A_cost) / (1 + m). The multiplier m rises while episodes cost more
than the limit, and falls while they cost less.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from seedbed.agents.experience.rollout import Rollout
from seedbed.agents.models.policy import Policy
from seedbed.agents.on_policy.batch import Batch, Estimate
from seedbed.agents.on_policy.estimators import Estimator, ValueEstimator, gae
from seedbed.agents.on_policy.terms import Setup
from seedbed.agents.ops.optimizers import RULES, adam_step
from seedbed.agents.ops.scalars import Scalars
from seedbed.agents.ops.scan import running_sums
from seedbed.agents.ops.tensors import standardize, total, weighted_mean
from seedbed.envs.errors import UsageError
from seedbed.envs.spaces import Spaces
from seedbed.envs.streams import stream_key
from seedbed.envs.teams import MultiAgentSpaces

LOGS = ("cost_limit", "multiplier")


def require_costs(spaces: Spaces) -> None:
    if isinstance(spaces, MultiAgentSpaces):
        raise UsageError("ppo-lagrangian trains a single agent, and this env has a team.")
    if "cost" not in spaces.signals:
        raise UsageError(
            "ppo-lagrangian needs a cost, and this env reported none in random play. Return "
            "info['cost'] from every step, or Safety-Gymnasium's six values."
        )


class Multiplier(nn.Module):
    """Adam on the loss -m * (cost - limit), with m kept from going negative. All are [run, 1]."""

    value: Tensor
    mean: Tensor
    square: Tensor
    count: Tensor

    def __init__(self, n_runs: int) -> None:
        super().__init__()
        for name in ("value", "mean", "square"):
            self.register_buffer(name, torch.zeros(n_runs, 1))
        self.register_buffer("count", torch.zeros(n_runs, 1, dtype=torch.int64))

    def forward(self, episode_cost: Tensor, is_known: Tensor, scalars: Scalars) -> Tensor:
        self.value.copy_(torch.where(self.count == 0, scalars.multiplier_init, self.value))
        self.count += is_known
        one, grad = torch.ones_like(self.value), scalars.cost_limit - episode_cost.to(self.value)
        per_run = (is_known, self.count, one, scalars.multiplier_lr, 1e-8 * one)
        adam_step((self.value, self.mean, self.square), grad, per_run, RULES["adam"])
        return self.value.clamp_(min=0)


class LagrangianEstimator(Estimator):
    unfinished: Tensor  # [run, env, agent]: the cost of the episodes under way

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        settings, seeds = setup.settings, [stream_key(seed, "cost") for seed in setup.seeds]
        self.fused = settings.fused
        self.reward = ValueEstimator(gae, setup)
        # Costs keep their units, which the multiplier prices. Only the critic's output is scaled.
        raw = replace(settings, normalize_reward=False, sign_reward=False, normalize_value=True)
        self.cost = ValueEstimator(gae, replace(setup, settings=raw, seeds=seeds))
        self.cost.scales_reward = False
        self.multiplier = Multiplier(len(seeds))
        self.register_buffer("unfinished", torch.zeros(len(seeds), settings.n_envs, 1).double())

    def forward(self, rollout: Rollout, policy: Policy, scalars: Scalars) -> Estimate:
        assert rollout.history.cost is not None
        active = torch.ones_like(rollout.ended) if rollout.active is None else rollout.active
        cost, ended = rollout.history.cost * active, rollout.ended & active
        sums = running_sums(cost.double(), ended, cost.new_ones(()), self.unfinished, self.fused)
        episode_cost = weighted_mean(sums.flatten(1), ended.flatten(1))
        multiplier = self.multiplier(episode_cost, total(ended.flatten(1)) > 0, scalars)

        of_reward = self.reward(rollout, policy, scalars)
        of_cost = self.cost(replace(rollout, reward=cost), policy, scalars)
        gain, loss = of_reward.advantage.flatten(1), of_cost.advantage.flatten(1)
        valid = active.flatten(1).to(gain.dtype)
        advantage = penalized(
            standardize(gain, valid), loss - weighted_mean(loss, valid), multiplier
        )
        return replace(of_reward, advantage=advantage.view(cost.shape), notes={"cost": of_cost})

    def loss(self, batch: Batch, scalars: Scalars) -> Tensor:
        of_cost = replace(batch, estimate=batch.estimate.notes["cost"])
        return self.reward.loss(batch, scalars) + self.cost.loss(of_cost, scalars)

    def describe(self, batch: Batch, scalars: Scalars) -> dict[str, Tensor]:
        return dict(zip(LOGS, (scalars.cost_limit, self.multiplier.value), strict=True))


def penalized(reward_advantage: Tensor, cost_advantage: Tensor, multiplier: Tensor) -> Tensor:
    return (reward_advantage - multiplier * cost_advantage) / (1 + multiplier)
