"""A PettingZoo env's spaces in seedbed's terms."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import gymnasium
import numpy as np

from seedbed.envs.adapters.gymnasium_spaces import MASK, read_spaces
from seedbed.envs.errors import UsageError
from seedbed.envs.spaces import Observations, Spaces
from seedbed.envs.teams import MultiAgentSpaces, multi_agent_spaces


def is_pettingzoo(env: Any) -> bool:
    library = sys.modules.get("pettingzoo")
    return library is not None and isinstance(env, library.AECEnv | library.ParallelEnv)


def takes_turns(env: Any) -> bool:
    return isinstance(env, sys.modules["pettingzoo"].AECEnv)


def in_parallel_if_possible(env: Any) -> Any:
    from pettingzoo.utils.conversions import aec_to_parallel

    is_disguised = takes_turns(env) and getattr(env, "metadata", {}).get("is_parallelizable")
    return aec_to_parallel(env) if is_disguised else env


def read_team(env: Any) -> MultiAgentSpaces:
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
    team = multi_agent_spaces(own, turns=takes_turns(env))
    return replace(team, state=_own_state(env, observations, own))


def _read_agent(env: Any, agent: Any, mask_in_info: bool) -> Spaces:
    space = env.observation_space(agent)
    single = SimpleNamespace(observation_space=space, action_space=env.action_space(agent))
    keys = dict(space) if isinstance(space, gymnasium.spaces.Dict) else None
    return read_spaces(single, (keys, {MASK: None} if mask_in_info else {}))


def _own_state(env: Any, observations: Mapping, own: Mapping[str, Spaces]) -> Observations | None:
    space = getattr(env, "state_space", None)
    if not isinstance(space, gymnasium.Space):
        return None
    single = SimpleNamespace(observation_space=space, action_space=gymnasium.spaces.Discrete(1))
    try:
        state, value = read_spaces(single).observations, env.state()
    except (NotImplementedError, UsageError):
        return None
    seen = [own[str(a)].observations.flatten(x) for a, x in observations.items() if str(a) in own]
    return None if np.array_equal(state.flatten(value), np.concatenate(seen, axis=1)) else state
