"""From what the user calls an env to something that can build it, here or in a worker."""

import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from seedbed.envs.contract import Env
from seedbed.envs.errors import UsageError, missing_extra, unknown
from seedbed.envs.native.tasks import TASKS, Task
from seedbed.envs.spaces import Spaces
from seedbed.envs.user_code import is_import_path, load_object

BACKENDS = ("auto", "native", "gymnasium")


@dataclass(frozen=True)
class EnvSource:
    name: str
    kwargs: Mapping[str, Any]
    spaces: Spaces
    maker: Task | Callable[[], Any]

    @property
    def backend(self) -> str:
        return "native" if isinstance(self.maker, Task) else "gymnasium"

    def make(self, seeds: Sequence[int], n_envs: int, purpose: str, device: str = "cpu") -> Env:
        """`n_envs` envs for each seed. Another `purpose` gives other episodes."""
        if isinstance(self.maker, Task):
            from seedbed.envs.native.env import NativeEnv

            return NativeEnv(self.maker, seeds, n_envs, purpose, device)
        from seedbed.envs.gymnasium_env import GymnasiumEnv

        return GymnasiumEnv(self.maker, seeds, n_envs, purpose, device)


def find_env(
    env: str | Callable[..., Any], kwargs: Mapping[str, Any] | None = None, backend: str = "auto"
) -> EnvSource:
    """Resolve an id, an import path or a factory, and check that the env can be built."""
    kwargs = dict(kwargs or {})
    if backend not in BACKENDS:
        raise unknown("backend", backend, BACKENDS)
    limit = kwargs.get("max_episode_steps", 1)
    if type(limit) is not int or not 0 < limit < 2**63:
        raise UsageError(f"max_episode_steps must be a positive integer, not {limit!r}.")
    if isinstance(env, str) and env in TASKS and backend != "gymnasium":
        lacking = sorted(set(kwargs) - {"max_episode_steps"})
        if not lacking:
            task = replace(TASKS[env], **kwargs)
            return EnvSource(env, kwargs, task.spaces, task)
        if backend == "native":
            raise UsageError(f"The native {env} has no argument {lacking[0]!r}.")
    name = env if isinstance(env, str) else getattr(env, "__name__", type(env).__name__)
    factory = partial(_factory(env, kwargs), **kwargs)
    if backend == "native":
        raise UsageError(f"{name} has no native simulator. These do: {', '.join(TASKS)}.")
    return EnvSource(name, kwargs, _probe(name, factory), factory)


def _factory(env: Any, kwargs: Mapping[str, Any]) -> Callable[..., Any]:
    if isinstance(env, str) and not is_import_path(env):
        return _registered(env)
    factory = load_object(env) if isinstance(env, str) else env
    if not callable(factory):
        raise UsageError(
            f"Expected an env id, an import path or a function that makes an env, but got {env}. "
            "Each seed needs envs of its own, so pass the class or a factory, not an instance."
        )
    try:
        inspect.signature(factory).bind(**kwargs)
    except TypeError as error:
        raise UsageError(f"The env cannot be made from env_kwargs={kwargs}: {error}.") from None
    return factory


def _registered(env_id: str) -> Callable[..., Any]:
    import gymnasium

    module, _, env_id = env_id.rpartition(":")  # Gymnasium's own `module:Env-v0` form
    if module:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise UsageError(f"Cannot import {module!r}: {error}.") from None
    if env_id not in gymnasium.registry:
        raise unknown("env", env_id, gymnasium.registry)
    # The spec travels to workers, which may never have run the code that registered the id.
    return partial(gymnasium.make, gymnasium.spec(env_id))


def _probe(name: str, factory: Callable[[], Any]) -> Spaces:
    import gymnasium

    from seedbed.envs.gymnasium_env import read_spaces

    try:
        first, second = factory(), factory()
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        if "box2d" in str(error).lower():
            raise missing_extra(name, "box2d") from None
        raise UsageError(f"{name} needs a package that is not installed: {error}") from None
    except TypeError as error:
        if "unexpected keyword argument" not in str(error):
            raise
        raise UsageError(f"Wrong env_kwargs for {name}: {error}") from None
    if not isinstance(first, gymnasium.Env):
        raise UsageError(f"{name} returned a {type(first).__name__}, not a gymnasium.Env.")
    if first.unwrapped is second.unwrapped:
        raise UsageError(f"{name} returns the same env on every call; it must make a new one.")
    with closing(first), closing(second):
        return read_spaces(first)
