"""Who shares weights with whom."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from seedbed.agents.settings.core import Settings
from seedbed.envs.spaces import Field, Spaces
from seedbed.envs.streams import stream_key
from seedbed.envs.teams import MultiAgentSpaces, roles_of

AGENT_ID = "agent id"


@dataclass(frozen=True)
class PolicyGroup:
    """The agents that one policy plays. A single-agent env has one squad of one."""

    agents: slice  # of the env's agent axis
    own: Spaces  # each one's, as the env has them
    whole: Spaces  # the env's
    has_ids: bool

    @property
    def spaces(self) -> Spaces:
        """As the policy has them."""
        if not self.has_ids:
            return self.own
        fields = (*self.own.observations.fields, Field((self.own.n_agents,), (AGENT_ID,)))
        return replace(self.own, observations=replace(self.own.observations, fields=fields))

    def seeds(self, seeds: Sequence[int]) -> Sequence[int]:
        """Each squad draws random numbers of its own."""
        first = self.agents.start
        return [stream_key(seed, f"agent {first}") for seed in seeds] if first else seeds

    def observe(self, obs: Tensor) -> Tensor:
        """The env's observations [..., agent, feature] to the squad's, each with its agent's id."""
        if self.own is self.whole:
            return obs
        obs = obs[..., self.agents, : self.own.observations.size]
        return torch.cat([obs, self.ids(obs)], -1) if self.has_ids else obs

    def ids(self, like: Tensor) -> Tensor:
        """One-hot, for a tensor [..., agent, feature] of the squad's."""
        eye = torch.eye(self.own.n_agents, dtype=like.dtype, device=like.device)
        return eye.expand(*like.shape[:-1], -1)

    def mask(self, masks: Tensor | None) -> Tensor | None:
        if masks is None or not self.own.mask:
            return None
        return masks[..., self.agents, : self.own.mask_size]


def policy_groups(spaces: Spaces, settings: Settings) -> list[PolicyGroup]:
    """One squad for each group of like agents; or, without `share_weights`, for each agent."""
    if not isinstance(spaces, MultiAgentSpaces):
        return [PolicyGroup(slice(0, spaces.n_agents), spaces, spaces, has_ids=False)]
    squads = []
    for group, place in roles_of(spaces):
        size = len(group.agents) if settings.share_weights else 1
        own, has_ids = replace(group.spaces, n_agents=size), settings.agent_ids and size > 1
        firsts = range(place.start, place.stop, size)
        squads += [
            PolicyGroup(slice(first, first + size), own, spaces, has_ids) for first in firsts
        ]
    return squads


def joint_action(squads: Sequence[PolicyGroup], actions: Sequence[Tensor]) -> Tensor:
    """Each squad's actions [run, env, agent, ...] as the env takes them."""
    whole = squads[0].whole
    if not isinstance(whole, MultiAgentSpaces):
        return actions[0]
    wide = any(action.dtype == torch.float64 for action in actions)
    shape = (*actions[0].shape[:2], whole.n_agents, whole.action_size)
    joint = actions[0].new_zeros(shape, dtype=torch.float64 if wide else torch.float32)
    for squad, action in zip(squads, actions, strict=True):
        part = joint[:, :, squad.agents, : squad.own.action_size]
        part.copy_(action.view(part.shape))
    return joint
