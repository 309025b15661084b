"""Build an env from its factory, see what kind it is, and choose the adapter for it."""

import inspect
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch

from seedbed.envs.adapters import atari, tensor_env, vector_env, vmas_env
from seedbed.envs.adapters.gymnasium_env import GymnasiumEnv
from seedbed.envs.adapters.gymnasium_spaces import is_from_old_gym, read_spaces
from seedbed.envs.adapters.observation_notes import first_observation_notes, image_notes
from seedbed.envs.adapters.one_at_a_time import make_one_at_a_time
from seedbed.envs.adapters.pettingzoo_env import PettingZooEnv
from seedbed.envs.adapters.pettingzoo_spaces import (
    in_parallel_if_possible,
    is_pettingzoo,
    read_team,
)
from seedbed.envs.adapters.wrappers import (
    TrueReward,
    can_reach_true_reward,
    layers_of,
    true_reward_depth,
    wrapper_notes,
)
from seedbed.envs.errors import UsageError
from seedbed.envs.originals import missing_package
from seedbed.envs.probe_memory import remembered
from seedbed.envs.random_play import random_reply
from seedbed.envs.reading import REWARD, STACK, Reading, usual_way
from seedbed.envs.source import EnvSource
from seedbed.envs.spaces import ADAPTER_VERSION, Spaces
from seedbed.envs.teams import in_adapter_version

# Random play lasts the fewest steps, and then until an episode has ended, up to the most.
_FEWEST_STEPS, _MOST_STEPS = 200, 2000
# The envs and wrappers of these packages put the same signals into every step's info.
_STEADY_PACKAGES = ("gymnasium.", "ale_py.", "minatar.", "seedbed.envs.")

Adapter = GymnasiumEnv | vector_env.GymnasiumVectorEnv | tensor_env.TensorEnv


def offered(factory: Any, n_envs: int, device: str) -> dict[str, Any]:
    """What a factory of vector or tensor envs may ask for."""
    parameters = inspect.signature(factory).parameters
    if "num_envs" not in parameters:
        return {}
    return {"num_envs": n_envs} | ({"device": device} if "device" in parameters else {})


def sized_env(factory: "partial[Any]", n_envs: int, device: str = "cpu") -> Any:
    return factory(**offered(factory, n_envs, device) | factory.keywords)


def probe(
    name: str,
    kwargs: Mapping[str, Any],
    factory: "partial[Any]",
    describe: bool,
    device: str,
    version: int = ADAPTER_VERSION,
) -> EnvSource:
    """With `describe`, the env's own name is added to `name`. `Spaces` explains `version`."""
    afresh = partial(_probe, name, kwargs, factory, describe, device, version)
    if describe:  # an object given in Python, which may have changed in any way
        return afresh()
    return remembered((name, repr(factory), device, version, Path.cwd()), afresh)


def _probe(
    name: str,
    kwargs: Mapping[str, Any],
    factory: "partial[Any]",
    describe: bool,
    device: str,
    version: int,
) -> EnvSource:
    in_version = partial(probe, name, kwargs, factory, describe, device)
    aspects = atari.atari_aspects(factory)
    if version == 1:
        factory = atari.in_adapter_version_1(factory)
    with ExitStack() as stack:
        env, resizable, one_at_a_time = _open(name, factory, stack)
        name = _described(name, env) if describe else name
        if is_pettingzoo(env):
            team = in_adapter_version(read_team(in_parallel_if_possible(env)), version)
            make = partial(PettingZooEnv, factory, team)
            source = EnvSource(name, kwargs, team, "pettingzoo", make)
        elif vmas_env.is_vmas(env):
            if not resizable:
                raise UsageError(f"{name} must take num_envs, and pass it on to VMAS.")
            team = in_adapter_version(vmas_env.read_vmas_team(env), version)
            make_vmas = partial(vmas_env.VmasEnv, partial(sized_env, factory), team)
            notes = () if device == "cpu" else (vmas_env.SHARED_ON_GPU,)
            source = EnvSource(name, kwargs, team, "tensor", make_vmas, notes=notes)
        else:
            source = _adapt(name, kwargs, factory, env, resizable, version)
        more = [*atari.atari_notes(factory, env), *image_notes(source.spaces)]
    if source.spaces != in_adapter_version(source.spaces, 1):
        aspects.append(STACK)
    reading = {**source.reading, **{x: usual_way(x, version).name for x in aspects}}
    source = replace(source, notes=(*source.notes, *more), reading=reading)
    source = replace(source, factory=factory, in_version=in_version)
    return _taking_turns(source, resizable) if one_at_a_time else source


