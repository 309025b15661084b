"""A saved policy, behind the interface that Stable-Baselines3's tools expect."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from seedbed.agents.experience.policy_groups import PolicyGroup, policy_groups
from seedbed.agents.models.encoders import visible_fields
from seedbed.agents.models.policy import Policy
from seedbed.agents.models.stacked import Network
from seedbed.agents.saving import predict_inputs as inputs
from seedbed.agents.saving.checkpoints import State, joined
from seedbed.agents.saving.export import Actor
from seedbed.agents.settings.core import Settings
from seedbed.envs.adapters.gymnasium_spaces import MASK
from seedbed.envs.errors import UsageError
from seedbed.envs.spaces import Field, Spaces, unbatch
from seedbed.envs.streams import Stream


def load_policies(
    states: Sequence[State], spaces: Spaces, settings: Settings, network: Network | None = None
) -> list[Policy]:
    """For each squad, the policies of several checkpoints as one batch."""
    policies = []
    for number, squad in enumerate(policy_groups(spaces, settings)):
        policy = Policy(squad.spaces, [settings] * len(states), range(len(states)), network)
        if settings.precision == "float64":
            policy.double()
        try:
            policy.load_state_dict(joined(states, f"learners.{number}.policy."))
        except (RuntimeError, KeyError):
            raise UsageError("The checkpoint does not fit the settings in run.json.") from None
        policies.append(policy.requires_grad_(False).eval())
    return policies


def agents_policies(
    state: State, spaces: Spaces, settings: Settings, seed: int, network: Network | None = None
) -> list["TrainedPolicy"]:
    """One for each of the env's agents, in order."""
    settings = replace(settings, fused=False)
    pairs = zip(
        policy_groups(spaces, settings),
        load_policies([state], spaces, settings, network),
        strict=True,
    )
    return [
        TrainedPolicy(policy, squad, member, seed)
        for squad, policy in pairs
        for member in range(squad.own.n_agents)
    ]


class TrainedPolicy:
    """One agent's policy with its observation statistics. It needs neither the env nor a GPU."""

    def __init__(self, policy: Policy, squad: PolicyGroup, member: int, seed: int) -> None:
        self._policy, self._spaces = policy, squad.own
        self._stream = Stream([seed], f"predict {squad.agents.start + member}")
        self._fields = visible_fields(squad.own.observations, policy.settings.critic_only)
        self._id = np.eye(squad.own.n_agents)[member, : None if squad.has_ids else 0]

    @property
    def uses_masks(self) -> bool:
        return self._policy.settings.use_masks

    def as_module(self) -> Actor:
        return Actor(self._policy, self._spaces, torch.from_numpy(self._id))

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """The action for a raw observation, or for a batch of them, and the policy's memory.

        For a policy with memory, pass the returned `state` to the next call; `episode_start` marks
        the envs whose memory is to be cleared. A policy that was trained with masks needs
        `action_masks`, unless they are in the observation. The critic's entries may be left out.
        """
        policy = self._policy
        seen, batch = inputs.read_observation(observation, self._spaces, self._fields)
        obs = self._join(seen)
        starts = inputs.read_episode_start(episode_start, batch)
        memory = policy.initial_memory(obs.shape[:2])
        if state is not None and memory is None:
            inputs.warn("state is ignored: this policy has no memory.")
        elif state is not None and memory is not None:
            past = inputs.read_state(state, batch, memory.shape[-1])
            memory = torch.from_numpy(past * ~starts).to(policy.like).unsqueeze(0)
        mask = self._mask(observation, action_masks, batch)
        dist, memory = policy(policy.prepare(obs), memory, mask)
        if deterministic:
            action = dist.mode()
        else:
            uniform = self._stream.uniform(obs.shape[1], policy.noise_size)
            action = dist.sample(policy.family.noise(uniform))
        actions = self._spaces.actions.to_env(policy.to_env(action)[0].numpy())
        next_state = None if memory is None else memory[0].numpy()
        return actions if batch else unbatch(actions, 0), next_state

    def _join(self, seen: Mapping[Field, np.ndarray]) -> torch.Tensor:
        """The visible fields to [1, batch, feature], with zeros for the critic's."""
        observations = self._spaces.observations
        count = len(seen[self._fields[0]])
        parts = [seen.get(field, np.zeros((count, field.size))) for field in observations.fields]
        parts.append(np.tile(self._id, (count, 1)))
        return torch.from_numpy(np.concatenate(parts, 1, dtype=observations.dtype)).unsqueeze(0)

    def _mask(self, observation: Any, given: Any, batch: inputs.Batch) -> torch.Tensor | None:
        actions = self._spaces.actions
        if given is not None:
            inputs.check_mask_shape(given, actions, batch)
            if not self.uses_masks:
                inputs.warn("action_masks is ignored: this policy was trained with use_masks off.")
        elif self._spaces.mask == "obs" and isinstance(observation, Mapping):
            given = observation.get(MASK)
        if not self.uses_masks:
            return None
        if given is not None:
            return torch.from_numpy(inputs.read_mask(given, actions, batch)).unsqueeze(0)
        if self._spaces.mask:
            raise UsageError("This policy was trained with action masks; pass action_masks=.")
        return None
