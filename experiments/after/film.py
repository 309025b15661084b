"""An env's pictures as a GIF or an MP4, with no screen."""

import ctypes.util
import math
import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from seedbed.envs.adapters.vmas_env import is_vmas
from seedbed.envs.errors import UsageError, missing_extra
from seedbed.envs.spaces import as_array, describe_value
from seedbed.experiments.after.step_timer import seconds_per_frame
from seedbed.experiments.storage.files import write_atomically

_MAX_FPS = 25  # a GIF's delays are whole hundredths, and viewers slow shorter ones down
_SMALLEST_SIDE = 200
_ROUNDING = 1e-9  # so that three thirds make a whole


def go_headless() -> None:
    """Must come before MuJoCo is imported."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        found = [name for name in ("OSMesa", "EGL") if ctypes.util.find_library(name)]
        os.environ.setdefault("MUJOCO_GL", found[0].lower() if found else "disable")


class Film:
    """Takes pictures of an env as it is played, and writes them when the block ends."""

    def __init__(self, out: Path) -> None:
        try:
            import imageio.v2 as imageio
        except ImportError:
            raise missing_extra("seedbed record", "record") from None
        self._out, self._open, self._stack = out, imageio.get_writer, ExitStack()
        self._first: np.ndarray | None = None
        self._interval = 0.0  # seconds from one picture of the film to the next
        self._unshown = 0.0  # seconds of play since the last picture

    def __enter__(self) -> "Film":
        self._scratch = tempfile.TemporaryDirectory()
        self._file = Path(self._scratch.name, f"film{self._out.suffix.lower()}")
        return self

    def __exit__(self, error: Any, *_: Any) -> None:
        with self._scratch:
            self._stack.close()
            if error is None:
                write_atomically(self._out, self._file.read_bytes())

    def take(self, env: Any, seconds: float | None = None) -> None:
        """`seconds` of the env's time have passed since the last call; by default, one frame's.

        Pictures are left out or repeated, so that the film keeps to that time.
        """
        if self._first is None:
            self._first = _picture(env)  # it waits, since the first step decides the frame rate
            return
        seconds = seconds or seconds_per_frame(env)
        if not self._interval:
            self._begin(self._first, seconds)
        count, self._unshown = divmod(self._unshown + seconds + _ROUNDING, self._interval)
        if count:
            picture = _picture(env)
            if picture.shape != self._first.shape:
                raise UsageError("The env's render() must return pictures of one size.")
            for _ in range(int(count)):
                self._writer.append_data(picture)

    def _begin(self, first: np.ndarray, step_seconds: float) -> None:
        self._interval = step_seconds * math.ceil(1 / (_MAX_FPS * step_seconds) - _ROUNDING)
        options: dict[str, Any]
        if self._file.suffix == ".mp4":
            options = {"fps": 1 / self._interval, "macro_block_size": 2}
            options["ffmpeg_log_level"] = "error"
        else:
            hundredths = round(100 * self._interval)
            self._interval = hundredths / 100
            options = {"duration": 10 * hundredths, "loop": 0}
        self._writer = self._stack.enter_context(self._open(self._file, **options))
        self._writer.append_data(first)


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
        drawn = env.render()
    except gymnasium.error.DependencyNotInstalled:
        raise missing_extra("Drawing this env", "record") from None
    frame = as_array(drawn)
    if frame is None or frame.ndim != 3 or frame.shape[2] not in (1, 3, 4):
        raise UsageError(
            "The env's render() must return an image of shape (height, width, 3), not "
            f"{describe_value(drawn)}."
        )
    frame = (
        (frame * 255 if frame.dtype.kind in "fb" and frame.max() <= 1 else frame)
        .clip(0, 255)
        .astype(np.uint8)
    )
    zoom = -(-_SMALLEST_SIDE // max(frame.shape[:2]))
    return frame.repeat(zoom, 0).repeat(zoom, 1)
