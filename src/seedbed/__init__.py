"""Train every seed of an RL experiment at once, and see whether a claim holds.

The names in `__all__` are public and keep working in later releases. The subpackages are not.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seedbed.agents.algorithms import A2C, PPO
    from seedbed.envs.errors import TrainingError, UsageError
    from seedbed.experiments.comparison import Comparison, compare
    from seedbed.experiments.result import Result, load
    from seedbed.experiments.training.jobs import train
    from seedbed.experiments.training.resuming import resume
    from seedbed.marl.algorithms import IPPO, MAPPO

__all__ = [
    "A2C",
    "IPPO",
    "MAPPO",
    "PPO",
    "Comparison",
    "Result",
    "TrainingError",
    "UsageError",
    "compare",
    "load",
    "resume",
    "train",
]

# Imported on first use, so that `seedbed --help` does not wait for torch.
_HOMES = {
    "A2C": "agents.algorithms",
    "Comparison": "experiments.comparison",
    "IPPO": "marl.algorithms",
    "MAPPO": "marl.algorithms",
    "PPO": "agents.algorithms",
    "Result": "experiments.result",
    "TrainingError": "envs.errors",
    "UsageError": "envs.errors",
    "compare": "experiments.comparison",
    "load": "experiments.result",
    "resume": "experiments.training.resuming",
    "train": "experiments.training.jobs",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'seedbed' has no attribute {name!r}")
    return getattr(importlib.import_module(f"seedbed.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
