"""An env of random numbers with any spaces, on which an algorithm can be tried out."""

from collections.abc import Sequence

from torch import Tensor

from seedbed.envs.contract import Env, Step
from seedbed.envs.spaces import Spaces
from seedbed.envs.streams import Stream
from seedbed.envs.teams import MultiAgentSpaces


class NoiseEnv(Env):
    def __init__(self, spaces: Spaces, seeds: Sequence[int], n_envs: int) -> None:
        self.spaces, self._stream = spaces, Stream(seeds, "noise")
        step = Step.zeros(spaces, len(seeds), n_envs)
        more: dict = {}
        if isinstance(spaces, MultiAgentSpaces):
            more = {"active": ~step.terminated, "over": step.terminated[..., :1].clone()}
            if spaces.state is not None:
                state = step.reward.new_zeros(*more["over"].shape, spaces.state.size)
                more |= {"state": state, "final_state": state}
        self._step = Step(**vars(step) | more)

    def reset(self) -> Step:
        self._step.obs.copy_(self._draw(self._step.obs))
        return self._step

    def step(self, action: Tensor) -> Step:
        step = self._step
        for numbers in (step.obs, step.reward, step.cost):
            if numbers is not None:
                numbers.copy_(self._draw(numbers))
        step.final_obs.copy_(step.obs)
        step.terminated.copy_(self._draw(step.reward[..., :1]) < 0.3)
        if step.over is not None:
            step.over.copy_(step.terminated[..., :1])
        return step

    def _draw(self, like: Tensor) -> Tensor:
        return self._stream.uniform(*like.shape[1:])
