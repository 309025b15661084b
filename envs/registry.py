"""From what the user calls an env to something that can build it, here or in a worker."""

import importlib.util
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from seedbed.envs.builtin import (
    NATIVE,
    ONLY_NATIVE,
    native_arguments,
    native_source,
    user_source,
    usual_name,
)
from seedbed.envs.errors import UsageError, missing_extra, unknown
from seedbed.envs.mujoco import BATCHED, GOAL_REACHER
from seedbed.envs.native.user_env import WarpEnv
from seedbed.envs.source import EnvSource
from seedbed.envs.user_code.loading import importing, is_import_path, load_object

BACKENDS = ("auto", "native", "mujoco", "mujoco-warp", "gymnasium", "pettingzoo")
ORIGINALS = ("gymnasium", "pettingzoo")  # either means: not seedbed's own simulator
_OWN = {"native": NATIVE, "mujoco": BATCHED, "mujoco-warp": BATCHED}


@importing()
def find_env(
    env: str | Callable[..., Any],
    kwargs: Mapping[str, Any] | None = None,
    backend: str = "auto",
    device: str = "cpu",
) -> EnvSource:
    """Resolve an id, an import path or a factory, and check that the env can be built."""
    kwargs, device = dict(kwargs or {}), "cpu" if device == "auto" else device
    if backend not in BACKENDS:
        raise unknown("backend", backend, BACKENDS)
    limit = kwargs.get("max_episode_steps", 1)
    if type(limit) is not int or not 0 < limit < 2**63:
        raise UsageError(f"max_episode_steps must be a positive integer, not {limit!r}.")
    is_id = isinstance(env, str)
    name = usual_name(env) if isinstance(env, str) else getattr(env, "__name__", type(env).__name__)
    path = env if isinstance(env, str) and is_import_path(env) else None
    if isinstance(own := load_object(path) if path else env, WarpEnv):
        if backend not in ("auto", "native"):
            raise UsageError(
                f"{name} is a Warp env, which has no {backend} backend to use or film."
            )
        return user_source(name, own, path, kwargs)
    taken = native_arguments(name) if is_id and name in NATIVE else ["max_episode_steps"]
    taken = [*taken, *["reward_type"] * (name == GOAL_REACHER)]
    lacking = sorted(set(kwargs) - set(taken))
    if is_id and name in ONLY_NATIVE:
        if lacking:
            raise unknown(f"argument of {name}:", lacking[0], taken)
        if backend in ORIGINALS:
            raise UsageError(f"{name} is seedbed's own, and has only the native backend.")
    if backend == "auto" and is_id and not lacking:
        on_mujoco = "mujoco" if device == "cpu" else "mujoco-warp"
        backend = "native" if name in NATIVE else on_mujoco if name in BATCHED else backend
    if backend in _OWN and not (is_id and name in _OWN[backend]):
        raise UsageError(
            f"{name} has no {backend} simulator. These do: {', '.join(_OWN[backend])}."
        )
    if backend in _OWN and lacking:
        raise UsageError(f"The {backend} {name} has no argument {lacking[0]!r}.")

    if backend == "native":
        return native_source(name, kwargs)
    if backend == "mujoco-warp" and not importlib.util.find_spec("mujoco_warp"):
        raise missing_extra("The mujoco-warp backend", "mujoco-warp")
    from seedbed.envs.originals import registered
    from seedbed.envs.probing import probe

    if isinstance(env, str) and not is_import_path(env):
        name = registered(name)[0]
    factory = find_factory(env, kwargs)
    source = probe(name, kwargs, factory, not is_id, device)
    if backend in _OWN:
        from seedbed.envs.mujoco.env import MujocoEnv

        make = partial(MujocoEnv, factory, source.spaces, backend)
        return replace(source, backend=backend, make=make, in_version=None)
    return source


def find_factory(env: Any, kwargs: Mapping[str, Any]) -> "partial[Any]":
    """The function that makes one of the user's envs, or one of another library's."""
    from seedbed.envs.originals import registered
    from seedbed.envs.probing import offered

    if isinstance(env, str) and not is_import_path(env):
        return partial(registered(usual_name(env))[1], **kwargs)
    factory = load_object(env) if isinstance(env, str) else env
    if not callable(factory):
        raise UsageError(
            f"Expected an env id, an import path or a function that makes an env, but got {env}. "
            "Each seed needs envs of its own, so pass the class or a factory, not an instance."
        )
    try:
        inspect.signature(factory).bind(**offered(factory, 1, "cpu") | dict(kwargs))
    except TypeError as error:
        raise UsageError(f"The env cannot be made from env_kwargs={kwargs}: {error}.") from None
    return partial(factory, **kwargs)
