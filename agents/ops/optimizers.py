"""Adam and RMSprop with a rate, a gradient clip, a step count and an on-off switch per run."""

import zlib
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from seedbed.agents.ops.scalars import Scalars
from seedbed.agents.ops.tensors import align
from seedbed.agents.settings.core import Settings
from seedbed.envs.errors import UsageError

# The decay of the gradient's mean and of its square, and whether their start from 0 is corrected.
# RMSprop is Adam without momentum or correction.
RULES = {"adam": (0.9, 0.999, True), "rmsprop": (0.0, 0.99, False)}


class Optimizer(nn.Module):
    """It has moments for the parameters that are trainable at the start, numbered in order."""

    count: Tensor

    def __init__(self, policy: nn.Module, others: Sequence[nn.Module], settings: Settings) -> None:
        super().__init__()
        self.owners = (policy, *others)  # a tuple, so that they are not saved a second time
        self.separate_clips = settings.separate_clips
        self.beta1, self.beta2, self.corrected = RULES[settings.optimizer]
        self.fused = settings.fused
        trainable = dict(self._listed())
        self.slots = {key: slot for slot, key in enumerate(trainable)}
        self.register_buffer("count", torch.zeros(len(self.targets[0]), 1, dtype=torch.int64))
        for slot, target in enumerate(trainable.values()):
            self.register_buffer(f"mean_{slot}", torch.zeros_like(target))
            self.register_buffer(f"square_{slot}", torch.zeros_like(target))

    @property
    def targets(self) -> list[Tensor]:
        """Each is [run, ...]. Not kept, since a part may freeze or replace one."""
        return list(self._trainable().values())

    def digest(self) -> int:
        """Of the names of the parameters that the moments belong to."""
        return zlib.crc32(repr(list(self.slots)).encode())

    @torch.no_grad()
    def step(self, grads: Sequence[Tensor], active: Tensor, scalars: Scalars) -> Tensor:
        """Step the runs that are `active` [run, 1] and have a finite gradient.

        The others keep their weights, moments and count. Returns the norms [run, 1].
        """
        trainable = self._trainable()
        if late := trainable.keys() - self.slots.keys():
            raise UsageError(
                f"The parameter {min(late)[1]} became trainable during training, and the optimiser "
                "has no state for it. Let it start trainable; a hook may freeze and thaw it then."
            )
        squared_norm, apply = _squared_norm, adam_step
        if self.fused and grads[0].is_cpu:
            from seedbed.agents.accel.cpu import ops

            squared_norm = partial(ops.fused_squared_norm, _squared_norm)
            apply = partial(ops.fused_apply, adam_step)

        squares = list(map(squared_norm, grads))
        norm = sum(squares[1:], squares[0]).sqrt()
        active = active & (norm < torch.inf)
        self.count += active

        # The policy is group 0. The critic and the terms are group 1.
        n_policy = sum(owner == 0 for owner, _ in trainable)
        scales, rates = [_clip(norm, scalars.max_grad_norm)] * 2, [scalars.learning_rate] * 2
        if self.separate_clips and 0 < n_policy < len(squares):
            parts = (squares[:n_policy], squares[n_policy:])
            scales = [_clip(sum(x[1:], x[0]).sqrt(), scalars.max_grad_norm) for x in parts]
        for group, factor in enumerate((scalars.policy_lr_factor, scalars.critic_lr_factor)):
            rates[group] = rates[group] if factor is None else rates[group] * factor
        for (key, target), grad in zip(trainable.items(), grads, strict=True):
            slot, group = self.slots[key], int(key[0] > 0)
            state = (target, self.get_buffer(f"mean_{slot}"), self.get_buffer(f"square_{slot}"))
            per_run = (active, self.count, scales[group], rates[group], scalars.optimizer_eps)
            apply(state, grad, per_run, (self.beta1, self.beta2, self.corrected))
        return norm

    def _trainable(self) -> dict[tuple[int, str], Tensor]:
        """Each parameter once, though a term may also keep the policy as an attribute."""
        firsts: dict[int, tuple[tuple[int, str], Tensor]] = {}
        for key, parameter in self._listed():
            firsts.setdefault(id(parameter), (key, parameter))
        return dict(firsts.values())

    def _listed(self) -> list[tuple[tuple[int, str], Tensor]]:
        """Each owner's trainable parameters, by the owner's place and the name there."""
        return [
            ((place, name), parameter)
            for place, owner in enumerate(self.owners)
            for name, parameter in owner.named_parameters()
            if parameter.numel() and parameter.requires_grad
        ]


def _clip(norm: Tensor, limit: Tensor | None) -> Tensor:
    return torch.ones_like(norm) if limit is None else (limit / (norm + 1e-6)).clamp(max=1)


def _squared_norm(grad: Tensor) -> Tensor:
    return grad.flatten(1).square().sum(1, keepdim=True)


def adam_step(
    state: Sequence[Tensor],
    grad: Tensor,
    per_run: Sequence[Tensor],
    rule: tuple[float, float, bool],
) -> None:
    """Kingma and Ba (2015), algorithm 1, with epsilon placed as in PyTorch."""
    weights, mean, square = state
    active, count, scale, rate, eps = (align(column, grad) for column in per_run)
    beta1, beta2, corrected = rule
    grad = grad * scale
    mean.copy_(torch.where(active, beta1 * mean + (1 - beta1) * grad, mean))
    square.copy_(torch.where(active, beta2 * square + (1 - beta2) * grad.square(), square))
    if corrected:
        mean = mean / (1 - beta1 ** count.double()).to(grad.dtype)
        square = square / (1 - beta2 ** count.double()).to(grad.dtype)
    weights.copy_(torch.where(active, weights - rate * mean / (square.sqrt() + eps), weights))
