"""From what the user calls an env to something that can build it, here or in a worker."""

import importlib.util
import inspect
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from seedbed.envs.contract import Env
from seedbed.envs.errors import UsageError, missing_extra, unknown
from seedbed.envs.mujoco import BATCHED
from seedbed.envs.native.tasks import TASKS
from seedbed.envs.spaces import Spaces
from seedbed.envs.user_code import is_import_path, load_object

BACKENDS = ("auto", "native", "mujoco", "mujoco-warp", "gymnasium")
_OWN = {"native": TASKS, "mujoco": BATCHED, "mujoco-warp": BATCHED}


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


def find_env(
    env: str | Callable[..., Any],
    kwargs: Mapping[str, Any] | None = None,
    backend: str = "auto",
    device: str = "cpu",
) -> EnvSource:
    """Resolve an id, an import path or a factory, and check that the env can be built."""
    kwargs = dict(kwargs or {})
    if backend not in BACKENDS:
        raise unknown("backend", backend, BACKENDS)
    limit = kwargs.get("max_episode_steps", 1)
    if type(limit) is not int or not 0 < limit < 2**63:
        raise UsageError(f"max_episode_steps must be a positive integer, not {limit!r}.")
    name = env if isinstance(env, str) else getattr(env, "__name__", type(env).__name__)
    lacking = sorted(set(kwargs) - {"max_episode_steps"})
    if backend == "auto" and isinstance(env, str) and not lacking:
        on_mujoco = "mujoco" if device == "cpu" else "mujoco-warp"
        backend = "native" if env in TASKS else on_mujoco if env in BATCHED else backend
    if backend in _OWN and (not isinstance(env, str) or env not in _OWN[backend]):
        raise UsageError(
            f"{name} has no {backend} simulator. These do: {', '.join(_OWN[backend])}."
        )
    if backend in _OWN and lacking:
        raise UsageError(f"The {backend} {name} has no argument {lacking[0]!r}.")

    if backend == "native":
        task = replace(TASKS[name], **kwargs)
        return EnvSource(name, kwargs, task.spaces, backend, partial(_native, task))
    if backend == "mujoco-warp" and not importlib.util.find_spec("mujoco_warp"):
        raise missing_extra("The mujoco-warp backend", "mujoco-warp")
    factory = find_factory(env, kwargs)
    source = _probe(name, kwargs, factory, describe=not isinstance(env, str))
    if backend in _OWN:
        from seedbed.envs.mujoco.env import MujocoEnv

        make = partial(MujocoEnv, factory, source.spaces, backend)
        return replace(source, backend=backend, make=make)
    return source


def find_factory(env: Any, kwargs: Mapping[str, Any]) -> "partial[Any]":
    """The function that makes one of the user's envs, or one of Gymnasium's."""
    from seedbed.envs.originals import registered

    if isinstance(env, str) and not is_import_path(env):
        return partial(registered(env), **kwargs)
    factory = load_object(env) if isinstance(env, str) else env
    if not callable(factory):
        raise UsageError(
            f"Expected an env id, an import path or a function that makes an env, but got {env}. "
            "Each seed needs envs of its own, so pass the class or a factory, not an instance."
        )
    try:
        inspect.signature(factory).bind(**_offered(factory, 1, "cpu") | dict(kwargs))
    except TypeError as error:
        raise UsageError(f"The env cannot be made from env_kwargs={kwargs}: {error}.") from None
    return partial(factory, **kwargs)


def _offered(factory: Callable[..., Any], n_envs: int, device: str) -> dict[str, Any]:
    """What a factory of vector or tensor envs may ask for."""
    parameters = inspect.signature(factory).parameters
    if "num_envs" not in parameters:
        return {}
    return {"num_envs": n_envs} | ({"device": device} if "device" in parameters else {})


def _sized(factory: "partial[Any]", n_envs: int, device: str = "cpu") -> Any:
    return factory(**_offered(factory, n_envs, device) | factory.keywords)


def _native(task: Any, *args: Any) -> Env:
    from seedbed.envs.native.env import NativeEnv

    return NativeEnv(task, *args)


def _probe(
    name: str, kwargs: Mapping[str, Any], factory: "partial[Any]", describe: bool
) -> EnvSource:
    import gymnasium

    from seedbed.envs.originals import missing_package

    with ExitStack() as stack:
        try:
            first, second = _sized(factory, 2), _sized(factory, 3)
        except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
            raise missing_package(name, error) from None
        except TypeError as error:
            if "unexpected keyword argument" not in str(error):
                raise
            raise UsageError(f"Wrong env_kwargs for {name}: {error}") from None
        if not isinstance(first, gymnasium.Env) and not hasattr(first, "num_envs"):
            raise UsageError(
                f"{name} returned a {type(first).__name__}, not a gymnasium.Env, a vector env or "
                "a tensor env."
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
        name = f"{name} ({kind})" if describe and kind != name else name
        return _adapt(name, kwargs, factory, first, resizable)


def _adapt(
    name: str, kwargs: Mapping[str, Any], factory: "partial[Any]", env: Any, resizable: bool
) -> EnvSource:
    import gymnasium
    import torch

    from seedbed.envs import tensor_env, vector_env
    from seedbed.envs.gymnasium_env import GymnasiumEnv
    from seedbed.envs.gymnasium_spaces import read_spaces

    read_spaces(env)  # an unsupported space is refused before the env is run
    try:
        start = env.reset(seed=0)
    except TypeError as error:
        if "unexpected keyword argument" not in str(error):
            raise
        raise UsageError(f"{name}'s reset must take seed and options, as in Gymnasium.") from None
    if not isinstance(start, tuple) or len(start) != 2 or not isinstance(start[1], Mapping):
        raise UsageError(f"{name}'s reset must return (observation, info), as in Gymnasium.")
    spaces, sized = read_spaces(env, start), partial(_sized, factory)
    on_torch = isinstance(spaces.observations.fields[0].find(start[0]), torch.Tensor)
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
    info = env.step(torch.stack([torch.as_tensor(space.sample())] * env.num_envs))[-1]
    notes = () if "final_obs" in info else (tensor_env.NO_FINAL_OBS,)
    make_tensors = partial(tensor_env.TensorEnv, sized, spaces)
    return EnvSource(name, kwargs, spaces, "tensor", make_tensors, notes=notes)
