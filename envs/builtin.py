"""The envs that seedbed simulates itself, with no other library's env behind them."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from seedbed.envs.adapters.team_ids import among
from seedbed.envs.contract import Env
from seedbed.envs.errors import UsageError
from seedbed.envs.native import random_game as game
from seedbed.envs.native.mazes.tasks import MAZES, Maze, find_maze, maze_arguments
from seedbed.envs.native.mpe.tasks import SCENARIOS, default_arguments, mpe_task
from seedbed.envs.native.tasks import OWN_TASKS, TASKS, Task
from seedbed.envs.native.user_env import WarpEnv
from seedbed.envs.source import EnvSource
from seedbed.envs.user_code.loading import absolute, load_object

ONLY_NATIVE = (*OWN_TASKS, *MAZES, game.NAME)
NATIVE = (*TASKS, *SCENARIOS, *ONLY_NATIVE)


def usual_name(env_id: str) -> str:
    return among(env_id, SCENARIOS) or env_id


def native_arguments(name: str) -> dict[str, Any]:
    """What a native env takes, with the defaults."""
    if name in SCENARIOS:
        return default_arguments(name)
    if name in MAZES:
        return maze_arguments(name)
    if name == game.NAME:
        return asdict(game.Game())
    return {"max_episode_steps": (TASKS | OWN_TASKS)[name].max_episode_steps}


def native_source(name: str, kwargs: Mapping[str, Any]) -> EnvSource:
    rules: Any
    make: Any
    if name == game.NAME:
        make, rules = game.GameEnv, game.Game(**kwargs)
    elif name in MAZES:
        make, rules = _maze_env, find_maze(name, kwargs)
    elif name in SCENARIOS:
        make, rules = _warp_env, mpe_task(name, kwargs)
    else:
        make, rules = _warp_env, replace((TASKS | OWN_TASKS)[name], **kwargs)
    return EnvSource(name, kwargs, rules.spaces, "native", partial(make, rules), suits_gpu=True)


def user_source(name: str, env: WarpEnv, path: str | None, kwargs: Mapping[str, Any]) -> EnvSource:
    """Warp's functions cannot be pickled, so a worker loads them from the file again."""
    for key in kwargs.keys() - {"max_episode_steps"}:
        raise UsageError(f"A Warp env takes no argument but max_episode_steps, unlike {key!r}.")
    make = partial(_user_env, absolute(path) if path else env, dict(kwargs))
    notes = tuple(env.notes())
    return EnvSource(name, kwargs, env.task().spaces, "native", make, notes=notes, suits_gpu=True)


def _user_env(env: str | WarpEnv, kwargs: dict[str, Any], *args: Any) -> Env:
    found = load_object(env) if isinstance(env, str) else env
    return _warp_env(replace(found, **kwargs).task(), *args)


def _warp_env(task: Task, *args: Any) -> Env:
    from seedbed.envs.native.env import NativeEnv

    return NativeEnv(task, *args)


def _maze_env(maze: Maze, *args: Any) -> Env:
    from seedbed.envs.native.mazes.env import MazeEnv

    return MazeEnv(maze, *args)
