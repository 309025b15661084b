"""Env steps per second of simple_spread alone. A script: `python bare_spread.py SIMULATOR N_ENVS`.

Actions are random and drawn beforehand. Episodes last 25 steps, and their resets are timed.
"""

import sys
import time
from collections.abc import Callable

import torch

SECONDS, LENGTH = 3, 25


def native(n_envs: int) -> Callable[[], int]:
    from seedbed.envs.registry import find_env

    env = find_env("simple_spread_v4").make([0], n_envs, "bench")
    actions = torch.randint(5, (LENGTH, 1, n_envs, 3, 1)).float()
    env.reset()
    return lambda: n_envs * len([env.step(action) for action in actions])


def vmas(n_envs: int) -> Callable[[], int]:
    import vmas

    env = vmas.make_env("simple_spread", n_envs, continuous_actions=False)
    actions = [env.get_random_actions() for _ in range(LENGTH)]

    def episode() -> int:
        env.reset()
        return n_envs * len([env.step(action) for action in actions])

    return episode


def mpe2(n_envs: int) -> Callable[[], int]:
    """It has no batched form, so one env shows the rate of any number."""
    from mpe2 import simple_spread_v4

    env = simple_spread_v4.parallel_env()
    actions = [
        {a: env.action_space(a).sample() for a in env.possible_agents} for _ in range(LENGTH)
    ]

    def episode() -> int:
        env.reset()
        return len([env.step(action) for action in actions])

    return episode


if __name__ == "__main__":
    play = {"native": native, "vmas": vmas, "mpe2": mpe2}[sys.argv[1]](int(sys.argv[2]))
    play()
    began, steps = time.perf_counter(), 0
    while time.perf_counter() < began + SECONDS:
        steps += play()
    print(steps / (time.perf_counter() - began))
