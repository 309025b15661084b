"""How much of an env's own time each step takes, so that a video plays at the env's speed."""

from typing import Any

import gymnasium

from seedbed.envs.adapters import atari
from seedbed.envs.adapters.wrappers import chain_of

_USUAL_FPS = 10  # for an env that does not say


def seconds_per_frame(env: Any) -> float:
    return 1 / (env.metadata.get("render_fps") or _USUAL_FPS)


class StepTimer:
    """Counts the frames of each step, since a wrapper may step the innermost env several times.

    `render_fps` is usually that env's, so a counting wrapper is put directly around it.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        *wrappers, base = chain_of(env)
        self._ale = getattr(base, "ale", None)  # Atari's emulator counts its frames itself
        self._frame_seconds = 1 / atari.FRAMES_PER_SECOND if self._ale else seconds_per_frame(env)
        self._counter: _StepCounter | None = None
        # A wrapper that gives a rate of its own has allowed for the frames that it skips.
        if wrappers and seconds_per_frame(env) == seconds_per_frame(base):
            self._counter = _StepCounter(base)
            wrappers[-1].env = self._counter
        self._frames_before = 0

    def start(self) -> None:
        self._frames_before = self._frames()

    def stop(self) -> float:
        """The seconds since `start`, with one step in between."""
        return max(1, self._frames() - self._frames_before) * self._frame_seconds

    def _frames(self) -> int:
        if self._ale:
            return self._ale.getFrameNumber()
        return self._counter.count if self._counter else 0


class _StepCounter(gymnasium.Wrapper):
    count = 0

    def step(self, action: object) -> Any:
        self.count += 1
        return self.env.step(action)
