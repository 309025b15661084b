"""The ids of other libraries, those of packages that must register them first included."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium

from seedbed.envs.builtin import NATIVE
from seedbed.envs.errors import UsageError, missing_extra, unknown
from seedbed.envs.mujoco import BATCHED, GOAL_REACHER, SPEED_LIMITS, quieten
from seedbed.envs.multi.names import pettingzoo_specs, short_name, team_factory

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
            importlib.import_module(module)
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
        known = [*gymnasium.registry, *NATIVE, *BATCHED, *map(short_name, pettingzoo_specs())]
        raise unknown("env", short_name(env_id), known)
    # The spec travels to workers, which may never have run the code that registered the id.
    return name, partial(_atari if env_id.startswith("ALE/") else _make, gymnasium.spec(env_id))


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


def _atari(spec: Any, **kwargs: Any) -> gymnasium.Env:
    """Up to 30 no-ops at a reset, 4 frames to a step, 84 x 84 in grey, and a stack of 4."""
    import ale_py
    from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    return FrameStackObservation(AtariPreprocessing(gymnasium.make(spec, frameskip=1, **kwargs)), 4)