def _open(name: str, factory: "partial[Any]", stack: ExitStack) -> tuple[Any, bool, bool]:
    """An instance that `stack` closes; whether it takes its size; whether it must be alone."""
    first = _instance(name, factory, 2)
    stack.callback(getattr(first, "close", lambda: None))
    first_size, one_at_a_time = getattr(first, "num_envs", 0), False
    try:
        second = _instance(name, factory, 3)
    except Exception:  # if the first instance was not the cause, it is raised again
        stack.close()
        second, one_at_a_time = _instance(name, factory, 3), True
    if getattr(first, "unwrapped", first) is getattr(second, "unwrapped", second):
        raise UsageError(f"{name} returns the same env on every call; it must make a new one.")
    stack.callback(getattr(second, "close", lambda: None))
    return second, first_size != getattr(second, "num_envs", 0), one_at_a_time


def _instance(name: str, factory: "partial[Any]", n_envs: int) -> Any:
    try:
        env = sized_env(factory, n_envs)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise missing_package(name, error) from None
    except TypeError as error:
        if "unexpected keyword argument" not in str(error):
            raise
        raise UsageError(f"Wrong env_kwargs for {name}: {error}") from None
    if isinstance(env, gymnasium.Env) or is_pettingzoo(env) or hasattr(env, "num_envs"):
        return env
    if is_from_old_gym(env):
        raise UsageError(
            f"{name} returned an env of the old gym package. It must be a gymnasium.Env: port it, "
            "or wrap it with the shimmy package."
        )
    raise UsageError(
        f"{name} returned a {type(env).__name__}, not a gymnasium.Env, a PettingZoo env, "
        "a vector env or a tensor env."
    )


def _described(name: str, env: Any) -> str:
    """The name of a function, such as <lambda>, would not tell two envs apart."""
    kind = getattr(getattr(env, "spec", None), "id", type(getattr(env, "unwrapped", env)).__name__)
    if is_pettingzoo(env):
        kind = getattr(env, "metadata", {}).get("name", kind)
    return name if kind == name else f"{name} ({kind})"


def _taking_turns(source: EnvSource, resizable: bool) -> EnvSource:
    width = None if resizable else source.n_envs or 1
    note = "The env allows one instance at a time, so each worker trains one run after another"
    note += "." if width is None else f", with n_envs {width}."
    make = partial(make_one_at_a_time, source.make, width)
    return replace(source, make=make, n_envs=width, notes=(*source.notes, note), one_at_a_time=True)


