"""What the loop asks of an env."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from seedbed.envs.spaces import Spaces


@dataclass(frozen=True)
class Step:
    """The latest step of every env. Each tensor starts with the axes [run, env, agent].

    An env whose episode ends is reset in the same step: `obs` then starts the new episode,
    and `final_obs` ends the old one. Otherwise the two are equal.
    """

    obs: Tensor  # [run, env, agent, feature]
    final_obs: Tensor
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    action_mask: Tensor | None = None  # [run, env, agent, action]: the legal replies to `obs`
    active: Tensor | None = None  # the agents that act on `obs`; all of them if None
    # For teams. An agent's flags mark the end of its own life, which may come before `over`.
    # These three belong to no agent, and have an agent axis of length 1.
    over: Tensor | None = None  # the env was reset; None if all lives end together
    state: Tensor | None = None  # global, once `track_state` has asked for it
    final_state: Tensor | None = None
    # If `Spaces.signals` names them:
    cost: Tensor | None = None
    success: Tensor | None = None  # 1 where the step has reached the goal
    # If a wrapper has changed `reward` for the learner's sake, the reward before that:
    true_reward: Tensor | None = None

    @property
    def score(self) -> Tensor:
        """The reward that returns are sums of."""
        return self.reward if self.true_reward is None else self.true_reward

    @staticmethod
    def zeros(spaces: Spaces, n_runs: int, n_envs: int, device: str = "cpu") -> "Step":
        flag = torch.zeros(n_runs, n_envs, spaces.n_agents, dtype=torch.bool, device=device)
        dtype = getattr(torch, spaces.observations.dtype)
        obs = torch.zeros(*flag.shape, spaces.observations.size, dtype=dtype, device=device)
        mask = flag.new_ones(*flag.shape, spaces.mask_size) if spaces.mask else None
        signals = {name: flag.float() for name in spaces.signals}
        return Step(obs, obs.clone(), flag.float(), flag, flag.clone(), mask, **signals)


class Env(ABC):
    """All envs of all runs, stepped together.

    Every call returns the same `Step`, overwritten in place. Fixed addresses let the loop
    record a rollout once and replay it; whoever keeps a value must copy it.
    """

    spaces: Spaces
    capturable = False  # a CUDA graph needs only kernels, on tensors that stay in place
    rounds = 1  # above 1 if the envs cannot all exist at once; each reset then starts the next lot

    @abstractmethod
    def reset(self) -> Step: ...

    @abstractmethod
    def step(self, action: Tensor) -> Step:
        """`action` is [run, env, agent] indices, or [run, env, agent, size] within the bounds."""

    def stage(self, action: Tensor) -> Tensor:
        """The tensor to give to `step`. An env may move `action` to where its simulator reads it.

        Unlike `step`, this can be recorded, which makes that copy cheaper.
        """
        return action

    def state_dict(self) -> dict[str, Tensor]:
        """The simulator's state, each tensor with a leading run axis; empty if it is hidden."""
        return {}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])

    def check(self) -> None:
        """Raise if the simulation has failed at any time. On a CPU it follows each rollout."""

    def notes(self) -> list[str]:
        """What has been ignored or approximated so far, beyond what was known before training.

        The user is told each sentence once, so its words must not vary from run to run.
        """
        return []

    def accelerate(self, wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
        """An offer: `wrap` speeds up a function of tensors that has fixed shapes."""

    def use_cores(self, count: int) -> None:
        """An offer, to a run that is alone. It must change no result."""

    def track_state(self) -> None:
        """Called before `reset` if a critic reads the global state, which may be costly to make."""

    def measure(self, probabilities: Callable[[Tensor], Tensor]) -> dict[str, Tensor]:
        """What the env can compute exactly about a policy, by name: each [run].

        `probabilities` takes observations [run, any, agent, feature] to [run, any, agent, action].
        """
        return {}

    def close(self) -> None:
        """Release whatever the envs hold."""
