"""Agents that act at random: for checking an env, for baselines, and as opponents."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seedbed.envs.adapters.gymnasium_env import env_seeds
from seedbed.envs.contract import Env, Step
from seedbed.envs.spaces import Discrete, Spaces
from seedbed.envs.teams import MultiAgentSpaces, roles_of


def random_actions(spaces: Spaces, mask: Any, count: int, rng: np.random.Generator) -> np.ndarray:
    """Uniform among the legal choices and within finite bounds; otherwise normal."""
    actions, columns, first = spaces.actions, [], 0
    for size in actions.classes:
        legal = 1 if mask is None else np.reshape(mask, (count, -1))[:, first : first + size]
        columns.append(((1 + rng.random((count, size))) * legal).argmax(1))
        first += size
    if isinstance(actions, Discrete):
        return columns[0]
    for low, high in zip(actions.low, actions.high, strict=True):
        bounded = high - low < 1e30
        values = rng.uniform(low, high, count) if bounded else rng.normal(size=count)
        columns.append(values.clip(low, high))
    return np.stack(columns, 1).astype(np.float32)


def random_reply(spaces: Spaces, step: Step, rngs: Sequence[np.random.Generator]) -> Tensor:
    """Every agent's action, as `Env.step` takes it. Each run has a generator of its own."""
    joint = torch.zeros(*step.reward.shape, spaces.action_size)
    masks = None if step.action_mask is None else step.action_mask.cpu().numpy()
    for run, rng in enumerate(rngs):
        for group, agents in roles_of(spaces):
            part = joint[run, :, agents, : group.spaces.action_size]
            mask = masks[run, :, agents] if masks is not None and group.spaces.mask else None
            drawn = random_actions(group.spaces, mask, part.shape[:2].numel(), rng)
            part.copy_(torch.from_numpy(drawn).view(part.shape))
    is_index = isinstance(spaces.actions, Discrete) and not isinstance(spaces, MultiAgentSpaces)
    return (joint[..., 0].long() if is_index else joint).to(step.reward.device)


class PartlyRandom(Env):
    """An env in which some agents ignore their actions, and act at random."""

    def __init__(self, env: Env, agents: list[int], seeds: Sequence[int]) -> None:
        self.spaces, self._env, self._agents = env.spaces, env, agents
        self.rounds = env.rounds
        self._rngs = list(map(np.random.default_rng, env_seeds(seeds, 1, "random agents")))

    def reset(self) -> Step:
        self._step = self._env.reset()
        return self._step

    def step(self, action: Tensor) -> Step:
        action, drawn = action.clone(), random_reply(self.spaces, self._step, self._rngs)
        action[:, :, self._agents] = drawn[:, :, self._agents].to(action.dtype)
        return self._env.step(action)

    def check(self) -> None:
        self._env.check()