def _adapt(
    name: str,
    kwargs: Mapping[str, Any],
    factory: "partial[Any]",
    env: Any,
    resizable: bool,
    version: int,
) -> EnvSource:
    """For a Gymnasium env, a vector env or a tensor env."""
    read_spaces(env)  # an unsupported space is refused before the env is run
    obs, info = _reset(name, env)
    spaces = in_adapter_version(read_spaces(env, (obs, info)), version)
    backend = _backend(name, env, spaces.observations.fields[0].find(obs), resizable)
    notes = first_observation_notes(spaces, obs, info)
    layers = layers_of(env)
    is_in_reach = version > 1 and backend != "tensor" and can_reach_true_reward(layers)
    true_reward = TrueReward(env) if is_in_reach else None

    if backend == "tensor":
        tensor_env.check_tensor_env(env, spaces)
    trial = _play(env, backend, spaces, layers)
    # A wrapper that goes round the tapped `step` would leave every return at 0.
    scores_true_reward = true_reward is not None and true_reward.has_seen_a_step
    notes += wrapper_notes(layers, scores_true_reward)
    reading: Reading = {}
    if scores_true_reward or true_reward_depth(layers):
        reading = {REWARD: "true" if scores_true_reward else "wrapped"}
    spaces = replace(spaces, signals=trial.unlogged.found())
    notes += trial.unlogged.unusable()

    sized = partial(sized_env, factory)
    make: Any
    n_envs, suits_gpu = None, False
    if isinstance(trial, tensor_env.TensorEnv):
        make = partial(tensor_env.TensorEnv, sized, spaces)
        notes += [] if trial.gave_final_obs else [tensor_env.NO_FINAL_OBS]
        suits_gpu = "device" in offered(factory, 1, "cpu") and "device" not in kwargs
    elif backend == "vector":
        make = partial(
            vector_env.GymnasiumVectorEnv, sized, spaces, scores_true_reward=scores_true_reward
        )
        n_envs = None if resizable else env.num_envs
    else:
        make = partial(GymnasiumEnv, factory, spaces, scores_true_reward=scores_true_reward)
    return EnvSource(
        name, kwargs, spaces, backend, make, n_envs, tuple(notes), suits_gpu, reading=reading
    )


def _reset(name: str, env: Any) -> tuple[Any, Mapping[str, Any]]:
    try:
        start = env.reset(seed=0)
    except TypeError as error:
        if "unexpected keyword argument" not in str(error):
            raise
        raise UsageError(f"{name}'s reset must take seed and options, as in Gymnasium.") from None
    if not isinstance(start, tuple) or len(start) != 2 or not isinstance(start[1], Mapping):
        raise UsageError(f"{name}'s reset must return (observation, info), as in Gymnasium.")
    return start[0], start[1]


def _backend(name: str, env: Any, first_array: Any, resizable: bool) -> str:
    """`first_array` is the first part of an observation."""
    if not hasattr(env, "num_envs"):
        return "gymnasium"
    on_torch = isinstance(first_array, torch.Tensor)
    if isinstance(env, gymnasium.vector.VectorEnv) and not on_torch:
        vector_env.autoreset_mode(env)
        return "vector"
    next_step = gymnasium.vector.AutoresetMode.NEXT_STEP
    resets_late = getattr(env, "metadata", {}).get("autoreset_mode") == next_step
    if not on_torch or not resizable or resets_late:
        raise UsageError(
            f"{name} is neither a Gymnasium vector env on NumPy arrays nor a tensor env, which "
            "takes num_envs, returns torch tensors and resets in the step that ends an episode."
        )
    return "tensor"


def _play(env: Any, backend: str, spaces: Spaces, layers: list[Any]) -> Adapter:
    """Play at random, and return the adapter, which has seen what the env reports.

    One step would not do, since many envs report success only as an episode ends.
    """
    kinds: dict[str, type[Adapter]] = {
        "gymnasium": GymnasiumEnv,
        "vector": vector_env.GymnasiumVectorEnv,
        "tensor": tensor_env.TensorEnv,
    }
    trial = kinds[backend](lambda *_: env, spaces, [0], getattr(env, "num_envs", 1), "probe")
    is_steady = all(type(layer).__module__.startswith(_STEADY_PACKAGES) for layer in layers)
    rngs = [np.random.default_rng(0)]
    has_ended = False
    with suppress(Exception):  # training meets a fault again, and can say in which env and step
        step = trial.reset()
        for count in range(1, _MOST_STEPS + 1):
            trial.step(random_reply(spaces, step, rngs))
            has_ended = has_ended or bool((step.terminated | step.truncated).any())
            if is_steady or (has_ended and count >= _FEWEST_STEPS):
                break
    return trial
