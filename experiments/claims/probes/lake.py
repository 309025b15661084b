"""A slippery frozen lake with a fixed policy built in, so that its exact values are known."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv, generate_random_map
from gymnasium.spaces import Box, Discrete
from torch import Tensor

from seedbed.agents.algorithms.ppo import PPO
from seedbed.agents.algorithms.variants.sp3o import Anchors
from seedbed.agents.learner import Setup
from seedbed.agents.models.distributions import Distribution
from seedbed.agents.on_policy.batch import Batch
from seedbed.agents.on_policy.terms import Term
from seedbed.agents.settings.scalars import Scalars

_EXPLORATION = 0.1
_IMPATIENCE = 0.95


@cache
def chain(side: int) -> tuple[Tensor, Tensor, Tensor]:
    """The fixed policy's transitions [cell, next cell], where episodes end, and its values.

    The policy is the best one under a discount, with a random action a tenth of the time.
    """
    lake: Any = FrozenLakeEnv(desc=generate_random_map(side, 0.9, seed=0))
    moves = torch.zeros(side**2, 4, side**2, dtype=torch.float64)
    for cell, actions in lake.P.items():
        for action, outcomes in actions.items():
            for chance, following, *_ in outcomes:
                moves[cell, action, following] += chance
    ends = torch.tensor([letter in b"GH" for letter in lake.desc.flatten()])
    pays = (torch.arange(side**2) == side**2 - 1).double()
    value = pays
    for _ in range(500):
        value = torch.where(ends, pays, _IMPATIENCE * (moves @ value).amax(1))
    greedy = moves[torch.arange(side**2), (moves @ value).argmax(1)]
    steps = (1 - _EXPLORATION) * greedy + _EXPLORATION * moves.mean(1)
    exact = torch.linalg.solve(torch.eye(side**2) - steps * ~ends.unsqueeze(1), pays)
    return steps.float(), ends, exact.float()


class Lake:
    """It ignores its actions, and has no time limit. The goal pays 1."""

    single_action_space = Discrete(2)

    def __init__(self, num_envs: int, side: int, one_hot: bool = False) -> None:
        steps, self.ends, _ = chain(side)
        self.num_envs = num_envs
        self.limits = steps.cumsum(1)[:, :-1]
        line = torch.linspace(-1, 1, side)
        self.views = torch.eye(side**2) if one_hot else torch.cartesian_prod(line, line)
        self.single_observation_space = Box(-1, 1, self.views.shape[1:])

    def reset(self, seed: int) -> tuple[Tensor, dict]:
        self.generator = torch.Generator().manual_seed(seed)
        self.cell = torch.zeros(self.num_envs, dtype=torch.int64)
        return self.views[self.cell], {}

    def step(self, action: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, dict]:
        draw = torch.rand(self.num_envs, 1, generator=self.generator)
        final = (self.limits[self.cell] <= draw).sum(1)
        ended = self.ends[final]
        arrived = final == len(self.ends) - 1
        self.cell = final * ~ended
        info = {"final_obs": self.views[final]}
        return self.views[self.cell], arrived, ended, torch.zeros_like(ended), info


Lake4, Lake8, Lake12, Lake16 = (partial(Lake, side=side) for side in (4, 8, 12, 16))


class Accuracy(Term):
    """The critic against the exact values, over the cells that a rollout visits."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.side = int(vars(setup.settings)["side"])
        self.n_envs = setup.settings.n_envs
        self.exact = chain(self.side)[2]

    def describe(self, batch: Batch, dist: Distribution, scalars: Scalars) -> dict[str, Tensor]:
        if batch.obs.shape[-1] == 2:
            row, column = ((batch.obs + 1) / 2 * (self.side - 1)).round().long().unbind(-1)
            cell = row * self.side + column
        else:
            cell = batch.obs.argmax(-1)
        assert batch.estimate.value is not None
        values = torch.stack([batch.estimate.value, self.exact[cell]])
        # An env's successive samples lie n_envs apart. A jump to cell 0 may be a reset.
        moved = (values[..., self.n_envs :] - values[..., : -self.n_envs]).abs()
        learnt, true = (moved * (cell[:, self.n_envs :] > 0)).sum(-1, keepdim=True)
        error = (values[0] - values[1]).square().mean(1, keepdim=True).sqrt()
        return {"value_error": error, "contrast": learnt / true}


class RandomAnchors(Anchors):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.stream = setup.stream("anchors")

    def choose(self, index: Tensor, length: Tensor) -> Tensor:
        return self.stream.uniform(*length.shape[1:]) * length < 3


DENSE = replace(PPO, terms=[Accuracy], settings={"side": 4}, logs=("value_error", "contrast"))
SP3O = replace(DENSE, name="sp3o", terms=[Anchors, Accuracy])
RANDOM = replace(DENSE, name="random-anchors", terms=[RandomAnchors, Accuracy])
