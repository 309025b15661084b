"""One PettingZoo env, parallel or turn-based, writing into its row of the batched step."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from seedbed.envs.adapters.gymnasium_env import one_number
from seedbed.envs.adapters.gymnasium_spaces import (
    MASK,
    five_values,
    flatten_mask,
    lacks_legal_action,
)
from seedbed.envs.adapters.observation_notes import first_observation_notes
from seedbed.envs.errors import UsageError
from seedbed.envs.spaces import Discrete, unbatch
from seedbed.envs.teams import MultiAgentSpaces, roles_of

Observer = Callable[[str, Any, Any], None]  # is told whose observation it is, its space, and it
_UNEARNED = "The env pays agents in steps in which they did not act. Those rewards are dropped."


class Match(ABC):
    """`row` has the fields of `Step` as arrays [agent, ...]."""

    observer: Observer | None = None

    def __init__(self, env: Any, team: MultiAgentSpaces, row: SimpleNamespace) -> None:
        self.env, self.team, self.row = env, team, row
        self.notes: set[str] = set()
        self._seen: set[Any] = set()  # the agents whose first observation has been looked over
        by_name = {str(agent): agent for agent in env.possible_agents}
        self.seats = {
            by_name[agent]: (place.start + member, group.spaces)
            for group, place in roles_of(team)
            for member, agent in enumerate(group.agents)
        }

    def reset(self, seed: int | None = None) -> None:
        self.row.obs[:] = 0
        self._clear_choices()
        self._start(seed)
        if not self.row.active.any():
            raise UsageError("The env has no agent that acts after a reset.")

    def step(self, actions: np.ndarray) -> None:
        """`actions` is [agent, size]. At the episode's end this sets `over`, and does not reset."""
        row, chosen = self.row, {}
        for agent, (seat, spaces) in self.seats.items():
            if row.active[seat]:
                vector = actions[seat : seat + 1, : spaces.action_size]
                is_index = isinstance(spaces.actions, Discrete)
                action = spaces.actions.to_env(vector[:, 0].astype(int) if is_index else vector)
                chosen[agent] = unbatch(action, 0)
        row.reward[:], row.terminated[:], row.truncated[:] = 0, False, False
        self._clear_choices()
        self._advance(chosen)
        row.final_obs[:] = row.obs
        row.obs[row.terminated | row.truncated] = 0
        is_broken = not (np.isfinite(row.reward).all() and np.isfinite(row.final_obs).all())
        if is_broken:  # an episode that has turned NaN cannot go on
            row.terminated[:] = True
        row.over[:] = is_broken or not row.active.any()

    @abstractmethod
    def _start(self, seed: int | None) -> None: ...

    @abstractmethod
    def _advance(self, actions: dict[Any, Any]) -> None: ...

    def _clear_choices(self) -> None:
        self.row.active[:] = False
        if self.row.action_mask is not None:
            self.row.action_mask[:] = True  # whatever the env says to those who do not act

    def _seat(self, agent: Any) -> int:
        if agent not in self.seats:
            raise UsageError(f"The agent {agent!r} is not among the env's possible_agents.")
        return self.seats[agent][0]

    def _see(self, agent: Any, obs: Any) -> None:
        seat, observations = self._seat(agent), self.seats[agent][1].observations
        flat = observations.flatten(obs)
        if agent not in self._seen:
            self._seen.add(agent)
            self.notes.update(first_observation_notes(self.seats[agent][1], obs, {}))
        if self.observer:
            self.observer(f"{agent}'s", self.env.observation_space(agent), obs)
        if len(flat) != 1:
            raise UsageError(f"{agent}'s observation is {len(flat)} times the size of its space.")
        self.row.obs[seat, : observations.size] = flat[0]

    def _ask(self, agent: Any, obs: Any, info: Mapping[str, Any] | None) -> None:
        """The agent acts next."""
        self._see(agent, obs)
        seat, spaces = self.seats[agent]
        self.row.active[seat] = True
        if spaces.mask:
            source = obs if spaces.mask == "obs" else info or {}
            mask = flatten_mask(source[MASK], spaces.actions) if MASK in source else None
            if mask is None or lacks_legal_action(mask, spaces.actions).any():
                fault = "is missing" if mask is None else "allows no action"
                raise UsageError(f"The action mask of {agent} {fault}, though it must act.")
            self.row.action_mask[seat, : spaces.mask_size] = mask[0]


class Simultaneous(Match):
    def _start(self, seed: int | None) -> None:
        self._ask_the_living(*self.env.reset(seed=seed))

    def _advance(self, actions: dict[Any, Any]) -> None:
        row, acted = self.row, list(actions)
        observations, rewards, terminated, truncated, infos = five_values(self.env.step(actions))
        for agent in acted:
            seat = self._seat(agent)
            row.reward[seat] = one_number(rewards.get(agent, 0.0))
            row.truncated[seat] = truncated.get(agent, False)
            # Leaving without a flag counts as dying.
            has_left = agent not in self.env.agents and not row.truncated[seat]
            row.terminated[seat] = terminated.get(agent, False) or has_left
            if (row.terminated[seat] or row.truncated[seat]) and agent in observations:
                self._see(agent, observations[agent])
        if any(np.any(rewards[agent]) for agent in rewards if agent not in acted):
            self.notes.add(_UNEARNED)
        # Some envs never take the finished off their list.
        done = {a for a in self.env.agents if terminated.get(a) or truncated.get(a)}
        self._ask_the_living(observations, infos, done)

    def _ask_the_living(self, observations: Mapping, infos: Mapping, done: Any = ()) -> None:
        for agent in self.env.agents:
            if agent not in done:
                if agent not in observations:
                    raise UsageError(f"{agent} is among the env's agents, but has no observation.")
                self._ask(agent, observations[agent], (infos or {}).get(agent))


class InTurns(Match):
    """A step is one move. Those who wait keep the last observation that they had."""

    def _start(self, seed: int | None) -> None:
        self.env.reset(seed=seed)
        obs, *_, info = self.env.last()
        self._ask(self.env.agent_selection, obs, info)

    def _advance(self, actions: dict[Any, Any]) -> None:
        env, row = self.env, self.row
        env.step(*actions.values())
        while env.agents:
            agent, (obs, reward, terminated, truncated, info) = env.agent_selection, env.last()
            seat = self._seat(agent)
            row.reward[seat] += one_number(reward)  # all that it has earned since its last move
            if not (terminated or truncated):
                self._ask(agent, obs, info)
                return
            if row.terminated[seat] or row.truncated[seat]:
                raise UsageError(f"The env keeps selecting {agent}, whose episode has ended.")
            row.terminated[seat], row.truncated[seat] = terminated, truncated
            if obs is not None:
                self._see(agent, obs)
            env.step(None)
