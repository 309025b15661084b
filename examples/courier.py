"""A Gymnasium env with a Dict observation, an action mask and a time limit."""

import gymnasium
import numpy as np
from gymnasium import spaces

MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])


class Courier(gymnasium.Env):
    """Walk to a parcel on a grid. Moves off the grid are masked, and each step costs 1."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, size=5, render_mode=None):
        self.size, self.render_mode = size, render_mode
        place = spaces.Box(0, size - 1, (2,))
        self.observation_space = spaces.Dict(courier=place, parcel=place)
        self.action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.courier, self.parcel = self.np_random.integers(self.size, size=(2, 2))
        self.age = 0
        return self._see()

    def step(self, action):
        self.courier = (self.courier + MOVES[action]).clip(0, self.size - 1)
        self.age += 1
        obs, info = self._see()
        return obs, -1.0, bool((self.courier == self.parcel).all()), self.age == 30, info

    def render(self):
        cells = np.full((self.size, self.size, 3), 240, np.uint8)
        cells[tuple(self.parcel)], cells[tuple(self.courier)] = (213, 94, 0), (0, 114, 178)
        return cells.repeat(32, 0).repeat(32, 1)

    def _see(self):
        ahead = self.courier + MOVES
        obs = {"courier": np.float32(self.courier), "parcel": np.float32(self.parcel)}
        return obs, {"action_mask": ((ahead >= 0) & (ahead < self.size)).all(1)}
