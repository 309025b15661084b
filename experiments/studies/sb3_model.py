"""Stable-Baselines3's PPO or A2C with seedbed's settings.

The speed benchmark times a process that imports this module, so it imports nothing from seedbed.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stable_baselines3 import A2C, PPO

_SAME_NAME = ("n_steps", "gamma", "gae_lambda", "ent_coef", "vf_coef", "normalize_advantage")
_FOR_BOTH = (
    *_SAME_NAME,
    *("max_grad_norm", "n_envs", "learning_rate", "lr_schedule"),
    *("policy_layers", "value_layers", "activation"),
)
_FOR_PPO = (
    "clip_range",
    "clip_schedule",
    "minibatch_size",
    "n_epochs",
    "clip_range_vf",
    "optimizer",
)
# The settings that `make_model` passes on.
TRANSLATED = {"a2c": _FOR_BOTH, "ppo": (*_FOR_BOTH, *_FOR_PPO)}


def make_model(algorithm: str, env_id: str, settings: Mapping[str, Any], seed: int) -> "PPO | A2C":
    """An untrained model. SB3 always bootstraps time limits and clips values in the plain form."""
    import torch
    from stable_baselines3 import A2C, PPO
    from stable_baselines3.common.env_util import make_vec_env

    policy: dict[str, object] = {
        "net_arch": {"pi": [*settings["policy_layers"]], "vf": [*settings["value_layers"]]},
        "activation_fn": {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}[settings["activation"]],
    }
    options = {name: settings[name] for name in _SAME_NAME}
    options["max_grad_norm"] = settings["max_grad_norm"] or float("inf")
    options["learning_rate"] = _scheduled(settings["learning_rate"], settings["lr_schedule"])
    if algorithm == "ppo":
        rollout = settings["n_envs"] * settings["n_steps"]
        options["clip_range"] = _scheduled(settings["clip_range"], settings["clip_schedule"])
        options["clip_range_vf"] = settings["clip_range_vf"]
        options["batch_size"] = settings["minibatch_size"] or rollout
        options["n_epochs"] = settings["n_epochs"]
        if settings["optimizer"] == "rmsprop":
            policy["optimizer_class"] = torch.optim.RMSprop
            policy["optimizer_kwargs"] = {"alpha": 0.99, "eps": settings["optimizer_eps"]}
    # SB3 seeds env k with seed + k, so neighbouring seeds would share envs.
    first_env = seed * settings["n_envs"]
    env = make_vec_env(env_id, settings["n_envs"], seed=first_env)
    make = PPO if algorithm == "ppo" else A2C
    return make("MlpPolicy", env, policy_kwargs=policy, seed=first_env, device="cpu", **options)


def _scheduled(first: float, schedule: str) -> float | Callable[[float], float]:
    """SB3 calls a schedule with the share of training that is left."""
    if schedule == "linear":
        return lambda left: first * max(left, 0)
    return first
