"""The one recurrence behind advantages, returns and correlated noise."""

import torch
from torch import Tensor


def scan(x: Tensor, factor: Tensor, start: Tensor, *, reverse: bool, fused: bool) -> Tensor:
    """y[t] = x[t] + factor[t] * y[t - 1], or y[t + 1] in reverse, from y = `start`.

    x: [run, time, ...]; `factor` broadcasts to it; start: [run, ...].
    """
    factor = factor.to(x.dtype).expand_as(x)
    if fused and x.is_cpu:
        from seedbed.agents.accel.cpu import ops

        if ops.can_scan(x, factor, start):
            return ops.fused_scan(x, factor, start, reverse)
    y, carry = torch.empty_like(x), start
    for t in range(x.shape[1])[:: -1 if reverse else 1]:
        y[:, t] = carry = x[:, t] + factor[:, t] * carry
    return y


def running_sums(x: Tensor, ended: Tensor, factor: Tensor, carry: Tensor, fused: bool) -> Tensor:
    """Discounted sums of x [run, time, ...] that restart after each episode.

    `carry` [run, ...] brings the unfinished sums in, and is updated for the next rollout.
    """
    goes_on = ~ended
    follows_on = torch.cat([torch.ones_like(ended[:, :1]), goes_on[:, :-1]], 1)
    sums = scan(x, factor * follows_on, carry, reverse=False, fused=fused)
    carry.copy_(sums[:, -1] * goes_on[:, -1])
    return sums
