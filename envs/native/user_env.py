"""A user's own Warp simulator."""

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from seedbed.envs.errors import UsageError
from seedbed.envs.native.tasks import Task
from seedbed.envs.spaces import Continuous, Discrete


@dataclass(frozen=True, kw_only=True)
class WarpEnv:
    """Three `wp.func` over the arrays of one env. seedbed adds the batch, time limit and reset.

    start(state, rng)                                   draw a first state
    advance(state, action, rng) -> reward, terminated   one step
    observe(state, obs)                                 write the observation
    """

    start: Callable[..., Any]
    advance: Callable[..., Any]
    observe: Callable[..., Any]
    state_size: int
    observation_space: Any
    action_space: Any
    max_episode_steps: int

    def task(self) -> Task:
        from seedbed.envs.adapters.gymnasium_spaces import read_spaces

        spaces = read_spaces(SimpleNamespace(**vars(self)))
        is_plain = isinstance(spaces.actions, Discrete | Continuous)
        if not is_plain or getattr(spaces.actions, "start", 0) != 0:
            raise UsageError("A Warp env's actions must be Discrete from 0, or a Box of floats.")
        if spaces.observations.dtype != "float32":
            raise UsageError("A Warp env's observations must be float32.")
        for name in ("state_size", "max_episode_steps"):
            if type(count := getattr(self, name)) is not int or count < 1:
                raise UsageError(f"A Warp env's {name} must be a positive integer, not {count!r}.")
        functions = (self.start, self.advance, self.observe)
        if any(type(function).__module__.partition(".")[0] != "warp" for function in functions):
            raise UsageError("A Warp env's start, advance and observe each need @wp.func.")
        return Task("", self.state_size, spaces, self.max_episode_steps, functions=functions)

    def notes(self) -> list[str]:
        """Where seedbed takes the observation differently than it would another env's."""
        from seedbed.envs.adapters.gymnasium_spaces import MASK
        from seedbed.envs.adapters.observation_notes import image_notes

        spaces = self.task().spaces
        notes = image_notes(spaces)
        if any(field.classes for field in spaces.observations.fields):
            notes.append("A Warp env's observe must itself write a discrete observation one-hot.")
        if any(field.path == (MASK,) for field in spaces.observations.fields):
            notes.append(f"A Warp env's {MASK} is only observed. It masks no action.")
        return notes
