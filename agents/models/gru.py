"""A gated recurrent unit (Cho et al., 2014) per run, with the equations of `torch.nn.GRUCell`.

Its hidden state is called the policy's memory.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from seedbed.agents.models.mlp import orthogonal
from seedbed.envs.streams import Stream


@dataclass(frozen=True)
class Breaks:
    """Where memory does not simply flow on: [run, sample]."""

    ended: Tensor  # it is cleared after the step
    acted: Tensor | None  # where false, it stands still


def hold(new: Tensor, old: Tensor, active: Tensor | None) -> Tensor:
    """An agent that does not act keeps the memory [run, ..., size] that it had."""
    return new if active is None else torch.where(active.unsqueeze(-1), new, old)


class GRU(nn.Module):
    def __init__(self, n_in: int, size: int, stream: Stream) -> None:
        super().__init__()

        def gates(rows: int) -> nn.Parameter:
            blocks = [orthogonal(stream.normal(rows, size)) for _ in ("reset", "keep", "new")]
            return nn.Parameter(torch.cat(blocks, dim=2).float())

        self.from_input = gates(n_in)
        self.from_memory = gates(size)
        self.biases = nn.Parameter(torch.zeros(len(stream.position), 2, 3 * size))

    def forward(self, x: Tensor, memory: Tensor) -> Tensor:
        """One step. x: [run, ..., input], memory: [run, ..., size]."""
        next_memory = self._advance(self._project(x.flatten(1, -2)), memory.flatten(1, -2))
        return next_memory.view(memory.shape)

    def unroll(self, x: Tensor, memory: Tensor, breaks: Breaks, length: int) -> Tensor:
        """The memory after each step. Samples [run, sample] come in chunks of `length` steps.

        A chunk starts from its stored `memory`.
        """

        def by_step(samples: Tensor) -> tuple[Tensor, ...]:
            return samples.unflatten(1, (-1, length)).unbind(2)

        acted = [None] * length if breaks.acted is None else by_step(breaks.acted)
        steps = zip(by_step(self._project(x)), acted, by_step(~breaks.ended), strict=True)
        memory = memory[:, ::length]
        states = []
        for projected, active, goes_on in steps:
            states.append(self._advance(projected, memory))
            memory = hold(states[-1], memory, active) * goes_on.unsqueeze(-1)
        return torch.stack(states, dim=2).flatten(1, 2)

    def _project(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.biases[:, :1], x, self.from_input)

    def _advance(self, projected: Tensor, memory: Tensor) -> Tensor:
        seen = projected.chunk(3, -1)
        recalled = torch.baddbmm(self.biases[:, 1:], memory, self.from_memory).chunk(3, -1)
        reset = (seen[0] + recalled[0]).sigmoid()
        keep = (seen[1] + recalled[1]).sigmoid()
        new = (seen[2] + reset * recalled[2]).tanh()
        return new + keep * (memory - new)
