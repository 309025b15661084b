"""Stable-Baselines3 as a peer. Also a script: `python peer_sb3.py JOB_AS_JSON`.

It trains the job's seeds one after another on one thread, and prints when each started and ended.
"""

import json
import sys
import time
from collections.abc import Mapping
from typing import Any

_SAME_NAME = ("n_steps", "gamma", "gae_lambda", "ent_coef", "vf_coef", "normalize_advantage")
_FOR_BOTH = (
    *(*_SAME_NAME, "max_grad_norm", "n_envs", "learning_rate", "lr_schedule"),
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


def make_model(algorithm: str, env_id: str, settings: Mapping[str, Any], seed: int) -> Any:
    """SB3's PPO or A2C with seedbed's settings.

    SB3 always bootstraps time limits and clips values in the plain form.
    """
    import torch
    from stable_baselines3 import A2C, PPO
    from stable_baselines3.common.env_util import make_vec_env

    def scheduled(name: str, schedule: str) -> Any:
        first = settings[name]
        return (lambda left: first * max(left, 0)) if settings[schedule] == "linear" else first

    policy: dict[str, Any] = {
        "net_arch": {"pi": [*settings["policy_layers"]], "vf": [*settings["value_layers"]]},
        "activation_fn": {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}[settings["activation"]],
    }
    options = {name: settings[name] for name in _SAME_NAME}
    options["max_grad_norm"] = settings["max_grad_norm"] or float("inf")
    options["learning_rate"] = scheduled("learning_rate", "lr_schedule")
    if algorithm == "ppo":
        options["clip_range"] = scheduled("clip_range", "clip_schedule")
        options["batch_size"] = (
            settings["minibatch_size"] or settings["n_envs"] * settings["n_steps"]
        )
        if settings["optimizer"] == "rmsprop":
            policy["optimizer_class"] = torch.optim.RMSprop
            policy["optimizer_kwargs"] = {"alpha": 0.99, "eps": settings["optimizer_eps"]}
        options |= {name: settings[name] for name in ("n_epochs", "clip_range_vf")}
    # SB3 seeds env k with seed + k, so neighbouring seeds would share envs.
    first_env = seed * settings["n_envs"]
    env = make_vec_env(env_id, settings["n_envs"], seed=first_env)
    make = PPO if algorithm == "ppo" else A2C
    return make("MlpPolicy", env, policy_kwargs=policy, seed=first_env, device="cpu", **options)


def main(job: dict[str, Any]) -> None:
    import stable_baselines3
    import torch

    torch.set_num_threads(1)
    spans, steps = [], 0
    for seed in job["seeds"]:
        model = make_model(job["algorithm"], job["env"], job["settings"], seed)
        start = time.time()
        model.learn(job["settings"]["steps"])
        spans.append((start, time.time()))
        steps += model.num_timesteps
    print(json.dumps({"steps": steps, "spans": spans, "version": stable_baselines3.__version__}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
