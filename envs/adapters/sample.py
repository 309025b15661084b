"""An instance of an env that was made to be looked at, and what an adapter finds out from it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch

from seedbed.envs.adapters.gymnasium_spaces import read_spaces
from seedbed.envs.contract import MakeEnv
from seedbed.envs.errors import UsageError
from seedbed.envs.reading import Reading
from seedbed.envs.spaces import Spaces
from seedbed.envs.streams import EnvRandom
from seedbed.envs.teams import in_adapter_version


class FirstReset(NamedTuple):
    obs: object
    info: Mapping[str, object]
    spaces: Spaces  # with the place of the action mask, which only a reset shows
    is_on_torch: bool  # the observation holds torch tensors


@dataclass(frozen=True)
class Sample:
    name: str
    kwargs: Mapping[str, object]
    factory: "partial[Any]"
    env: Any
    is_resizable: bool  # the factory heeds `num_envs`
    device: str  # on which training will run
    version: int  # of the adapters
    one_at_a_time: bool = False  # no other instance can be made while this one is open
    must_step: bool = False  # fail if the env cannot step, since another device can be tried

    @cached_property
    def first_reset(self) -> FirstReset:
        """For an env with Gymnasium's interface, which is reset once however often this is read."""
        read_spaces(self.env)  # an unsupported space is refused before the env is run
        obs, info = self._reset()
        spaces = in_adapter_version(read_spaces(self.env, (obs, info)), self.version)
        first_array = spaces.observations.fields[0].find(obs)
        return FirstReset(obs, info, spaces, isinstance(first_array, torch.Tensor))

    def _reset(self) -> tuple[object, Mapping[str, object]]:
        name = self.name
        arguments: dict[str, object] = {"seed": 0}
        rule = f"{name}'s reset must take seed and options, as in Gymnasium."
        if serves_all_seeds(self.env):
            device = fixed_device(self.factory) or "cpu"
            arguments = {"random": EnvRandom([0], self.env.num_envs, device)}
            rule = f"{name} sets serves_all_seeds, so its reset must take `random`, and no seed."
        elif "random" in inspect.signature(self.env.reset).parameters:
            rule += " To be given `random`, a tensor env must set serves_all_seeds = True."
        try:
            start = self.env.reset(**arguments)
        except TypeError as error:
            if "unexpected keyword argument" not in str(error):
                raise
            raise UsageError(rule) from None
        if not isinstance(start, tuple) or len(start) != 2 or not isinstance(start[1], Mapping):
            raise UsageError(f"{name}'s reset must return (observation, info), as in Gymnasium.")
        return start[0], start[1]


@dataclass(frozen=True)
class Description:
    """The fields of an `EnvSource` that depend on the adapter."""

    spaces: Spaces
    make: MakeEnv
    notes: Sequence[str] = ()
    reading: Reading = field(default_factory=dict)
    n_envs: int | None = None
    suits_gpu: bool = False
    loops_over_seeds: bool = True


def serves_all_seeds(env: object) -> bool:
    """Whether this is a tensor env that offers one instance for all runs."""
    return hasattr(env, "num_envs") and bool(getattr(env, "serves_all_seeds", False))


def name_instance(seeds: Sequence[int], n_envs: int) -> str:
    """For a message: the instance that holds `n_envs` envs for each of these seeds."""
    if len(seeds) == 1:
        return f"the env of seed {seeds[0]}"
    return f"the env that holds {n_envs} envs for each of the seeds {', '.join(map(str, seeds))}"


def size_arguments(factory: Callable[..., object], n_envs: int, device: str) -> dict[str, object]:
    """`num_envs` and `device`, as far as a factory of vector or tensor envs takes them."""
    parameters = inspect.signature(factory).parameters
    if "num_envs" not in parameters:
        return {}
    if "device" not in parameters:
        return {"num_envs": n_envs}
    return {"num_envs": n_envs, "device": device}


def fixed_device(factory: "partial[Any]") -> str | None:
    """The device that the user's arguments give, or the CPU if the factory takes none.

    None means that the env is made on the device of the training.
    """
    if "device" in factory.keywords:
        return factory.keywords["device"]
    return None if "device" in size_arguments(factory, 1, "cpu") else "cpu"


def make_sized(factory: "partial[Any]", n_envs: int, device: str = "cpu") -> Any:
    """An instance, of that size and on that device unless the user's arguments say otherwise."""
    return factory(**size_arguments(factory, n_envs, device) | factory.keywords)
