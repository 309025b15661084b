"""Train every seed of an RL experiment at once, and see whether a claim holds.

The names in `__all__` are public and keep working in later releases. The subpackages are not.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seedbed.agents.algorithm import A2C, PPO
    from seedbed.agents.on_policy.batch import Estimate
    from seedbed.agents.on_policy.estimators import Estimator, value_estimator
    from seedbed.agents.on_policy.samplers import Sampler
    from seedbed.agents.on_policy.terms import Term
    from seedbed.agents.settings.core import Setting
    from seedbed.envs.errors import TrainingError, UsageError
    from seedbed.envs.native.kernel import warp_uniform
    from seedbed.envs.native.user_env import WarpEnv
    from seedbed.experiments.catalog import IPPO, MAPPO
    from seedbed.experiments.comparison import Comparison, compare
    from seedbed.experiments.result import Result, load
    from seedbed.experiments.training.jobs import train
    from seedbed.experiments.training.resuming import resume

__all__ = [
    "A2C",
    "IPPO",
    "MAPPO",
    "PPO",
    "Comparison",
    "Estimate",
    "Estimator",
    "Result",
    "Sampler",
    "Setting",
    "Term",
    "TrainingError",
    "UsageError",
    "WarpEnv",
    "compare",
    "load",
    "resume",
    "train",
    "value_estimator",
    "warp_uniform",
]

# Imported on first use, so that `seedbed --help` does not wait for torch.
_HOMES = {
    "A2C": "agents.algorithm",
    "Comparison": "experiments.comparison",
    "Estimate": "agents.on_policy.batch",
    "Estimator": "agents.on_policy.estimators",
    "IPPO": "experiments.catalog",
    "MAPPO": "experiments.catalog",
    "PPO": "agents.algorithm",
    "Result": "experiments.result",
    "Sampler": "agents.on_policy.samplers",
    "Setting": "agents.settings.core",
    "Term": "agents.on_policy.terms",
    "TrainingError": "envs.errors",
    "UsageError": "envs.errors",
    "WarpEnv": "envs.native.user_env",
    "compare": "experiments.comparison",
    "load": "experiments.result",
    "resume": "experiments.training.resuming",
    "train": "experiments.training.jobs",
    "value_estimator": "agents.on_policy.estimators",
    "warp_uniform": "envs.native.kernel",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'seedbed' has no attribute {name!r}")
    return getattr(importlib.import_module(f"seedbed.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
