"""The list of native simulators. Reading it does not import Warp."""

from dataclasses import dataclass

from seedbed.envs.spaces import Continuous, Discrete, Field, Observations, Spaces


@dataclass(frozen=True)
class Task:
    module: str  # in this package; it defines `kernel`
    state_size: int
    observation: Field
    actions: Discrete | Continuous
    max_episode_steps: int

    @property
    def spaces(self) -> Spaces:
        return Spaces(Observations((self.observation,)), self.actions)


TASKS = {
    "CartPole-v1": Task("cartpole", 4, Field((4,)), Discrete(2), 500),
    "Acrobot-v1": Task("acrobot", 4, Field((6,)), Discrete(3), 500),
    "Pendulum-v1": Task("pendulum", 2, Field((3,)), Continuous((-2.0,), (2.0,), (1,)), 200),
    "MountainCar-v0": Task("mountain_car", 2, Field((2,)), Discrete(3), 200),
    "MountainCarContinuous-v0": Task(
        "mountain_car_continuous", 2, Field((2,)), Continuous((-1.0,), (1.0,), (1,)), 999
    ),
    # The original has no time limit.
    "MinAtar/Breakout-v1": Task("breakout", 38, Field((10, 10, 4), white=1.0), Discrete(3), 2**62),
}
