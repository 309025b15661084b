"""Gymnasium vector envs behind the batched contract, in any of the three autoreset modes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from torch import Tensor

from seedbed.envs.adapters.gymnasium_env import env_seeds, publish
from seedbed.envs.adapters.gymnasium_spaces import MASK, five_values, flatten_mask, mask_of
from seedbed.envs.adapters.signals import UnloggedSignals, as_numbers, final_info, reported
from seedbed.envs.adapters.wrappers import TrueReward
from seedbed.envs.contract import Env, Step
from seedbed.envs.errors import UsageError
from seedbed.envs.spaces import Spaces, describe_value

Columns = dict[str, np.ndarray]


def autoreset_mode(env: VectorEnv) -> AutoresetMode:
    if "autoreset_mode" not in env.metadata:
        raise UsageError(
            f"{type(env).__name__} does not say when it resets. Set metadata['autoreset_mode']."
        )
    return AutoresetMode(env.metadata["autoreset_mode"])


class GymnasiumVectorEnv(Env):
    """Each run has vector envs of its own: one, or several if their size is fixed and smaller.

    Under next-step autoreset, the step after an ending only resets. It is marked as not active,
    which keeps it out of the loss, the statistics and the step count.

    With `scores_true_reward`, each step also holds the true reward from beneath the env's wrappers.
    """

    def __init__(
        self,
        factory: Callable[[int], VectorEnv],
        spaces: Spaces,
        seeds: Sequence[int],
        n_envs: int,
        purpose: str,
        device: str = "cpu",
        scores_true_reward: bool = False,
    ) -> None:
        self.spaces, self._n_envs = spaces, n_envs
        self._envs = [factory(n_envs)]
        self._width, self._mode = self._envs[0].num_envs, autoreset_mode(self._envs[0])
        self._per_run = -(-n_envs // self._width)
        self._envs += [factory(n_envs) for _ in range(len(seeds) * self._per_run - 1)]
        self._run_seeds, self._seeds = seeds, env_seeds(seeds, self._per_run, purpose)
        self._labels = [f"env {index} of seed {seed}" for seed in seeds for index in range(n_envs)]
        self._step = Step.zeros(spaces, len(seeds), n_envs, device)
        if self._mode == AutoresetMode.NEXT_STEP:
            self._step = replace(self._step, active=~self._step.terminated)
        self._true_rewards = [TrueReward(env) for env in self._envs] if scores_true_reward else []
        if scores_true_reward:
            self._step = replace(self._step, true_reward=self._step.reward.clone())
        self.unlogged = UnloggedSignals(spaces.signals)
        self._count = 0

    def reset(self) -> Step:
        pairs = zip(self._envs, self._seeds, strict=True)
        self._publish([self._seen(env, *env.reset(seed=seed)) for env, seed in pairs])
        if self._step.active is not None:
            self._step.active.fill_(True)
        return self._step

    def step(self, action: Tensor) -> Step:
        # Envs beyond n_envs repeat the actions of the first ones, and their results are dropped.
        actions = action[:, np.arange(self._per_run * self._width) % self._n_envs, 0].cpu().numpy()
        actions = actions.reshape(len(self._envs), self._width, *actions.shape[2:])
        self._count += 1
        parts = []
        for index, env in enumerate(self._envs):
            try:
                parts.append(self._advance(env, self.spaces.actions.to_env(actions[index])))
                if self._true_rewards:
                    parts[-1]["true_reward"] = self._true_rewards[index].take()
            except Exception as error:
                seed = self._run_seeds[index // self._per_run]
                error.add_note(
                    f"Raised by the vector env of seed {seed}, on its step {self._count}."
                )
                raise
        self._publish(parts)
        return self._step

    def notes(self) -> list[str]:
        notes = self.unlogged.notes()
        if spare := self._per_run * self._width - self._n_envs:
            notes.append(
                f"The vector env comes in a size of {self._width}, and {self._n_envs} envs are "
                f"asked for. So {spare} more are stepped, and their steps are dropped."
            )
        return notes

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _advance(self, env: VectorEnv, actions: Any) -> Columns:
        obs, reward, terminated, truncated, info = five_values(env.step(actions))
        last = final_info(info)  # under same-step autoreset, an episode's last report lies apart
        self.unlogged.watch(info, self._width)
        self.unlogged.watch(last, self._width)
        flags = {"terminated": np.array(terminated, bool), "truncated": np.array(truncated, bool)}
        ended = flags["terminated"] | flags["truncated"]
        columns = self._seen(env, obs, info) | flags | {"reward": np.array(reward)}
        columns["final_obs"] = columns["obs"].copy()
        for name in self.spaces.signals:
            usual = reported(info, name)
            at_the_end = reported(last, name, usual)
            columns[name] = np.where(ended, _numbers(at_the_end, name), _numbers(usual, name))
        if self._mode == AutoresetMode.NEXT_STEP:
            columns["active"] = ~ended
            if MASK in columns:
                columns[MASK][ended] = True
        elif self._mode == AutoresetMode.SAME_STEP:
            for k in np.flatnonzero(ended):
                columns["final_obs"][k] = self.spaces.observations.flatten(info["final_obs"][k])
        elif ended.any():
            for name, fresh in self._seen(env, *env.reset(options={"reset_mask": ended})).items():
                columns[name][ended] = fresh[ended]
        return columns

    def _seen(self, env: VectorEnv, obs: Any, info: dict[str, Any]) -> Columns:
        columns = {"obs": self.spaces.observations.flatten(obs)}
        if (mask := mask_of(env, obs, info, self.spaces)) is not None:
            columns[MASK] = flatten_mask(mask, self.spaces.actions, self._width)
        return columns

    def _publish(self, parts: Sequence[Columns]) -> None:
        columns = {}
        for name, first in parts[0].items():
            by_run = np.stack([part[name] for part in parts])
            by_run = by_run.reshape(len(self._run_seeds), -1, *first.shape[1:])
            columns[name] = by_run[:, : self._n_envs].reshape(-1, *first.shape[1:])
        publish(self._step, columns, self.spaces, self._labels, self._count)


def _numbers(value: Any, name: str) -> np.ndarray:
    try:
        return as_numbers(value)
    except (TypeError, ValueError):
        raise UsageError(
            f"The env's {name} must be one number for each env, not {describe_value(value)}."
        ) from None
