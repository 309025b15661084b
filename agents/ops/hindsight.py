"""Hindsight goals: for each step, a step of its own future whose outcome counts as its goal."""

import torch
from torch import Tensor

from seedbed.agents.ops.scan import scan
from seedbed.agents.ops.tensors import align


def hindsight_times(
    ended: Tensor, uniform: Tensor, gamma: Tensor, own_weight: Tensor, fused: bool
) -> Tensor:
    """For each step t of [run, time, env, agent], a time j >= t of its episode and rollout.

    j has the weight gamma^(j - t), and t itself `own_weight`. The law is inverted in closed
    form, which spares a table of [time, time] weights for every env.
    """
    goes_on = (~ended).double()
    goes_on[:, -1].zero_()
    later = scan(goes_on, goes_on, goes_on[:, -1], reverse=True, fused=fused)
    gamma = align(gamma, later).double().clamp(1e-12, 1 - 1e-9)
    own, log_gamma = align(own_weight, later).double(), gamma.log()

    # The first k later steps together weigh gamma * (1 - gamma^k) / (1 - gamma).
    series = gamma / (1 - gamma)
    beyond_own = uniform * (own + series * (1 - (later * log_gamma).exp())) - own
    ahead = ((1 - beyond_own.clamp(min=0) / series).log() / log_gamma).ceil()
    now = torch.arange(ended.shape[1], device=ended.device).view(1, -1, 1, 1)
    return now + ahead.minimum(later).long()
