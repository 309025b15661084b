"""Recognise an env's argument that was given where a setting belongs."""

import inspect
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from seedbed.envs.builtin import NATIVE, native_arguments, usual_name
from seedbed.envs.errors import UsageError
from seedbed.envs.user_code.loading import is_import_path, load_object


def refuse_env_arguments(
    names: Iterable[str], env: Any, given: Iterable[str] = (), varied: bool = False
) -> None:
    """Raise if the env takes one of `names`, none of which is a setting.

    `given` names the arguments that the env is being given. `varied` says that the user wants to
    try several values.
    """
    if not (names := list(names)):
        return
    taken = {*given, *argument_names(env)}
    for name in names:
        if name not in taken:
            continue
        if varied:
            remedy = (
                "Only settings can be swept or searched. To compare its values, give a study one "
                f"[arms.NAME] for each, with env_kwargs = {{ {name} = VALUE }}. To fix one value, "
                f"use --env-kwargs {name}=VALUE."
            )
        else:
            remedy = (
                f"Give it as --env-kwargs {name}=VALUE, or under env_kwargs in a study or in "
                "Python."
            )
        env_name = getattr(env, "__name__", env)
        raise UsageError(f"{name} is an argument of the env {env_name}, not a setting. {remedy}")


def argument_names(env: Any) -> set[str]:
    """As far as signatures tell. `env` is an id, an import path or a factory."""
    names: set[str] = set()
    with suppress(Exception):  # an env that cannot be loaded gets a message of its own later
        if not isinstance(env, str):
            return _parameters(env)
        if is_import_path(env):
            return _parameters(load_object(env))
        if usual_name(env) in NATIVE:
            names |= set(native_arguments(usual_name(env)))
        names |= _registered_arguments(env)
    return names


def _registered_arguments(env: str) -> set[str]:
    from gymnasium.envs.registration import load_env_creator, registry

    from seedbed.envs.originals import registered

    registered(env)  # imports the package that registers the id
    spec = registry.get(env.rpartition(":")[2])
    if spec is None:  # an env of PettingZoo's or of VMAS's, whose factories hide their arguments
        return set()
    entry = spec.entry_point
    creator = load_env_creator(entry) if isinstance(entry, str) else entry
    return {"max_episode_steps", *spec.kwargs, *_parameters(creator)}


def _parameters(factory: Any) -> set[str]:
    """A class that takes **kwargs is taken to pass them on to its parent."""
    is_class = inspect.isclass(factory)
    functions = [vars(c).get("__init__") for c in factory.__mro__] if is_class else [factory]
    names = set()
    for function in filter(None, functions):
        parameters = inspect.signature(function).parameters.values()
        names |= {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        if all(p.kind != p.VAR_KEYWORD for p in parameters):
            break
    return names - {"self", "num_envs", "device", "seed"}  # seedbed itself chooses the last three
