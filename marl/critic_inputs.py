"""What a team's critic sees (Yu et al., 2022, section 5.2). It is all that sets MAPPO apart."""

import torch
from torch import Tensor

from seedbed.agents.experience.policy_groups import PolicyGroup
from seedbed.envs.spaces import Field, Observations
from seedbed.envs.teams import MultiAgentSpaces, roles_of


class CriticInput:
    """The shared part of the input, then perhaps the agent's own observation, then its id.

    An env with no global state of its own has all observations joined as its state, as MPE does.
    """

    def __init__(self, squad: PolicyGroup, kind: str) -> None:
        assert isinstance(squad.whole, MultiAgentSpaces)
        self.squad, self.groups = squad, roles_of(squad.whole)
        state = squad.whole.state if kind in ("state", "agent-specific") else None
        self.reads_state, self.is_shared = state is not None, kind != "local"
        self.with_own = kind in ("local", "agent-specific")

        everyone = [group.spaces.observations for group, _ in self.groups for _ in group.agents]
        parts = ([state] if state else everyone) * self.is_shared
        parts += [squad.own.observations] * self.with_own
        fields = [field for part in parts for field in part.fields]
        self.n_ids = squad.own.n_agents * squad.has_ids
        self.observations = Observations((*fields, *[Field((self.n_ids,))] * squad.has_ids))

    def __call__(self, obs: Tensor, state: Tensor | None) -> Tensor:
        """From every agent's obs [..., agent, feature] to the squad's [..., agent, input]."""
        own, parts = obs[..., self.squad.agents, : self.squad.own.observations.size], []
        if self.reads_state and state is not None:
            parts = [state]
        elif self.is_shared:
            for group, agents in self.groups:
                joined = obs[..., agents, : group.spaces.observations.size].flatten(-2)
                parts.append(joined.unsqueeze(-2))
        parts = [part.expand(*own.shape[:-1], -1) for part in parts] + [own] * self.with_own
        return torch.cat(parts + [self.squad.ids(own)] * self.squad.has_ids, -1)

    def blank(self, inputs: Tensor, alive: Tensor) -> Tensor:
        """A dead agent's input is zeros, then its id."""
        is_id = torch.arange(inputs.shape[-1], 0, -1, device=inputs.device) <= self.n_ids
        return torch.where(alive.unsqueeze(-1) | is_id, inputs, 0.0)
