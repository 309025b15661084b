"""Any Gymnasium env behind the batched contract: one instance per run and env."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor

from seedbed.envs.adapters.gymnasium_spaces import (
    MASK,
    five_values,
    flatten_mask,
    lacks_legal_action,
    mask_of,
)
from seedbed.envs.adapters.signals import UnloggedSignals, reported
from seedbed.envs.adapters.wrappers import TrueReward
from seedbed.envs.contract import Env, Step
from seedbed.envs.errors import UsageError
from seedbed.envs.spaces import Spaces, unbatch
from seedbed.envs.streams import Stream


class GymnasiumEnv(Env):
    """Gymnasium has no interface to an env's state, so it cannot be saved.

    With `scores_true_reward`, each step also holds the true reward from beneath the env's wrappers.
    """

    def __init__(
        self,
        factory: Callable[[], gymnasium.Env],
        spaces: Spaces,
        seeds: Sequence[int],
        n_envs: int,
        purpose: str,
        device: str = "cpu",
        scores_true_reward: bool = False,
    ) -> None:
        self._envs = [factory() for _ in range(len(seeds) * n_envs)]
        self.spaces = spaces
        self._labels = [f"env {index} of seed {seed}" for seed in seeds for index in range(n_envs)]
        self._seeds = env_seeds(seeds, n_envs, purpose)
        self._step = Step.zeros(spaces, len(seeds), n_envs, device)
        self._true_rewards = [TrueReward(env) for env in self._envs] if scores_true_reward else []
        if scores_true_reward:
            self._step = replace(self._step, true_reward=self._step.reward.clone())
        self.unlogged = UnloggedSignals(spaces.signals)
        self._count = 0

    def reset(self) -> Step:
        pairs = zip(self._envs, self._seeds, strict=True)
        self._publish([self._seen(env, *env.reset(seed=seed)) for env, seed in pairs])
        return self._step

    def step(self, action: Tensor) -> Step:
        actions = self.spaces.actions.to_env(action.flatten(0, 2).cpu().numpy())
        self._count += 1
        rows = []
        for index, env in enumerate(self._envs):
            try:
                obs, reward, terminated, truncated, info = five_values(
                    env.step(unbatch(actions, index))
                )
                self.unlogged.watch(info)
                # All is copied before a reset, which may overwrite what the env reuses.
                final, reward = flatten_one(self.spaces, obs), one_number(reward)
                row: dict[str, Any] = {"final_obs": final, "reward": reward}
                for name in self.spaces.signals:
                    row[name] = one_number(reported(info, name), name)
                if self._true_rewards:
                    row["true_reward"] = self._true_rewards[index].take()
                # An episode that has turned NaN cannot go on.
                terminated = terminated or not (math.isfinite(reward) and np.isfinite(final).all())
                if terminated or truncated:
                    row |= self._seen(env, *env.reset())
                else:
                    row |= self._seen(env, obs, info, final)
                rows.append(row | {"terminated": bool(terminated), "truncated": bool(truncated)})
            except Exception as error:
                error.add_note(f"Raised by {self._labels[index]}, on its step {self._count}.")
                raise
        self._publish(rows)
        return self._step

    def notes(self) -> list[str]:
        return self.unlogged.notes()

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _seen(
        self, env: gymnasium.Env, obs: Any, info: dict[str, Any], flat: Any = None
    ) -> dict[str, Any]:
        row = {"obs": flatten_one(self.spaces, obs) if flat is None else flat}
        if (mask := mask_of(env, obs, info, self.spaces)) is not None:
            row[MASK] = flatten_mask(mask, self.spaces.actions)
        return row

    def _publish(self, rows: Sequence[dict[str, Any]]) -> None:
        columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        publish(self._step, columns, self.spaces, self._labels, self._count)


def env_seeds(seeds: Sequence[int], count: int, purpose: str) -> list[int]:
    """31 bits, since many envs hand their seed to a generator that takes no more."""
    return (Stream(seeds, purpose).integers(count) % 2**31).flatten().tolist()


def flatten_one(spaces: Spaces, obs: Any) -> np.ndarray:
    """The observation of a single env, to a new array [1, feature]."""
    flat = spaces.observations.flatten(obs)
    if len(flat) != 1:
        raise UsageError(f"The observation is {len(flat)} times the size of its space.")
    return flat


def one_number(value: Any, name: str = "reward") -> float:
    if type(value) is float:  # the usual case, for which NumPy would be slow
        return value
    try:
        return float(np.asarray(value).item())
    except (TypeError, ValueError):
        raise UsageError(f"The env's {name} must be one number, not {value!r}.") from None


def publish(
    step: Step, columns: dict[str, np.ndarray], spaces: Spaces, labels: Sequence[str], count: int
) -> None:
    """Copy arrays with one row per env into the step."""
    if MASK in columns and (stuck := lacks_legal_action(columns[MASK], spaces.actions)).any():
        label = labels[int(stuck.argmax())]
        raise UsageError(f"The action mask of {label} allows no action after its step {count}.")
    for name, values in columns.items():
        target = getattr(step, name)
        target.copy_(torch.from_numpy(values).view_as(target))
