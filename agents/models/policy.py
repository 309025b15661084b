"""The policy: everything between an env's observation and its action."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from seedbed.agents.models.distributions import Distribution
from seedbed.agents.models.encoders import Features
from seedbed.agents.models.gru import GRU, Breaks
from seedbed.agents.models.heads import HeadMaker
from seedbed.agents.models.mlp import make_network
from seedbed.agents.models.stacked import Network
from seedbed.agents.ops.normalizers import RunningMoments
from seedbed.agents.settings.core import Settings
from seedbed.envs.spaces import Spaces
from seedbed.envs.streams import Stream


@dataclass(frozen=True)
class Architecture:
    """What an algorithm decides about its policy. The settings decide the rest."""

    head: HeadMaker
    network: Network | None = None  # the user's, in place of the MLP


@dataclass(frozen=True)
class Act:
    """One step of a policy. Every tensor is [run, ...]."""

    env_action: Tensor  # scaled and clipped
    action: Tensor  # as sampled
    dist: Distribution
    obs: Tensor  # as the network saw it
    next_memory: Tensor | None


class Policy(nn.Module):
    """Observation statistics, features, perhaps a GRU beside them, a network, and a head.

    Every weight has a leading run axis. The policy owns its observation statistics, so its saved
    state acts as it trained. With Box actions it has the parameter `log_std` [run, size].
    """

    like: Tensor  # has the type and the device of the weights

    def __init__(
        self,
        architecture: Architecture,
        spaces: Spaces,
        runs: Sequence[Settings],
        seeds: Sequence[int],
    ) -> None:
        super().__init__()
        settings = runs[0]
        stream = Stream(seeds, "policy")
        self.settings = settings
        self.head = architecture.head(spaces.actions, runs)
        self.features = Features(spaces.observations, settings, stream, settings.critic_only)
        self.gru = None
        if settings.memory_size:
            self.gru = GRU(self.features.size, settings.memory_size, stream)
        n_inputs = self.features.size + (settings.memory_size or 0)
        sizes = (n_inputs, *settings.policy_layers, self.head.n_outputs)
        gain = self.head.output_gain
        self.net = make_network(architecture.network, sizes, gain, settings, stream)
        if self.head.first_log_std is not None:
            self.log_std = nn.Parameter(self.head.first_log_std.clone())
        self.obs_moments = None
        if settings.normalize_obs:
            self.obs_moments = RunningMoments(len(runs), spaces.observations.size)
        self.register_buffer("like", torch.zeros(()), persistent=False)

    def act(
        self, raw_obs: Tensor, memory: Tensor | None, mask: Tensor | None, noise: Tensor | None
    ) -> Act:
        """Choose an action. Training, evaluation, `predict` and export all come here.

        Args:
            raw_obs: As the env gave it: [run, ..., feature].
            memory: The GRU's hidden state [run, ..., memory_size], if there is a GRU.
            mask: True for the legal options: [run, ..., option].
            noise: From `head.noise`: [run, ..., noise_size]. None takes the greedy action.
        """
        obs = self.prepare(raw_obs)
        dist, next_memory = self(obs, memory, mask)
        action = dist.mode() if noise is None else dist.sample(noise)
        return Act(self.head.to_env(action), action, dist, obs, next_memory)

    def initial_memory(self, shape: Sequence[int]) -> Tensor | None:
        size = self.settings.memory_size
        return self.like.new_zeros(*shape, size) if size else None

    def prepare(self, raw_obs: Tensor) -> Tensor:
        """An observation [run, ..., feature] as the networks see it."""
        obs = raw_obs
        if self.obs_moments is not None:
            limit = self.settings.clip_obs
            obs = self.obs_moments.standardize(obs).clamp(-limit, limit)
        return obs.to(self.like.dtype)

    def forward(
        self, obs: Tensor, memory: Tensor | None = None, mask: Tensor | None = None
    ) -> tuple[Distribution, Tensor | None]:
        """A prepared observation and the memory, to a distribution and the next memory."""
        output, next_memory = self.output(obs, memory)
        return self.distribution(output, mask), next_memory

    def output(self, obs: Tensor, memory: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The network's output [run, ..., n_outputs] for one step, and the next memory."""
        features = self.features(obs)
        if self.gru is not None:
            memory = self.gru(features, memory)
            features = torch.cat([features, memory], -1)
        return self.net(features), memory

    def unrolled_output(self, obs: Tensor, memory: Tensor | None, breaks: Breaks | None) -> Tensor:
        """The output for a minibatch [run, sample]. A GRU's gradient flows through each chunk."""
        if self.gru is None or memory is None or breaks is None:
            return self.output(obs, memory)[0]
        features = self.features(obs)
        memory = self.gru.unroll(features, memory, breaks, self.settings.steps_per_chunk)
        return self.net(torch.cat([features, memory], -1))

    def distribution(self, output: Tensor, mask: Tensor | None) -> Distribution:
        head = self.head
        log_std = None if head.first_log_std is None else self.log_std
        return head(output, mask if self.settings.use_masks else None, log_std)
