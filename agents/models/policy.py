"""The policy: everything between an env's observation and its action."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from seedbed.agents.models.distributions import Categorical, Distribution, Gaussian, Product
from seedbed.agents.models.encoders import Features
from seedbed.agents.models.gru import GRU, Breaks
from seedbed.agents.models.mlp import make_network
from seedbed.agents.models.stacked import Network
from seedbed.agents.ops.normalizers import RunningMoments
from seedbed.agents.settings.core import LOG_STD_MIN, Settings
from seedbed.envs.spaces import Continuous, Discrete, Mixed, Spaces
from seedbed.envs.streams import Stream


class Policy(nn.Module):
    """Features, perhaps a GRU beside them, then an MLP.

    It owns the observation statistics, so its saved state acts as it trained.
    """

    like: Tensor  # has the type and the device of the weights
    low: Tensor
    high: Tensor
    bounded: Tensor
    centre: Tensor
    reach: Tensor
    slots: Tensor  # [choice, class]: the output that is each logit
    exists: Tensor  # false where a choice with fewer classes is padded

    def __init__(
        self,
        spaces: Spaces,
        runs: Sequence[Settings],
        seeds: Sequence[int],
        network: Network | None = None,
    ) -> None:
        super().__init__()
        self.settings = settings = runs[0]
        observations, actions, stream = spaces.observations, spaces.actions, Stream(seeds, "policy")
        self.features = Features(observations, settings, stream, settings.critic_only)
        size, memory_size = self.features.size, settings.memory_size
        self.gru = GRU(size, memory_size, stream) if memory_size else None
        self.n_reals = len(getattr(actions, "low", ()))
        n_stds = self.n_reals if settings.log_std_max is not None else 0
        sizes = (size + (memory_size or 0), *settings.policy_layers, actions.size + n_stds)
        self.net = make_network(network, sizes, 0.01, settings, stream)
        self.register_buffer("like", torch.zeros(()), persistent=False)
        self.obs_moments = None
        if settings.normalize_obs:
            self.obs_moments = RunningMoments(len(runs), observations.size)

        self.family: type[Distribution] = Categorical
        self.noise_size = actions.size
        if not isinstance(actions, Discrete):
            self.family = Gaussian
            start = [[run.log_std_init] * (self.n_reals - n_stds) for run in runs]
            self.log_std = nn.Parameter(torch.tensor(start, dtype=torch.float32))
            self._set_bounds(actions)
        if isinstance(actions, Mixed):
            self.family = Product
            self._set_slots(actions.classes)
            self.noise_size = self.slots.numel() + len(actions.low)

    def initial_memory(self, shape: torch.Size) -> Tensor | None:
        size = self.settings.memory_size
        return self.like.new_zeros(*shape, size) if size else None

    def prepare(self, obs: Tensor) -> Tensor:
        """A raw observation [run, ..., feature] as the networks see it."""
        if self.obs_moments is not None:
            limit = self.settings.clip_obs
            obs = self.obs_moments.standardize(obs).clamp(-limit, limit)
        return obs.to(self.like.dtype)

    def forward(
        self, obs: Tensor, memory: Tensor | None = None, mask: Tensor | None = None
    ) -> tuple[Distribution, Tensor | None]:
        """A prepared observation and the memory, to a distribution and the next memory."""
        features = self.features(obs)
        if self.gru is not None:
            memory = self.gru(features, memory)
            features = torch.cat([features, memory], -1)
        return self._distribution(self.net(features), mask), memory

    def replay(
        self, obs: Tensor, memory: Tensor | None, breaks: Breaks | None, mask: Tensor | None
    ) -> Distribution:
        """For a minibatch [run, sample]. With a GRU, gradients flow back through each chunk."""
        if self.gru is None or memory is None or breaks is None:
            return self(obs, memory, mask)[0]
        features = self.features(obs)
        memory = self.gru.unroll(features, memory, breaks, self.settings.steps_per_chunk)
        return self._distribution(self.net(torch.cat([features, memory], -1)), mask)

    def to_env(self, action: Tensor) -> Tensor:
        """Scale and clip an action. The update uses the action as it was sampled."""
        if self.family is Categorical:
            return action
        # A diverged run keeps stepping its envs, which must not see NaN.
        return self._scale(action.nan_to_num()).clamp(self.low, self.high)

    def clipped_share(self, action: Tensor) -> Tensor:
        """Of each action's real numbers, the share that lay outside the bounds."""
        if self.family is Categorical:
            return torch.zeros_like(action, dtype=torch.float32)
        return (self.to_env(action) != self._scale(action)).sum(-1) / max(1, self.n_reals)

    def _scale(self, action: Tensor) -> Tensor:
        # The Jacobian of tanh cancels in every ratio, so the distribution need not know of it.
        if self.settings.squash_actions:
            action = torch.where(self.bounded, action.tanh(), action)
        return self.centre + self.reach * action

    def _distribution(self, output: Tensor, mask: Tensor | None) -> Distribution:
        """The output holds every logit, then every mean, then perhaps the stds' heads."""
        mask = mask if self.settings.use_masks else None
        if self.family is Categorical:
            return Categorical.masked(output, mask)
        if (highest := self.settings.log_std_max) is None:
            log_std = self.log_std.view(output.shape[0], *[1] * (output.ndim - 2), self.n_reals)
        else:
            output, head = output.split([output.shape[-1] - self.n_reals, self.n_reals], -1)
            log_std = LOG_STD_MIN + (highest - LOG_STD_MIN) / 2 * (head.tanh() + 1)
        if self.family is Gaussian:
            return Gaussian(output, log_std.expand_as(output))
        mean = output[..., output.shape[-1] - self.n_reals :]
        legal = self.exists if mask is None else self.exists & self._by_choice(mask)
        choices = Categorical.masked(self._by_choice(output), legal)
        return Product(choices, Gaussian(mean, log_std.expand_as(mean)))

    def _by_choice(self, flat: Tensor) -> Tensor:
        return flat.index_select(-1, self.slots.flatten()).unflatten(-1, self.slots.shape)

    def _set_bounds(self, actions: Continuous | Mixed) -> None:
        """Choices come first in the vector, and pass through unchanged."""
        free = [torch.inf] * len(actions.classes)
        low = torch.tensor([*(-x for x in free), *actions.low])
        high = torch.tensor([*free, *actions.high])
        # Some envs write "unbounded" as the largest float.
        bounded = high - low < 1e30
        rescale = bounded & (self.settings.rescale_actions or self.settings.squash_actions)
        centre = torch.where(rescale, (high + low) / 2, 0.0)
        reach = torch.where(rescale, (high - low) / 2, 1.0)
        bounds = {"low": low, "high": high, "bounded": bounded, "centre": centre, "reach": reach}
        for name, value in bounds.items():
            self.register_buffer(name, value, persistent=False)

    def _set_slots(self, classes: Sequence[int]) -> None:
        counts, places = torch.tensor(classes).long(), torch.arange(max(classes, default=1))
        firsts = torch.tensor([0, *itertools.accumulate(classes)][:-1]).long()
        exists = places < counts.unsqueeze(1)
        self.register_buffer("exists", exists, persistent=False)
        self.register_buffer("slots", (firsts.unsqueeze(1) + places) * exists, persistent=False)
