"""An env as the rest of seedbed knows it: its description, and a way to build it anywhere."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from seedbed.envs.contract import Env
from seedbed.envs.spaces import Spaces


@dataclass(frozen=True)
class EnvSource:
    name: str
    kwargs: Mapping[str, Any]
    spaces: Spaces
    backend: str
    # (seeds, n_envs, purpose, device): `n_envs` envs for each seed. Another purpose gives
    # other episodes.
    make: Callable[..., Env]
    n_envs: int | None = None  # the size of a vector env that cannot be told its size
    notes: tuple[str, ...] = ()  # approximations that the user should know of
    suits_gpu: bool = False  # so that one is chosen without being asked for
