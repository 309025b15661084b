"""Build an env from its factory, see what kind it is, and choose the adapter for it."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch

from seedbed.envs import tensor_env, vector_env
from seedbed.envs.errors import UsageError
from seedbed.envs.gymnasium_env import GymnasiumEnv
from seedbed.envs.gymnasium_spaces import five_values, flatten_mask, mask_of, read_spaces
from seedbed.envs.multi import vmas_env
from seedbed.envs.multi.pettingzoo_env import PettingZooEnv
from seedbed.envs.multi.pettingzoo_spaces import in_parallel_if_possible, is_pettingzoo, read_team
from seedbed.envs.originals import missing_package
from seedbed.envs.random_play import random_actions
from seedbed.envs.signals import signals_in
from seedbed.envs.source import EnvSource
from seedbed.envs.spaces import Spaces, unbatch


def offered(factory: Callable[..., Any], n_envs: int, device: str) -> dict[str, Any]:
    """What a factory of vector or tensor envs may ask for."""
    parameters = inspect.signature(factory).parameters
    if "num_envs" not in parameters:
        return {}
    return {"num_envs": n_envs} | ({"device": device} if "device" in parameters else {})


def sized_env(factory: "partial[Any]", n_envs: int, device: str = "cpu") -> Any:
    return factory(**offered(factory, n_envs, device) | factory.keywords)


def probe(
    name: str, kwargs: Mapping[str, Any], factory: "partial[Any]", describe: bool, device: str
) -> EnvSource:
    with ExitStack() as stack:
        try:
            first, second = sized_env(factory, 2), sized_env(factory, 3)
        except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
            raise missing_package(name, error) from None
        except TypeError as error:
            if "unexpected keyword argument" not in str(error):
                raise
            raise UsageError(f"Wrong env_kwargs for {name}: {error}") from None
        if not (
            isinstance(first, gymnasium.Env) or is_pettingzoo(first) or hasattr(first, "num_envs")
        ):
            raise UsageError(
                f"{name} returned a {type(first).__name__}, not a gymnasium.Env, a PettingZoo env, "
                "a vector env or a tensor env."
            )
        if getattr(first, "unwrapped", first) is getattr(second, "unwrapped", second):
            raise UsageError(f"{name} returns the same env on every call; it must make a new one.")
        for env in (first, second):
            stack.callback(getattr(env, "close", lambda: None))
        resizable = getattr(first, "num_envs", 0) != getattr(second, "num_envs", 0)
        # The name of a function, such as <lambda>, would not tell two envs apart.
        kind = getattr(
            getattr(first, "spec", None), "id", type(getattr(first, "unwrapped", first)).__name__
        )
        if is_pettingzoo(first):
            kind = getattr(first, "metadata", {}).get("name", kind)
        name = f"{name} ({kind})" if describe and kind != name else name
        if is_pettingzoo(first):
            team = read_team(in_parallel_if_possible(first))
            return EnvSource(
                name, kwargs, team, "pettingzoo", partial(PettingZooEnv, factory, team)
            )
        if vmas_env.is_vmas(first):
            if not resizable:
                raise UsageError(f"{name} must take num_envs, and pass it on to VMAS.")
            team, notes = vmas_env.read_vmas_team(first), (vmas_env.SHARED_ON_GPU,)
            make = partial(vmas_env.VmasEnv, partial(sized_env, factory), team)
            return EnvSource(name, kwargs, team, "tensor", make, notes=notes * (device != "cpu"))
        return _adapt(name, kwargs, factory, first, resizable)


def _adapt(
    name: str, kwargs: Mapping[str, Any], factory: "partial[Any]", env: Any, resizable: bool
) -> EnvSource:
    read_spaces(env)  # an unsupported space is refused before the env is run
    try:
        start = env.reset(seed=0)
    except TypeError as error:
        if "unexpected keyword argument" not in str(error):
            raise
        raise UsageError(f"{name}'s reset must take seed and options, as in Gymnasium.") from None
    if not isinstance(start, tuple) or len(start) != 2 or not isinstance(start[1], Mapping):
        raise UsageError(f"{name}'s reset must return (observation, info), as in Gymnasium.")
    spaces, sized = read_spaces(env, start), partial(sized_env, factory)
    on_torch = isinstance(spaces.observations.fields[0].find(start[0]), torch.Tensor)
    if not on_torch:
        spaces = replace(spaces, signals=_signals_of(env, spaces, start))
    if not hasattr(env, "num_envs"):
        return EnvSource(name, kwargs, spaces, "gymnasium", partial(GymnasiumEnv, factory, spaces))
    if isinstance(env, gymnasium.vector.VectorEnv) and not on_torch:
        vector_env.autoreset_mode(env)
        make = partial(vector_env.GymnasiumVectorEnv, sized, spaces)
        return EnvSource(name, kwargs, spaces, "vector", make, None if resizable else env.num_envs)

    next_step = gymnasium.vector.AutoresetMode.NEXT_STEP
    resets_late = getattr(env, "metadata", {}).get("autoreset_mode") == next_step
    if not on_torch or not resizable or resets_late:
        raise UsageError(
            f"{name} is neither a Gymnasium vector env on NumPy arrays nor a tensor env, which "
            "takes num_envs, returns torch tensors and resets in the step that ends an episode."
        )
    tensor_env.check_tensor_env(env, spaces)
    space = getattr(env, "single_action_space", None) or env.action_space
    info = five_values(env.step(torch.stack([torch.as_tensor(space.sample())] * env.num_envs)))[-1]
    spaces = replace(spaces, signals=signals_in(info, env.num_envs))
    notes = () if "final_obs" in info else (tensor_env.NO_FINAL_OBS,)
    make_tensors = partial(tensor_env.TensorEnv, sized, spaces)
    suits_gpu = "device" in offered(factory, 1, "cpu") and "device" not in kwargs
    return EnvSource(name, kwargs, spaces, "tensor", make_tensors, None, notes, suits_gpu)


def _signals_of(env: Any, spaces: Spaces, start: tuple) -> tuple[str, ...]:
    """One legal step shows what the env reports."""
    count, rng = getattr(env, "num_envs", 1), np.random.default_rng(0)
    with suppress(Exception):  # training meets a fault again, and can say in which env and step
        mask = mask_of(env, start[0], start[1], spaces)
        mask = None if mask is None else flatten_mask(mask, spaces.actions, count)
        actions = spaces.actions.to_env(random_actions(spaces, mask, count, rng))
        result = env.step(actions if hasattr(env, "num_envs") else unbatch(actions, 0))
        info = five_values(result)[-1]
        return signals_in({**info.get("final_info", {}), **info}, count)
    return ()
