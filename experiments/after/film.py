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

from seedbed.envs.errors import UsageError, missing_extra
from seedbed.envs.multi.vmas_env import is_vmas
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
