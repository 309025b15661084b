"""The list of native simulators. Reading it does not import Warp."""

from dataclasses import dataclass

from seedbed.envs.spaces import Actions, Continuous, Discrete, Field, Observations, Spaces


@dataclass(frozen=True)
class Task:
    module: str  # in this package; it defines `kernel`, or `kernel_for(task)`
    state_size: int
    spaces: Spaces
    max_episode_steps: int
    options: tuple[float, ...] = ()  # up to four, for a team's kernel
    functions: tuple = ()  # a user's start, advance and observe, in place of the module


def _spaces(observation: int | Field, actions: Actions) -> Spaces:
    field = observation if isinstance(observation, Field) else Field((observation,))
    return Spaces(Observations((field,)), actions)


def _within(limit: float) -> Continuous:
    return Continuous((-limit,), (limit,), (1,))


TASKS = {
    "CartPole-v1": Task("cartpole", 4, _spaces(4, Discrete(2)), 500),
    "Acrobot-v1": Task("acrobot", 4, _spaces(6, Discrete(3)), 500),
    "Pendulum-v1": Task("pendulum", 2, _spaces(3, _within(2.0)), 200),
    "MountainCar-v0": Task("mountain_car", 2, _spaces(2, Discrete(3)), 200),
    "MountainCarContinuous-v0": Task("mountain_car_continuous", 2, _spaces(2, _within(1.0)), 999),
    # The original has no time limit.
    "MinAtar/Breakout-v1": Task(
        "breakout", 38, _spaces(Field((10, 10, 4), white=1.0), Discrete(3)), 2**62
    ),
}

# With no original in another library.
OWN_TASKS = {
    "seedbed/Drift-v0": Task("drift", 6, _spaces(6, Continuous((-1.0,) * 2, (1.0,) * 2, (2,))), 16),
}
