"""Film a policy, in the original env where there is one, with no screen."""

import ctypes.util
import inspect
import math
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, cast

import gymnasium
import numpy as np
from torch import Tensor

from seedbed.agents.evaluation import evaluate
from seedbed.agents.policy import Policy
from seedbed.agents.trained_policy import TrainedPolicy
from seedbed.envs.contract import Env, Step
from seedbed.envs.errors import UsageError, missing_extra
from seedbed.envs.gymnasium_env import env_seeds
from seedbed.envs.gymnasium_spaces import five_values, mask_of
from seedbed.envs.multi.pettingzoo_env import PettingZooEnv
from seedbed.envs.multi.pettingzoo_spaces import is_pettingzoo
from seedbed.envs.multi.vmas_env import is_vmas
from seedbed.envs.native.mazes.drawing import draw
from seedbed.envs.native.mazes.tasks import MAZES, Maze, find_maze
from seedbed.envs.registry import find_factory
from seedbed.envs.source import EnvSource
from seedbed.envs.spaces import Spaces
from seedbed.envs.teams import Team
from seedbed.experiments.files import write_atomically

_MAX_FPS = 25  # a GIF's delays are whole hundredths, and viewers slow shorter ones down
_SMALLEST_SIDE = 200


def go_headless() -> None:
    """Must come before MuJoCo is imported."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        found = [name for name in ("OSMesa", "EGL") if ctypes.util.find_library(name)]
        os.environ.setdefault("MUJOCO_GL", found[0].lower() if found else "disable")


@dataclass(frozen=True)
class Shoot:
    seed: int
    episodes: int
    max_steps: int
    deterministic: bool


class Film:
    """Takes pictures of an env as it is played, and writes them when the block ends."""

    def __init__(self, out: Path) -> None:
        try:
            import imageio.v2 as imageio
        except ImportError:
            raise missing_extra("seedbed record", "record") from None
        self._out, self._open, self._stack = out, imageio.get_writer, ExitStack()
        self._count = 0

    def __enter__(self) -> "Film":
        self._scratch = tempfile.TemporaryDirectory()
        self._file = Path(self._scratch.name, f"film{self._out.suffix.lower()}")
        return self

    def __exit__(self, error: Any, *_: Any) -> None:
        with self._scratch:
            self._stack.close()
            if error is None:
                write_atomically(self._out, self._file.read_bytes())

    def take(self, env: Any) -> None:
        fps = env.metadata.get("render_fps") or 10
        every = math.ceil(fps / _MAX_FPS)
        if self._count % every == 0:
            picture = _picture(env)
            if not self._count:
                options: dict[str, Any] = {"duration": 1000 * every / fps, "loop": 0}
                if self._file.suffix == ".mp4":
                    options = {
                        "fps": fps / every,
                        "macro_block_size": 2,
                        "ffmpeg_log_level": "error",
                    }
                self._writer = self._stack.enter_context(self._open(self._file, **options))
            self._writer.append_data(picture)
        self._count += 1


def play_alone(
    policy: TrainedPolicy, factory: "partial[Any]", spaces: Spaces, shoot: Shoot, film: Film
) -> list[float]:
    """Returns the episodes' returns."""
    returns = []
    with closing(_renderable(factory)) as env:
        for episode_seed in env_seeds([shoot.seed], shoot.episodes, "record"):
            (obs, info), state = env.reset(seed=episode_seed), None
            returns.append(0.0)
            film.take(env)
            for _ in range(shoot.max_steps):
                mask = mask_of(env, obs, info, spaces)
                action, state = policy.predict(obs, state, None, shoot.deterministic, mask)
                obs, reward, terminated, truncated, info = five_values(env.step(action))
                returns[-1] += float(reward)
                film.take(env)
                if terminated or truncated:
                    break
    return returns


def play_batched(
    policies: Sequence[Policy], source: EnvSource, origin: Any, shoot: Shoot, film: Film
) -> list[float]:
    """For a team or a maze: an evaluation of one episode at a time, which the film watches."""
    changes: dict[str, Any] = {
        "eval_max_steps": shoot.max_steps,
        "eval_deterministic": shoot.deterministic,
    }
    settings, make, returns = replace(policies[0].settings, **changes), source.make, []
    if source.backend == "pettingzoo":
        factory = partial(_renderable, find_factory(origin, source.kwargs))
        make = partial(PettingZooEnv, factory, cast(Team, source.spaces))
    elif source.name in MAZES:
        make = partial(_DrawnMaze, find_maze(source.name, source.kwargs), source.make)
    for seed in env_seeds([shoot.seed], shoot.episodes, "record"):
        env: Any = make([seed], 1, "record")
        with closing(env):
            env.watch = film.take
            played = evaluate(policies, env, settings, [seed])
        assert played
        returns.append(float(played.returns))
    return returns


class _DrawnMaze(Env):
    metadata: ClassVar = {"render_fps": 8}
    watch: Callable[[Any], None]

    def __init__(self, maze: Maze, make: Callable[..., Env], *args: Any) -> None:
        self._maze, self._env = maze, make(*args)
        self.spaces, self.unwrapped = self._env.spaces, self

    def reset(self) -> Step:
        step = self._env.reset()
        return self._show(step, step.obs)

    def step(self, action: Tensor) -> Step:
        step = self._env.step(action)
        return self._show(step, step.final_obs)

    def render(self) -> np.ndarray:
        return draw(self._maze, self._obs[0, 0].numpy())

    def _show(self, step: Step, obs: Tensor) -> Step:
        self._obs = obs
        self.watch(self)
        return step


def _renderable(factory: "partial[Any]") -> Any:
    try:
        inspect.signature(factory).bind(render_mode="rgb_array")
        env = factory(render_mode="rgb_array")
    except TypeError:
        env = factory() if "num_envs" not in inspect.signature(factory).parameters else None
    is_single = isinstance(env, gymnasium.Env) or is_pettingzoo(env)
    if not is_single or getattr(env, "render_mode", None) != "rgb_array":
        raise UsageError(
            "To be filmed, the env must be a single Gymnasium or PettingZoo env that takes "
            "render_mode='rgb_array'. Name such an env with --env."
        )
    return env


def _picture(env: Any) -> np.ndarray:
    if is_vmas(env):
        try:
            return env.render(mode="rgb_array")
        except Exception as error:  # pyglet has many ways to say that there is no OpenGL
            raise UsageError(
                f"VMAS draws with OpenGL, which failed: {error}. With no screen, use xvfb-run."
            ) from None
    if hasattr(env.unwrapped, "mujoco_renderer") and os.environ.get("MUJOCO_GL") == "disable":
        raise UsageError("Filming MuJoCo with no screen needs OSMesa or EGL, such as libosmesa6.")
    try:
        frame = np.asarray(env.render())
    except gymnasium.error.DependencyNotInstalled:
        raise missing_extra("Drawing this env", "record") from None
    if frame.ndim != 3:
        raise UsageError("The env's render() does not return an image.")
    frame = (
        (frame * 255 if frame.dtype.kind in "fb" and frame.max() <= 1 else frame)
        .clip(0, 255)
        .astype(np.uint8)
    )
    zoom = -(-_SMALLEST_SIDE // max(frame.shape[:2]))
    return frame.repeat(zoom, 0).repeat(zoom, 1)
