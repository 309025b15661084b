"""Recognise an env's argument that was given where a setting belongs."""

import inspect
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from seedbed.envs.builtin import NATIVE, native_arguments, usual_name
from seedbed.envs.errors import UsageError
from seedbed.envs.user_code.loading import is_import_path, load_object

_CHOSEN_BY_SEEDBED = {"num_envs", "device", "seed"}


def refuse_env_arguments(
    names: Iterable[str], env: object, given: Iterable[str] = (), varied: bool = False
) -> None:
    """Raise if the env takes one of `names`, none of which is a setting.

    `given` names the arguments that the env is being given. `varied` says that the user wants to
    try several values.
    """
    names = list(names)
    if not names:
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


def argument_names(env: object) -> set[str]:
    """The arguments of an id, an import path or a factory, as far as signatures tell."""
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

    from seedbed.envs.originals import find_registered

    find_registered(env)  # imports the package that registers the id
    spec = registry.get(env.rpartition(":")[2])
    if spec is None:  # an env of PettingZoo's or of VMAS's, whose factories hide their arguments
        return set()
    entry = spec.entry_point
    creator = load_env_creator(entry) if isinstance(entry, str) else entry
    return {"max_episode_steps", *spec.kwargs, *_parameters(creator)}


def _parameters(factory: Any) -> set[str]:
    """A class that takes **kwargs is taken to pass them on to its parent."""
    functions = [factory]
    if inspect.isclass(factory):
        functions = [vars(base)["__init__"] for base in factory.__mro__ if "__init__" in vars(base)]
    names = set()
    for function in functions:
        parameters = inspect.signature(function).parameters.values()
        names |= {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        if all(p.kind != p.VAR_KEYWORD for p in parameters):
            break
    return names - {"self"} - _CHOSEN_BY_SEEDBED
