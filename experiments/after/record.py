"""Film a policy in the original Gymnasium env, with no screen."""

import ctypes.util
import inspect
import math
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from seedbed.agents.trained_policy import TrainedPolicy
from seedbed.envs.errors import UsageError, missing_extra
from seedbed.envs.gymnasium_env import env_seeds
from seedbed.envs.gymnasium_spaces import mask_of
from seedbed.envs.spaces import Spaces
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


def record(
    policy: TrainedPolicy,
    factory: "partial[Any]",
    spaces: Spaces,
    seed: int,
    out: Path,
    *,
    episodes: int,
    max_steps: int,
    deterministic: bool,
) -> list[float]:
    """Write the film, and return its episodes' returns."""
    try:
        import imageio.v2 as imageio
    except ImportError:
        raise missing_extra("seedbed record", "record") from None
    returns: list[float] = []

    def frames(env: gymnasium.Env) -> Iterator[None]:
        for episode_seed in env_seeds([seed], episodes, "record"):
            (obs, info), state = env.reset(seed=episode_seed), None
            returns.append(0.0)
            yield
            for _ in range(max_steps):
                mask = mask_of(env, obs, info, spaces)
                action, state = policy.predict(obs, state, None, deterministic, mask)
                obs, reward, terminated, truncated, info = env.step(action)
                returns[-1] += float(reward)
                yield
                if terminated or truncated:
                    break

    with closing(_renderable(factory)) as env, tempfile.TemporaryDirectory() as scratch:
        fps = env.metadata.get("render_fps") or 10
        every, file = math.ceil(fps / _MAX_FPS), Path(scratch, f"film{out.suffix.lower()}")
        options: dict[str, Any] = {"duration": 1000 * every / fps, "loop": 0}
        if file.suffix == ".mp4":
            options = {"fps": fps / every, "macro_block_size": 2, "ffmpeg_log_level": "error"}
        with imageio.get_writer(file, **options) as writer:
            for number, _ in enumerate(frames(env)):
                if number % every == 0:
                    writer.append_data(_picture(env))
        write_atomically(out, file.read_bytes())
    return returns


def _renderable(factory: "partial[Any]") -> gymnasium.Env:
    try:
        inspect.signature(factory).bind(render_mode="rgb_array")
        env = factory(render_mode="rgb_array")
    except TypeError:
        env = factory() if "num_envs" not in inspect.signature(factory).parameters else None
    if not isinstance(env, gymnasium.Env) or env.render_mode != "rgb_array":
        raise UsageError(
            "To be filmed, the env must be a single Gymnasium env that takes "
            "render_mode='rgb_array'. Name such an env with --env."
        )
    return env


def _picture(env: gymnasium.Env) -> np.ndarray:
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
