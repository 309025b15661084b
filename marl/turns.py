"""Turn-based games: a move leads to the same player's next turn, and earns what came in between."""

import torch
from torch import Tensor

from seedbed.agents.on_policy.critic import ValuedSteps
from seedbed.agents.ops.scan import scan


def join_turns(
    steps: ValuedSteps, active: Tensor, next_active: Tensor
) -> tuple[ValuedSteps, Tensor]:
    """The steps as each player lives them, and where a move's outcome is known.

    While a player waits, nothing is discounted and its value is 0. The errors of those steps
    then add up to that of the move before them. All tensors are [run, time, env, agent].
    """
    waits = ~(next_active | steps.ended)
    value = torch.where(active, steps.value, 0.0)

    # A wait that outlasts the rollout hides the outcome of its move. That move is given no
    # error, so the moves before it bootstrap from its value.
    nothing = torch.zeros_like(value)
    unknown = scan(nothing, waits, torch.ones_like(value[:, 0]), reverse=True) > 0
    reward = torch.where(unknown, value, steps.reward)
    next_value = torch.where(waits, 0.0, steps.next_value)
    return ValuedSteps(reward, value, next_value, steps.ended, waits), ~unknown
