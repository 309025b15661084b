"""Update rules: from a gradient to a change of the weights."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, final

import torch
from torch import Tensor

from seedbed.agents.ops.tensors import align


class UpdateRule(ABC):
    """The maths of one step. The optimiser keeps the state, the clip, the count and the mask."""

    slots: tuple[str, ...] = ()  # names of the state kept for each parameter, which starts at 0

    @abstractmethod
    def __call__(
        self, grad: Tensor, state: Sequence[Tensor], count: Tensor, rate: Tensor, eps: Tensor
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """It changes none of its arguments, and never mixes runs.

        Args:
            grad: One parameter's clipped gradient: [run, ...].
            state: A tensor of that shape for each slot.
            count: The steps so far, this one included. Like the next two it broadcasts to `grad`.
            rate: The learning rate.
            eps: To be added to a denominator.

        Returns:
            What to subtract from the weights, and the new state.
        """

    @property
    def kernel_arguments(self) -> tuple[float, float, bool] | None:
        """Only Adam has kernels."""
        return None


@final
@dataclass(frozen=True)
class Adam(UpdateRule):
    """Kingma and Ba (2015), algorithm 1, with epsilon placed as in PyTorch.

        m = beta1 * m + (1 - beta1) * g
        v = beta2 * v + (1 - beta2) * g^2
        step = rate * m' / (sqrt(v') + eps)

    m' and v' are m and v divided by 1 - beta^count, which corrects for their start from 0.
    """

    beta1: float = 0.9
    beta2: float = 0.999
    corrects_bias: bool = True

    slots = ("mean", "square")

    def __call__(
        self, grad: Tensor, state: Sequence[Tensor], count: Tensor, rate: Tensor, eps: Tensor
    ) -> tuple[Tensor, Sequence[Tensor]]:
        mean, square = state
        mean = self.beta1 * mean + (1 - self.beta1) * grad
        square = self.beta2 * square + (1 - self.beta2) * grad.square()
        new_state = (mean, square)
        if self.corrects_bias:
            mean = mean / (1 - self.beta1 ** count.double()).to(grad.dtype)
            square = square / (1 - self.beta2 ** count.double()).to(grad.dtype)
        return rate * mean / (square.sqrt() + eps), new_state

    @property
    def kernel_arguments(self) -> tuple[float, float, bool]:
        return self.beta1, self.beta2, self.corrects_bias


ADAM = Adam()
RMSPROP = Adam(beta1=0.0, beta2=0.99, corrects_bias=False)  # Adam without momentum or correction


class PerRun(NamedTuple):
    """What may differ between the runs in one step. Each is [run, 1]."""

    active: Tensor  # false for a run that sits the step out
    steps: Tensor  # so far, this one included
    scale: Tensor  # the factor by which the gradient is clipped
    rate: Tensor
    eps: Tensor


def apply_rule(
    rule: UpdateRule, weights: Tensor, grad: Tensor, state: Sequence[Tensor], per_run: PerRun
) -> None:
    """Change `weights` and `state`, all [run, ...], in place for the runs that are active."""
    active, count, scale, rate, eps = (align(column, grad) for column in per_run)
    step, new_state = rule(grad * scale, state, count, rate, eps)
    for old, new in zip(state, new_state, strict=True):
        old.copy_(torch.where(active, new, old))
    weights.copy_(torch.where(active, weights - step, weights))
