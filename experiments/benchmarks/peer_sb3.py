"""Stable-Baselines3's PPO as a benchmark peer. A script: `python peer_sb3.py JOB_AS_JSON`.

It trains the job's seeds one after another on one thread, and prints when each started and ended.
"""

import json
import sys
import time
from typing import Any


def make_model(env_id: str, settings: dict[str, Any], seed: int) -> Any:
    """SB3's PPO with seedbed's settings. SB3 always bootstraps timeouts and clips values plainly."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    def scheduled(name: str, schedule: str) -> Any:
        first = settings[name]
        return (lambda left: first * max(left, 0)) if settings[schedule] == "linear" else first

    same = ("n_steps", "n_epochs", "gamma", "gae_lambda", "clip_range_vf", "ent_coef", "vf_coef")
    return PPO(
        "MlpPolicy",
        make_vec_env(env_id, settings["n_envs"], seed=seed * settings["n_envs"]),
        learning_rate=scheduled("learning_rate", "lr_schedule"),
        clip_range=scheduled("clip_range", "clip_schedule"),
        batch_size=settings["minibatch_size"],
        max_grad_norm=settings["max_grad_norm"],
        normalize_advantage=settings["normalize_advantage"],
        policy_kwargs={
            "net_arch": {"pi": [*settings["policy_layers"]], "vf": [*settings["value_layers"]]},
            "activation_fn": {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}[settings["activation"]],
        },
        seed=seed,
        device="cpu",
        **{name: settings[name] for name in same},
    )


def main(job: dict[str, Any]) -> None:
    import stable_baselines3
    import torch

    torch.set_num_threads(1)
    spans, steps = [], 0
    for seed in job["seeds"]:
        model = make_model(job["env"], job["settings"], seed)
        start = time.time()
        model.learn(job["settings"]["steps"])
        spans.append((start, time.time()))
        steps += model.num_timesteps
    print(json.dumps({"steps": steps, "spans": spans, "version": stable_baselines3.__version__}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
