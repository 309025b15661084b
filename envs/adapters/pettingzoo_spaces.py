"""A PettingZoo env's spaces in seedbed's terms."""

import sys
from collections.abc import Hashable, Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import gymnasium
import numpy as np

from seedbed.envs.adapters.gymnasium_spaces import MASK, read_spaces
from seedbed.envs.errors import UsageError
from seedbed.envs.spaces import Observations, Spaces
from seedbed.envs.teams import MultiAgentSpaces, multi_agent_spaces


def is_pettingzoo(env: object) -> bool:
    library = sys.modules.get("pettingzoo")
    return library is not None and isinstance(env, library.AECEnv | library.ParallelEnv)


def takes_turns(env: object) -> bool:
    return isinstance(env, sys.modules["pettingzoo"].AECEnv)


def in_parallel_if_possible(env: object) -> Any:
    """Many envs in which all agents move at once come with the turn-based interface."""
    from pettingzoo.utils.conversions import aec_to_parallel

    is_simultaneous = takes_turns(env) and getattr(env, "metadata", {}).get("is_parallelizable")
    return aec_to_parallel(env) if is_simultaneous else env


def read_pettingzoo_spaces(env: Any) -> MultiAgentSpaces:
    """This resets the env, to see where it gives action masks and what its global state is."""
    agents = getattr(env, "possible_agents", None)
    if not agents or len(set(map(str, agents))) < len(agents):
        raise UsageError("A PettingZoo env must list its possible_agents, under distinct names.")
    start = env.reset(seed=0)
    if takes_turns(env):
        obs, *_, info = env.last()
        start = {env.agent_selection: obs}, {env.agent_selection: info}
    if not isinstance(start, tuple) or len(start) != 2 or not isinstance(start[0], Mapping):
        raise UsageError("A parallel env's reset must return observations and infos, by agent.")
    observations, infos = start
    # An agent that has not acted yet is taken to get its masks as the others do.
    in_info = any(isinstance(info, Mapping) and MASK in info for info in (infos or {}).values())
    own = {}
    for agent in agents:
        try:
            own[str(agent)] = _read_agent(env, agent, in_info)
        except UsageError as error:
            raise UsageError(f"For {agent}: {error}") from None
    spaces = multi_agent_spaces(own, turns=takes_turns(env))
    return replace(spaces, state=_global_state(env, observations, own))


def _read_agent(env: Any, agent: Hashable, mask_in_info: bool) -> Spaces:
    space = env.observation_space(agent)
    single = SimpleNamespace(observation_space=space, action_space=env.action_space(agent))
    # Of an observation and an info, only the keys are read.
    obs = dict(space) if isinstance(space, gymnasium.spaces.Dict) else None
    info = {MASK: None} if mask_in_info else {}
    return read_spaces(single, (obs, info))


def _global_state(
    env: Any, observations: Mapping[Hashable, object], own: Mapping[str, Spaces]
) -> Observations | None:
    """The space of the env's `state()`; None if it has none, or only joins the observations."""
    space = getattr(env, "state_space", None)
    if not isinstance(space, gymnasium.Space):
        return None
    single = SimpleNamespace(observation_space=space, action_space=gymnasium.spaces.Discrete(1))
    try:
        state = read_spaces(single).observations
        value = env.state()
    except (NotImplementedError, UsageError):
        return None
    seen = [
        own[str(agent)].observations.flatten(obs)
        for agent, obs in observations.items()
        if str(agent) in own
    ]
    return None if np.array_equal(state.flatten(value), np.concatenate(seen, axis=1)) else state
