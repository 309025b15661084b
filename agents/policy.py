"""The policy: everything between an env's observation and its action."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from seedbed.agents.distributions import Categorical, Distribution, Gaussian
from seedbed.agents.networks import MLP
from seedbed.agents.normalizers import RunningMoments
from seedbed.agents.settings import Settings
from seedbed.envs.contract import Step
from seedbed.envs.spaces import Continuous, Spaces
from seedbed.envs.streams import Stream


class Policy(nn.Module):
    """An MLP policy. It owns the observation statistics, so its saved state acts as it trained."""

    low: Tensor
    high: Tensor
    centre: Tensor
    reach: Tensor

    def __init__(self, spaces: Spaces, runs: Sequence[Settings], seeds: Sequence[int]) -> None:
        super().__init__()
        settings, actions = runs[0], spaces.actions
        sizes = (spaces.observations.size, *settings.policy_layers, actions.size)
        self.net = MLP(sizes, 0.01, settings, Stream(seeds, "policy"))
        self.clip_obs = settings.clip_obs
        self.obs_moments = RunningMoments(len(runs), sizes[0]) if settings.normalize_obs else None
        self.family: type[Distribution] = Categorical
        if isinstance(actions, Continuous):
            self.family = Gaussian
            start = [[run.log_std_init] * actions.size for run in runs]
            self.log_std = nn.Parameter(torch.tensor(start, dtype=torch.float32))
            low, high = torch.tensor(actions.low), torch.tensor(actions.high)
            # Some envs write "unbounded" as the largest float.
            rescale = (high - low < 1e30) & settings.rescale_actions
            centre = torch.where(rescale, (high + low) / 2, 0.0)
            reach = torch.where(rescale, (high - low) / 2, 1.0)
            for name, value in {"low": low, "high": high, "centre": centre, "reach": reach}.items():
                self.register_buffer(name, value, persistent=False)

    def initial_memory(self, shape: torch.Size) -> Tensor | None:
        """Zeros [*shape, size] for a policy that remembers; this one does not."""
        return None

    def prepare(self, obs: Tensor) -> Tensor:
        """A raw observation [run, ..., feature] as the networks see it."""
        if self.obs_moments is not None:
            obs = self.obs_moments.standardize(obs).clamp(-self.clip_obs, self.clip_obs)
        return obs.to(self.net.weights.dtype)

    def forward(
        self, obs: Tensor, memory: Tensor | None = None, mask: Tensor | None = None
    ) -> tuple[Distribution, Tensor | None]:
        """A prepared observation and the memory, to a distribution and the next memory."""
        output = self.net(obs)
        if self.family is Categorical:
            return Categorical.masked(output, mask), memory
        log_std = self.log_std.view(len(output), *[1] * (output.ndim - 2), -1)
        return Gaussian(output, log_std.expand_as(output)), memory

    def to_env(self, action: Tensor) -> Tensor:
        """Scale and clip an action. The update uses the action as it was sampled."""
        if self.family is Categorical:
            return action
        # A diverged run keeps stepping its envs, which must not see NaN.
        return (self.centre + self.reach * action.nan_to_num()).clamp(self.low, self.high)


def forget(memory: Tensor | None, step: Step) -> Tensor | None:
    """Zero the memory [run, env, agent, size] wherever an episode has just ended."""
    return None if memory is None else memory * ~(step.terminated | step.truncated).unsqueeze(-1)
