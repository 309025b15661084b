"""The list of native simulators. Reading it does not import Warp."""

from dataclasses import dataclass

from seedbed.envs.spaces import Continuous, Discrete, Field, Observations, Spaces


@dataclass(frozen=True)
class Task:
    module: str  # in this package; it defines `kernel`
    state_size: int
    obs_size: int
    actions: Discrete | Continuous
    max_episode_steps: int

    @property
    def spaces(self) -> Spaces:
        return Spaces(Observations((Field((self.obs_size,)),)), self.actions)


TASKS = {
    "CartPole-v1": Task("cartpole", 4, 4, Discrete(2), 500),
    "Acrobot-v1": Task("acrobot", 4, 6, Discrete(3), 500),
    "Pendulum-v1": Task("pendulum", 2, 3, Continuous((-2.0,), (2.0,), (1,)), 200),
    "MountainCar-v0": Task("mountain_car", 2, 2, Discrete(3), 200),
    "MountainCarContinuous-v0": Task(
        "mountain_car_continuous", 2, 2, Continuous((-1.0,), (1.0,), (1,)), 999
    ),
}
