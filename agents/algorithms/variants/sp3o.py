"""SP3O (arXiv:2609.18708): the critic learns from three anchor states of each episode only."""

from dataclasses import replace

import torch
from torch import Tensor

from seedbed.agents.algorithms.ppo import PPO
from seedbed.agents.experience.rollout import Rollout
from seedbed.agents.learner import Setup
from seedbed.agents.on_policy.batch import Estimate
from seedbed.agents.on_policy.terms import Term
from seedbed.agents.settings.scalars import Scalars

_TENTHS = (3, 6, 9)


def is_anchor(index: Tensor, length: Tensor) -> Tensor:
    """For a step's index from 0 in an episode of that length. Halves round to even."""
    places = [(tenths * (length - 1) / 10).round() for tenths in _TENTHS]
    return torch.stack([index == x.minimum((length - 2).clamp(min=0)) for x in places]).any(0)


class Anchors(Term):
    """An episode that the rollout cuts off has no known length, and is taken to end there."""

    episode_buffers = ("unfinished",)
    unfinished: Tensor  # [run, env, agent]: the steps so far of the episodes under way

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        shape = (setup.n_runs, setup.settings.n_envs, setup.n_agents)
        self.register_buffer("unfinished", torch.zeros(shape))

    def after_estimate(self, rollout: Rollout, estimate: Estimate, scalars: Scalars) -> Estimate:
        acts = estimate.valid_in(rollout)
        ended = rollout.ended
        counts = torch.empty_like(acts)  # each step's number in its episode, from 1
        lengths = torch.empty_like(acts)  # of each step's episode
        for t in range(acts.shape[1]):
            counts[:, t] = self.unfinished + acts[:, t]
            self.unfinished.copy_(counts[:, t] * ~ended[:, t])
        length = counts[:, -1]
        for t in reversed(range(acts.shape[1])):
            length = torch.where(ended[:, t], counts[:, t], length)
            lengths[:, t] = length
        return replace(
            estimate, notes={**estimate.notes, "anchor": self.choose(counts - 1, lengths)}
        )

    def choose(self, index: Tensor, length: Tensor) -> Tensor:
        return is_anchor(index, length)

    def forward(self, anchor: Tensor, valid: Tensor) -> dict[str, Tensor]:
        """Weights under which the mean over samples is the mean over anchors; 0 if none."""
        count = (anchor * valid).sum(1, keepdim=True).clamp(min=1)
        return {"value_weight": anchor * valid.sum(1, keepdim=True) / count}


SP3O = replace(
    PPO,
    name="sp3o",
    summary="SP3O: a value loss on three states per episode; a control analogue",
    terms=[Anchors],
)
