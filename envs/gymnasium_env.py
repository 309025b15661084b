"""Any Gymnasium env behind the batched contract: one instance per run and env."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces as gym_spaces
from torch import Tensor

from seedbed.envs.contract import Step
from seedbed.envs.errors import UsageError
from seedbed.envs.spaces import Continuous, Discrete, Field, Observations, Spaces
from seedbed.envs.streams import Stream


def _leaves(space: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple, Any]]:
    if isinstance(space, gym_spaces.Dict | gym_spaces.Tuple):
        for key, part in space.items() if isinstance(space, gym_spaces.Dict) else enumerate(space):
            yield from _leaves(part, (*path, key))
    else:
        yield path, space


def _field(path: tuple[str | int, ...], space: Any) -> Field:
    if isinstance(space, gym_spaces.Box | gym_spaces.MultiBinary):
        return Field(space.shape, path)
    if isinstance(space, gym_spaces.Discrete):
        return Field((), path, (int(space.n),), (int(space.start),))
    if isinstance(space, gym_spaces.MultiDiscrete):
        classes, starts = (tuple(x.ravel().tolist()) for x in (space.nvec, space.start))
        return Field(space.shape, path, classes, starts)
    raise UsageError(f"{type(space).__name__} observations are not supported: {space}.")


def _actions(space: Any) -> Discrete | Continuous:
    if isinstance(space, gym_spaces.Discrete):
        return Discrete(int(space.n), int(space.start))
    if isinstance(space, gym_spaces.Box) and np.issubdtype(space.dtype, np.floating):
        low, high = (tuple(bound.ravel().tolist()) for bound in (space.low, space.high))
        return Continuous(low, high, space.shape, str(space.dtype))
    raise UsageError(f"The action space {space} is not supported; use Discrete or a Box of floats.")


def read_spaces(env: gymnasium.Env) -> Spaces:
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gymnasium.Space):
            raise UsageError(f"The env {type(env.unwrapped).__name__} does not set its {name}.")
    leaves = list(_leaves(env.observation_space))
    fields = tuple(_field(path, space) for path, space in leaves)
    wide = any(space.dtype == np.float64 for _, space in leaves)
    observations = Observations(fields, "float64" if wide else "float32")
    return Spaces(observations, _actions(env.action_space))


class GymnasiumEnv:
    def __init__(
        self,
        factory: Callable[[], gymnasium.Env],
        seeds: Sequence[int],
        n_envs: int,
        purpose: str,
        device: str = "cpu",
    ) -> None:
        self._envs = [factory() for _ in range(len(seeds) * n_envs)]
        self.spaces = read_spaces(self._envs[0])
        self._labels = [f"env {index} of seed {seed}" for seed in seeds for index in range(n_envs)]
        # 31 bits, since many envs hand their seed to a generator that takes no more.
        self._seeds = (Stream(seeds, purpose).integers(n_envs) % 2**31).flatten().tolist()
        self._step = Step.zeros(self.spaces, len(seeds), n_envs, device)
        self._count = 0

    def reset(self) -> Step:
        flatten = self.spaces.observations.flatten
        pairs = zip(self._envs, self._seeds, strict=True)
        self._publish(obs=[flatten(env.reset(seed=seed)[0]) for env, seed in pairs])
        return self._step

    def step(self, action: Tensor) -> Step:
        flatten = self.spaces.observations.flatten
        actions = self.spaces.actions.to_env(action.flatten(0, 2).cpu().numpy())
        self._count += 1
        rows = []
        for env, env_action, label in zip(self._envs, actions, self._labels, strict=True):
            try:
                raw, reward, terminated, truncated, _ = env.step(env_action)
                # Flattening copies, before a reset can overwrite an array that the env reuses.
                final = flatten(raw)
                first = flatten(env.reset()[0]) if terminated or truncated else final
                reward = np.asarray(reward).item()
                rows.append((first, final, reward, bool(terminated), bool(truncated)))
            except Exception as error:
                error.add_note(f"Raised by {label}, on its step {self._count}.")
                raise
        names = ("obs", "final_obs", "reward", "terminated", "truncated")
        self._publish(**dict(zip(names, zip(*rows, strict=True), strict=True)))
        return self._step

    def _publish(self, **columns: Sequence[Any]) -> None:
        for name, values in columns.items():
            target = getattr(self._step, name)
            target.copy_(torch.from_numpy(np.array(values)).view_as(target))

    def state_dict(self) -> dict[str, Tensor]:
        return {}  # Gymnasium has no interface to an env's state

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Nothing was saved, so the episodes start afresh."""

    def close(self) -> None:
        for env in self._envs:
            env.close()
