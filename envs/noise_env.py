"""An env of random numbers with any spaces, on which an algorithm can be tried out."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from seedbed.envs.contract import Env, Step
from seedbed.envs.spaces import Spaces
from seedbed.envs.streams import Stream

_CHANCE_OF_ENDING = 0.3  # per step, so that even a short rollout holds the ends of episodes


class NoiseEnv(Env):
    def __init__(
        self, spaces: Spaces, seeds: Sequence[int], n_envs: int, device: str = "cpu"
    ) -> None:
        self.spaces = spaces
        self._stream = Stream(seeds, "noise").to(device)
        step = Step.zeros(spaces, len(seeds), n_envs, device)
        if spaces.is_multi_agent:
            step = replace(step, active=~step.terminated, over=step.terminated[..., :1].clone())
        if spaces.state is not None:
            state = step.reward.new_zeros(len(seeds), n_envs, 1, spaces.state.size)
            step = replace(step, state=state, final_state=state)
        self._step = step

    def reset(self) -> Step:
        self._step.obs.copy_(self._draw(self._step.obs))
        return self._step

    def step(self, action: Tensor) -> Step:
        step = self._step
        for numbers in (step.obs, step.reward, step.cost):
            if numbers is not None:
                numbers.copy_(self._draw(numbers))
        step.final_obs.copy_(step.obs)
        step.terminated.copy_(self._draw(step.reward[..., :1]) < _CHANCE_OF_ENDING)
        if step.over is not None:
            step.over.copy_(step.terminated[..., :1])
        return step

    def _draw(self, like: Tensor) -> Tensor:
        return self._stream.uniform(*like.shape[1:])
