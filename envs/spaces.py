"""Observation and action spaces as plain data, so that a saved policy needs no env."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from seedbed.envs.errors import UsageError


@dataclass(frozen=True)
class Field:
    """One array of an observation."""

    shape: tuple[int, ...]
    path: tuple[str | int, ...] = ()  # the keys that lead to it in a Dict or Tuple
    classes: tuple[int, ...] = ()  # per element, if the elements are categories
    starts: tuple[int, ...] = ()  # per element, the first category

    @property
    def size(self) -> int:
        return sum(self.classes) or math.prod(self.shape)

    def pick(self, obs: Any) -> np.ndarray:
        for key in self.path:
            obs = obs[key]
        return np.asarray(obs)

    def flatten(self, obs: Any) -> np.ndarray:
        """[..., *shape] to [batch, size], with categories one-hot."""
        array = self.pick(obs)
        if array.ndim > len(self.shape) + 1 or (
            array.shape[array.ndim - len(self.shape) :] != self.shape
        ):
            raise UsageError(
                f"Expected an observation of shape {self.shape}, or a batch of them, "
                f"but got shape {array.shape}."
            )
        array = array.reshape(-1, math.prod(self.shape))
        if not self.classes:
            return array
        index = array.astype(np.int64) - self.starts
        if ((index < 0) | (index >= self.classes)).any():
            raise UsageError(f"The observation {array.tolist()} is outside its discrete space.")
        one_hot = np.zeros((len(array), self.size), np.float32)
        np.put_along_axis(one_hot, index + np.cumsum((0, *self.classes[:-1])), 1, axis=1)
        return one_hot


@dataclass(frozen=True)
class Observations:
    """How an env's observation becomes one vector."""

    fields: tuple[Field, ...]
    dtype: str = "float32"  # float64 is kept until after normalisation

    @property
    def size(self) -> int:
        return sum(field.size for field in self.fields)

    def flatten(self, obs: Any) -> np.ndarray:
        """One observation or a batch of them, to a new array [batch, size]."""
        return np.concatenate([field.flatten(obs) for field in self.fields], 1, dtype=self.dtype)

    def is_batch(self, obs: Any) -> bool:
        return self.fields[0].pick(obs).ndim > len(self.fields[0].shape)


@dataclass(frozen=True)
class Discrete:
    size: int
    start: int = 0

    def to_env(self, action: np.ndarray) -> np.ndarray:
        """Indices [...] to the env's own numbering."""
        return action + self.start


@dataclass(frozen=True)
class Continuous:
    low: tuple[float, ...]
    high: tuple[float, ...]
    shape: tuple[int, ...]
    dtype: str = "float32"

    @property
    def size(self) -> int:
        return len(self.low)

    def to_env(self, action: np.ndarray) -> np.ndarray:
        """[..., size] to a new array with the env's shape and dtype."""
        # A float32 bound can lie just outside the float64 bound that it stands for.
        action = np.clip(action.astype(np.float64), self.low, self.high)
        return action.astype(self.dtype).reshape(*action.shape[:-1], *self.shape)


@dataclass(frozen=True)
class Spaces:
    observations: Observations
    actions: Discrete | Continuous
    n_agents: int = 1

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> "Spaces":
        """The inverse of `dataclasses.asdict`, also after a trip through JSON."""
        fields = (
            Field(**{key: tuple(value) for key, value in field.items()})
            for field in data["observations"]["fields"]
        )
        observations = Observations(tuple(fields), data["observations"]["dtype"])
        actions = data["actions"]
        if "low" not in actions:
            return Spaces(observations, Discrete(**actions), data["n_agents"])
        low, high = (tuple(map(float, actions[bound])) for bound in ("low", "high"))
        box = Continuous(low, high, tuple(actions["shape"]), actions["dtype"])
        return Spaces(observations, box, data["n_agents"])
