"""A team's saved policies, behind one `predict` that speaks PettingZoo's dictionaries."""

from collections.abc import Mapping
from typing import Any

from seedbed.agents.trained_policy import TrainedPolicy
from seedbed.envs.errors import UsageError, unknown


class TeamPolicy:
    def __init__(self, agents: Mapping[str, TrainedPolicy]) -> None:
        self.agents = agents

    def predict(
        self,
        observation: Mapping[Any, Any],
        state: Mapping[Any, Any] | None = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Mapping[Any, Any] | None = None,
    ) -> tuple[dict[Any, Any], dict[Any, Any]]:
        """Actions by agent for observations by agent, and the memory to pass to the next call.

        Give the observations of those who act now: in a turn-based game, of one agent.
        """
        if not isinstance(observation, Mapping):
            first = next(iter(self.agents))
            raise UsageError(f"A team takes observations by agent, as in {{{first!r}: obs}}.")
        actions, memory = {}, {} if episode_start is True else dict(state or {})
        for agent, obs in observation.items():
            if str(agent) not in self.agents:
                raise unknown("agent", agent, self.agents)
            mask = (action_masks or {}).get(agent)
            actions[agent], memory[agent] = self.agents[str(agent)].predict(
                obs, memory.get(agent), episode_start, deterministic, mask
            )
        return actions, memory
