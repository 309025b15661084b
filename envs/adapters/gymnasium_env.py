"""Any Gymnasium env behind the batched contract: one instance per run and env."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import gymnasium
import numpy as np
from torch import Tensor

from seedbed.envs.adapters.gymnasium_spaces import MASK, five_values, flatten_mask, mask_of
from seedbed.envs.adapters.sample import Description, Sample
from seedbed.envs.adapters.signals import reported
from seedbed.envs.adapters.single_agent import SingleAgentAdapter, run_trial
from seedbed.envs.contract import Step
from seedbed.envs.errors import UsageError
from seedbed.envs.spaces import Spaces, unbatch
from seedbed.envs.streams import env_seeds

Row = dict[str, np.ndarray | float]  # one env's values, by the fields of `Step`


class GymnasiumEnv(SingleAgentAdapter):
    """Gymnasium has no interface to an env's state, so it cannot be saved.

    With `scores_true_reward`, each step also holds the true reward from beneath the env's wrappers.
    """

    @staticmethod
    def recognises(sample: Sample) -> bool:
        return not hasattr(sample.env, "num_envs")

    @classmethod
    def describe(cls, sample: Sample) -> Description:
        trial = run_trial(cls, sample, may_tap_reward=True)
        make = partial(
            cls, sample.factory, trial.spaces, scores_true_reward=trial.scores_true_reward
        )
        return Description(trial.spaces, make, trial.notes, trial.reading)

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
        super().__init__(spaces, seeds, n_envs, device)
        self._envs = [factory() for _ in range(len(seeds) * n_envs)]
        self._env_seeds = env_seeds(seeds, n_envs, purpose)
        if scores_true_reward:
            self._tap_true_rewards()

    def reset(self) -> Step:
        pairs = zip(self._envs, self._env_seeds, strict=True)
        self._write_rows([self._observe(env, *env.reset(seed=seed)) for env, seed in pairs])
        return self._step

    def step(self, action: Tensor) -> Step:
        actions = self.spaces.actions.to_env(action.flatten(0, 2).cpu().numpy())
        self._n_steps += 1
        rows = []
        for index in range(len(self._envs)):
            try:
                rows.append(self._advance(index, unbatch(actions, index)))
            except Exception as error:
                self._add_origin(error, self._name_env(index))
                raise
        self._write_rows(rows)
        return self._step

    def _advance(self, index: int, action: object) -> Row:
        env = self._envs[index]
        obs, reward, terminated, truncated, info = five_values(env.step(action))
        self.unlogged.watch(info)
        # All is copied before a reset, which may overwrite what the env reuses.
        final_obs = flatten_one(self.spaces, obs)
        reward = one_number(reward)
        row: Row = {"final_obs": final_obs, "reward": reward}
        for name in self.spaces.signals:
            row[name] = one_number(reported(info, name), name)
        if self._true_rewards:
            row["true_reward"] = self._true_rewards[index].take()
        # An episode that has turned NaN cannot go on.
        terminated = terminated or not (math.isfinite(reward) and np.isfinite(final_obs).all())
        if terminated or truncated:
            row |= self._observe(env, *env.reset())
        else:
            row["obs"] = final_obs
            self._add_mask(row, env, obs, info)
        row["terminated"] = bool(terminated)
        row["truncated"] = bool(truncated)
        return row

    def _observe(self, env: gymnasium.Env, obs: object, info: Mapping[str, object]) -> Row:
        row: Row = {"obs": flatten_one(self.spaces, obs)}
        self._add_mask(row, env, obs, info)
        return row

    def _add_mask(
        self, row: Row, env: gymnasium.Env, obs: object, info: Mapping[str, object]
    ) -> None:
        mask = mask_of(env, obs, info, self.spaces)
        if mask is not None:
            row[MASK] = flatten_mask(mask, self.spaces.actions)

    def _write_rows(self, rows: Sequence[Row]) -> None:
        self._write_step({name: np.array([row[name] for row in rows]) for name in rows[0]})


def flatten_one(spaces: Spaces, obs: object) -> np.ndarray:
    """The observation of a single env, to a new array [1, feature]."""
    flat = spaces.observations.flatten(obs)
    if len(flat) != 1:
        raise UsageError(f"The observation is {len(flat)} times the size of its space.")
    return flat


def one_number(value: object, name: str = "reward") -> float:
    """A reward or signal of one env, which may come as a scalar, an array or a tensor."""
    if type(value) is float:  # the usual case, for which NumPy would be slow
        return value
    try:
        return float(np.asarray(value).item())
    except (TypeError, ValueError):
        raise UsageError(f"The env's {name} must be one number, not {value!r}.") from None
