"""CartPole without its velocities, which a policy must work out from memory."""

import gymnasium
import numpy as np


class BlindCartPole(gymnasium.ObservationWrapper):
    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(gymnasium.make("CartPole-v1", render_mode=render_mode))
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[::2]
