"""The ids of other libraries, those of packages that must register them first included."""

import importlib
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium

from seedbed.envs.adapters.atari import is_atari, make_atari
from seedbed.envs.adapters.team_ids import pettingzoo_specs, short_name, team_factory
from seedbed.envs.builtin import NATIVE
from seedbed.envs.errors import UsageError, missing_extra, unknown
from seedbed.envs.mujoco import BATCHED, GOAL_REACHER, SPEED_LIMITS, quieten
from seedbed.envs.user_code.files import locate
from seedbed.envs.user_code.loading import load_object

# The package behind a namespace of ids, and the extra that installs it.
_NAMESPACES = {
    ("ALE/",): ("ale_py", "atari"),
    ("MinAtar/",): ("minatar.gym", "minatar"),
    ("PointMaze_", "AntMaze_", "Fetch"): ("gymnasium_robotics", "robotics"),
    (GOAL_REACHER, *SPEED_LIMITS): ("seedbed.envs.mujoco.variants", "mujoco"),
}
_EXTRAS = {"box2d": "box2d", "mujoco": "mujoco", "opencv": "atari"}


def registered(name: str) -> tuple[str, Callable[..., Any]]:
    """The name to record the env under, and what makes it."""
    module, _, env_id = name.rpartition(":")  # Gymnasium's own `module:Env-v0` form
    if module:
        try:
            load_object(f"{module}:__name__")  # imports it as any module of the user's
        except ModuleNotFoundError as error:
            raise UsageError(f"Cannot import {module!r}: {error}.") from None
    for prefix, (package, extra) in _NAMESPACES.items():
        if env_id.startswith(prefix) and not any(n.startswith(prefix) for n in gymnasium.registry):
            try:
                getattr(importlib.import_module(package), "register_envs", lambda: None)()
            except (ImportError, gymnasium.error.DependencyNotInstalled):
                raise missing_extra(env_id, extra) from None
    if env_id not in gymnasium.registry:
        if team := team_factory(env_id):
            return team
        _register_older_atari_ids(env_id)
    if env_id not in gymnasium.registry:
        if env_id in getattr(sys.modules.get("gym.envs"), "registry", ()) and module:
            raise UsageError(
                f"{env_id} is registered with the old gym package. Use gymnasium.register."
            )
        known = [*gymnasium.registry, *NATIVE, *BATCHED, *map(short_name, pettingzoo_specs())]
        raise unknown("env", short_name(env_id), known)
    # The spec travels to workers, which may never have run the code that registered the id.
    spec = gymnasium.spec(env_id)
    if isinstance(spec.entry_point, str) and locate(spec.entry_point.partition(":")[0]):
        # Given only its name, a worker would import the file, which may differ from the module.
        spec = replace(spec, entry_point=load_object(spec.entry_point))
    return name, partial(make_atari if is_atari(env_id) else _make, spec)


def _register_older_atari_ids(env_id: str) -> None:
    """Those such as PongNoFrameskip-v4 have no namespace that would name their package."""
    if re.search(r"-v[04]$", env_id):
        with suppress(ImportError):
            importlib.import_module("ale_py")
    if "NoFrameskip-" in env_id and not sys.modules.get("ale_py"):
        raise missing_extra(env_id, "atari")


def missing_package(name: str, error: Exception) -> UsageError:
    for word, extra in _EXTRAS.items():
        if word in str(error).lower() and "not installed" in str(error).lower():
            return missing_extra(name, extra)
    if getattr(error, "name", None) in ("pygame", "pymunk"):
        return missing_extra(name, "pettingzoo")
    return UsageError(f"{name} needs a package that is not installed: {error}")


def _make(spec: Any, **kwargs: Any) -> gymnasium.Env:
    if "mujoco" in str(spec.entry_point) or "robotics" in str(spec.entry_point):
        quieten()
    return gymnasium.make(spec, **kwargs)
