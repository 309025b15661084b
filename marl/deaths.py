"""Death masking (Yu et al., 2022): in a team with one reward, dying is an agent's business only.

Its return goes on until the team's episode ends, so a sacrifice that helps the team pays.
"""

from dataclasses import replace

import torch

from seedbed.agents.experience.rollout import Rollout


def outlive_deaths(rollout: Rollout) -> Rollout:
    """A dead agent earns the mean reward of the living, and ends when the team does."""
    history = rollout.history
    assert history.active is not None and history.over is not None and rollout.active is not None
    living = history.active.sum(-1, keepdim=True).clamp(min=1)
    shared = (history.reward * history.active).sum(-1, keepdim=True) / living
    timed_out = history.over & history.truncated.any(-1, keepdim=True)
    return replace(
        rollout,
        reward=torch.where(rollout.active, rollout.reward, shared),
        terminated=(history.over & ~timed_out).expand_as(rollout.active),
        truncated=timed_out.expand_as(rollout.active),
    )
