"""The spaces of an env with several agents, which need not be alike."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from seedbed.envs.spaces import Continuous, Field, Observations, Spaces

AnySpaces = TypeVar("AnySpaces", bound=Spaces)


@dataclass(frozen=True)
class Role:
    """Agents with one role and equal spaces, such as adversary_0 and adversary_1."""

    name: str
    agents: tuple[str, ...]
    spaces: Spaces


@dataclass(frozen=True)
class MultiAgentSpaces(Spaces):
    """The agent axis runs through the groups in order.

    Observations, masks and actions are padded on the right to the widest group's, which is what
    the inherited fields describe. Every action is a vector of floats, even a single choice.
    """

    groups: tuple[Role, ...] = ()
    state: Observations | None = None  # a global state, if it is more than all observations joined
    turns: bool = False  # one agent moves at a time, and may be paid while it waits
    measures: tuple[str, ...] = ()  # what `Env.measure` returns

    @property
    def is_multi_agent(self) -> bool:
        return True

    @property
    def agents(self) -> list[str]:
        return [agent for group in self.groups for agent in group.agents]

    @property
    def mask_size(self) -> int:
        return max(group.spaces.mask_size for group in self.groups)

    @property
    def has_real_actions(self) -> bool:
        return any(group.spaces.has_real_actions for group in self.groups)

    @property
    def has_image(self) -> bool:
        return any(group.spaces.has_image for group in self.groups)


def multi_agent_spaces(agents: Mapping[str, Spaces], **facts: Any) -> MultiAgentSpaces:
    """Group agents by their names, less a trailing number, and by their spaces."""
    members: dict[tuple[str, Spaces], list[str]] = {}
    for agent, spaces in agents.items():
        members.setdefault((re.sub(r"[\W_]*\d+$", "", agent) or "agent", spaces), []).append(agent)
    roles = [role for role, _ in members]
    names = plain_names([r if roles.count(r) == 1 else a[0] for (r, _), a in members.items()])
    groups = tuple(
        Role(name, tuple(listed), replace(spaces, n_agents=len(listed)))
        for name, ((_, spaces), listed) in zip(names, members.items(), strict=True)
    )
    own = list(agents.values())
    widest = Field((max(spaces.observations.size for spaces in own),))
    observations = Observations((widest,), max(spaces.observations.dtype for spaces in own))
    width = max(spaces.action_size for spaces in own)
    actions = Continuous((-math.inf,) * width, (math.inf,) * width, (width,))
    mask = max(spaces.mask for spaces in own)
    return MultiAgentSpaces(observations, actions, len(own), mask, groups, **facts)


def plain_names(names: Sequence[str]) -> list[str]:
    """Distinct names that are safe as columns and in file names."""
    plain = [re.sub(r"\W+", "_", name, flags=re.ASCII)[:40] for name in names]
    if len({name.lower() for name in plain}) == len(plain):
        return plain
    return [f"{name}_{number}" for number, name in enumerate(plain)]


def roles_of(spaces: Spaces) -> list[tuple[Role, slice]]:
    """Each group with its place on the agent axis. Any other env is one nameless group."""
    if not isinstance(spaces, MultiAgentSpaces):
        return [(Role("", ("",) * spaces.n_agents, spaces), slice(0, spaces.n_agents))]
    ends = itertools.accumulate(len(group.agents) for group in spaces.groups)
    return [
        (g, slice(end - len(g.agents), end)) for g, end in zip(spaces.groups, ends, strict=True)
    ]


def is_continuous(spaces: Spaces) -> bool:
    return not any(group.spaces.actions.classes for group, _ in roles_of(spaces))


def sides_of(spaces: Spaces) -> dict[str, slice]:
    """Whose returns are reported apart: the groups, or the players of a game with one group."""
    if not isinstance(spaces, MultiAgentSpaces) or (len(spaces.groups) == 1 and not spaces.turns):
        return {}
    if len(spaces.groups) > 1:
        return {group.name: place for group, place in roles_of(spaces)}
    return {name: slice(k, k + 1) for k, name in enumerate(plain_names(spaces.agents))}


def in_adapter_version(spaces: AnySpaces, version: int) -> AnySpaces:
    """The spaces as that version of the adapters read them. `Spaces` lists the versions."""
    if version > 1:
        return spaces

    def without_stacks(seen: Observations) -> Observations:
        fields = (replace(x, white=0.0) if len(x.shape) == 4 else x for x in seen.fields)
        return replace(seen, fields=tuple(fields))

    changes: dict[str, Any] = {"observations": without_stacks(spaces.observations)}
    if isinstance(spaces, MultiAgentSpaces):
        changes["state"] = spaces.state and without_stacks(spaces.state)
        changes["groups"] = tuple(
            replace(group, spaces=in_adapter_version(group.spaces, version))
            for group in spaces.groups
        )
    return replace(spaces, adapter_version=version, **changes)


def spaces_from_dict(data: Mapping[str, Any]) -> Spaces:
    """The inverse of `dataclasses.asdict`, also after a trip through JSON."""
    padded = Spaces.from_dict(data)
    if "groups" not in data:
        return padded
    groups = tuple(
        Role(group["name"], tuple(group["agents"]), Spaces.from_dict(group["spaces"]))
        for group in data["groups"]
    )
    state = data["state"] and Observations.from_dict(data["state"])
    facts = {"turns": data["turns"], "measures": tuple(data["measures"])}
    return MultiAgentSpaces(**vars(padded), groups=groups, state=state, **facts)
