"""The one recurrence behind advantages, returns and correlated noise."""

import torch
from torch import Tensor

from seedbed.agents.accel.kernels import has_gpu_kernel, has_kernel


@has_gpu_kernel("sums.scan")
@has_kernel
def scan(x: Tensor, factor: Tensor, start: Tensor, *, reverse: bool) -> Tensor:
    """A linear recurrence along the time axis.

        y[t] = x[t] + factor[t] * y[t - 1], or y[t + 1] in reverse

    Args:
        x: [run, time, ...]
        factor: Broadcasts to x.
        start: The y before the first step, or after the last in reverse: [run, ...].

    Returns:
        y: [run, time, ...]
    """
    factor = factor.to(x.dtype).expand_as(x)
    times = range(x.shape[1])
    y = torch.empty_like(x)
    carry = start
    for t in reversed(times) if reverse else times:
        carry = x[:, t] + factor[:, t] * carry
        y[:, t] = carry
    return y


def running_sums(x: Tensor, ended: Tensor, factor: Tensor, carry: Tensor) -> Tensor:
    """Discounted sums of x [run, time, ...] that restart after each episode.

    `carry` [run, ...] brings the unfinished sums in, and is updated for the next rollout.
    """
    goes_on = ~ended
    follows_on = torch.cat([torch.ones_like(ended[:, :1]), goes_on[:, :-1]], 1)
    sums = scan(x, factor * follows_on, carry, reverse=False)
    carry.copy_(sums[:, -1] * goes_on[:, -1])
    return sums
