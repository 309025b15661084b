"""How much of an env's own time each step takes, so that a film plays at the env's speed."""

from typing import Any

import gymnasium

from seedbed.envs.adapters import atari
from seedbed.envs.adapters.wrappers import chain_of

_USUAL_FPS = 10  # for an env that does not say


def seconds_per_frame(env: Any) -> float:
    return 1 / (env.metadata.get("render_fps") or _USUAL_FPS)


class StepTimer:
    """`render_fps` is that of the innermost env, which a wrapper may step several times."""

    def __init__(self, env: gymnasium.Env) -> None:
        *wrappers, base = chain_of(env)
        self._ale = getattr(base, "ale", None)
        self._seconds = 1 / atari.FRAMES_PER_SECOND if self._ale else seconds_per_frame(env)
        self._counter = None
        # A wrapper that gives a rate of its own has allowed for the frames that it skips.
        if wrappers and seconds_per_frame(env) == seconds_per_frame(base):
            wrappers[-1].env = self._counter = _StepCounter(base)
        self._before = 0

    def start(self) -> None:
        self._before = self._frames()

    def stop(self) -> float:
        """The seconds since `start`, with one step in between."""
        return max(1, self._frames() - self._before) * self._seconds

    def _frames(self) -> int:
        if self._ale:
            return self._ale.getFrameNumber()
        return self._counter.count if self._counter else 0


class _StepCounter(gymnasium.Wrapper):
    count = 0

    def step(self, action: Any) -> Any:
        self.count += 1
        return self.env.step(action)
