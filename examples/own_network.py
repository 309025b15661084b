"""An ordinary torch module as the policy's and the critic's network."""

from dataclasses import replace

from torch import nn

import seedbed


class Residual(nn.Module):
    def __init__(self, n_inputs, n_outputs):
        super().__init__()
        self.first, self.last = nn.Linear(n_inputs, 64), nn.Linear(64, n_outputs)
        self.block = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 64), nn.GELU())

    def forward(self, x):  # [sample, n_inputs], of one run
        h = self.first(x)
        return self.last(h + self.block(h))


RESIDUAL = replace(seedbed.PPO, name="residual", network=Residual)
