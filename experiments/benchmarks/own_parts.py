"""Parts as a user would write them. The benchmark loads them by path, as theirs would be."""

from dataclasses import replace

import torch
from torch import Tensor, nn

import seedbed


def soft_clip(ratio: Tensor, advantage: Tensor, clip_range: Tensor) -> Tensor:
    return clip_range * torch.tanh((ratio - 1) / clip_range) * advantage


def same_layers(n_inputs: int, n_outputs: int) -> nn.Module:
    hidden = (nn.Linear(n_inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh())
    return nn.Sequential(*hidden, nn.Linear(64, n_outputs))


class SameLayers(nn.Module):
    def __init__(self, n_inputs: int, n_outputs: int) -> None:
        super().__init__()
        self.first = nn.Linear(n_inputs, 64)
        self.second = nn.Linear(64, 64)
        self.last = nn.Linear(64, n_outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.last(self.second(self.first(x).tanh()).tanh())


class CountingTerm(seedbed.Term):
    rollouts = 0

    def before_rollout(self, policy: object, scalars: object) -> None:
        self.rollouts += 1


class CountingNetwork(nn.Module):
    def __init__(self, n_inputs: int, n_outputs: int) -> None:
        super().__init__()
        self.layers = same_layers(n_inputs, n_outputs)
        self.calls = 0

    def forward(self, x: Tensor) -> Tensor:
        self.calls += 1
        return self.layers(x)


COUNTING_TERM = replace(seedbed.PPO, name="counting-term", terms=[CountingTerm])
COUNTING_NETWORK = replace(seedbed.PPO, name="counting-network", network=CountingNetwork)
OWN_MODULE = replace(seedbed.PPO, name="own-module", network=SameLayers)
OWN_NETWORK = replace(seedbed.PPO, name="own-network", network=same_layers)
SOFT_CLIP = replace(seedbed.PPO, name="soft-clip", objective=soft_clip)
