"""The native MPE tasks for given arguments, which are mpe2's. This does not import Warp."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from seedbed.envs.errors import UsageError
from seedbed.envs.native.tasks import NO_TIME_LIMIT, Task
from seedbed.envs.spaces import Continuous, Discrete, Field, Observations, Spaces
from seedbed.envs.teams import multi_agent_spaces

_MAX_COUNT = 1000
_MOVES = 5  # stay, left, right, down, up


class AgentSizes(NamedTuple):
    observations: int
    choices: int = _MOVES  # of a discrete action
    reals: int = _MOVES  # in a continuous action

    def spaces(self, continuous: bool) -> Spaces:
        observations = Observations((Field((self.observations,)),))
        if not continuous:
            return Spaces(observations, Discrete(self.choices))
        actions = Continuous((0.0,) * self.reals, (1.0,) * self.reals, (self.reals,))
        return Spaces(observations, actions)


class Layout(NamedTuple):
    module: str  # in this package
    state_size: int
    agents: dict[str, AgentSizes]


def _spread(N: int = 3, local_ratio: float = 0.5) -> Layout:
    return Layout("spread", 10 * N, {f"agent_{k}": AgentSizes(6 * N) for k in range(N)})


def _reference(local_ratio: float = 0.5) -> Layout:
    agents = {f"agent_{k}": AgentSizes(21, choices=50, reals=15) for k in range(2)}
    return Layout("reference", 42, agents)


def _speaker_listener() -> Layout:
    agents = {"speaker_0": AgentSizes(3, choices=3, reals=3), "listener_0": AgentSizes(11)}
    return Layout("speaker_listener", 24, agents)


def _tag(num_adversaries: int = 3, num_good: int = 1, num_obstacles: int = 2) -> Layout:
    n_agents = num_adversaries + num_good
    seen = 2 * (1 + num_obstacles + n_agents + num_good)
    agents = {f"adversary_{k}": AgentSizes(seen) for k in range(num_adversaries)}
    agents |= {f"agent_{k}": AgentSizes(seen - 2) for k in range(num_good)}
    return Layout("tag", 6 * n_agents + 4 * num_obstacles, agents)


# Each function takes the scenario's own arguments, in the order of its kernel's options.
SCENARIOS: dict[str, Callable[..., Layout]] = {
    "simple_spread_v4": _spread,
    "simple_reference_v3": _reference,
    "simple_speaker_listener_v4": _speaker_listener,
    "simple_tag_v4": _tag,
}


def mpe_arguments(name: str) -> dict[str, Any]:
    """What the scenario takes, with the defaults."""
    own = {key: p.default for key, p in inspect.signature(SCENARIOS[name]).parameters.items()}
    return {"continuous_actions": False, **own, "max_cycles": 25}


def mpe_task(name: str, kwargs: Mapping[str, Any]) -> Task:
    arguments = mpe_arguments(name) | dict(kwargs)
    for key, value in arguments.items():
        _check(key, value)
    continuous = arguments.pop("continuous_actions")
    time_limit = arguments.pop("max_cycles")
    layout = SCENARIOS[name](**arguments)
    agents = {agent: sizes.spaces(continuous) for agent, sizes in layout.agents.items()}
    options = tuple(map(float, (continuous, *arguments.values())))
    spaces = multi_agent_spaces(agents)
    return Task(f"mpe.{layout.module}", layout.state_size, spaces, time_limit, options)


def _check(key: str, value: Any) -> None:
    if key == "continuous_actions":
        expected = "True or False"
        is_valid = isinstance(value, bool)
    elif key == "local_ratio":
        expected = "from 0 to 1"
        is_valid = type(value) in (int, float) and 0 <= value <= 1
    elif key == "max_cycles":
        expected = "a whole number from 1"
        is_valid = type(value) is int and 1 <= value <= NO_TIME_LIMIT
    else:
        least = 0 if key == "num_obstacles" else 1
        expected = f"a whole number from {least} to {_MAX_COUNT}"
        is_valid = type(value) is int and least <= value <= _MAX_COUNT
    if not is_valid:
        raise UsageError(f"{key} must be {expected}, not {value!r}.")
