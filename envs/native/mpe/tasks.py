"""The native MPE tasks for given arguments, which are mpe2's. This does not import Warp."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from seedbed.envs.errors import UsageError
from seedbed.envs.native.tasks import Task
from seedbed.envs.spaces import Continuous, Discrete, Field, Observations, Spaces
from seedbed.envs.teams import multi_agent_spaces

_MAX_COUNT = 1000

# Each gives its module, the size of its state, and by agent: observations, actions, reals.
Layout = tuple[str, int, dict[str, tuple[int, int, int]]]


def _spread(N: int = 3, local_ratio: float = 0.5) -> Layout:
    return "spread", 10 * N, {f"agent_{k}": (6 * N, 5, 5) for k in range(N)}


def _reference(local_ratio: float = 0.5) -> Layout:
    return "reference", 42, {f"agent_{k}": (21, 50, 15) for k in range(2)}


def _speaker_listener() -> Layout:
    return "speaker_listener", 24, {"speaker_0": (3, 3, 3), "listener_0": (11, 5, 5)}


def _tag(num_adversaries: int = 3, num_good: int = 1, num_obstacles: int = 2) -> Layout:
    n_agents = num_adversaries + num_good
    seen = 2 * (1 + num_obstacles + n_agents + num_good)
    agents = {f"adversary_{k}": (seen, 5, 5) for k in range(num_adversaries)}
    agents |= {f"agent_{k}": (seen - 2, 5, 5) for k in range(num_good)}
    return "tag", 6 * n_agents + 4 * num_obstacles, agents


SCENARIOS: dict[str, Callable[..., Layout]] = {
    "simple_spread_v4": _spread,
    "simple_reference_v3": _reference,
    "simple_speaker_listener_v4": _speaker_listener,
    "simple_tag_v4": _tag,
}


def default_arguments(name: str) -> dict[str, Any]:
    own = {key: p.default for key, p in inspect.signature(SCENARIOS[name]).parameters.items()}
    return {"continuous_actions": False, **own, "max_cycles": 25}


def mpe_task(name: str, kwargs: Mapping[str, Any]) -> Task:
    arguments = default_arguments(name) | dict(kwargs)
    for key, value in arguments.items():
        _check(key, value)
    continuous, limit = arguments.pop("continuous_actions"), arguments.pop("max_cycles")
    module, state_size, sizes = SCENARIOS[name](**arguments)
    agents = {
        agent: Spaces(
            Observations((Field((seen,)),)),
            Continuous((0.0,) * reals, (1.0,) * reals, (reals,))
            if continuous
            else Discrete(choices),
        )
        for agent, (seen, choices, reals) in sizes.items()
    }
    options = tuple(map(float, (continuous, *arguments.values())))
    return Task(f"mpe.{module}", state_size, multi_agent_spaces(agents), limit, options)


def _check(key: str, value: Any) -> None:
    if key == "continuous_actions":
        expected, is_fine = "True or False", isinstance(value, bool)
    elif key == "local_ratio":
        expected, is_fine = "from 0 to 1", type(value) in (int, float) and 0 <= value <= 1
    else:
        least, most = int(key != "num_obstacles"), 2**62 if key == "max_cycles" else _MAX_COUNT
        expected = f"a whole number from {least}" + f" to {most}" * (key != "max_cycles")
        is_fine = type(value) is int and least <= value <= most
    if not is_fine:
        raise UsageError(f"{key} must be {expected}, not {value!r}.")
