"""Arms that the real Stable-Baselines3 trains, as an outside reference.

Each run leaves a folder with episodes.csv, result.json and weights.npy. As a script, this
trains the runs that it is given on standard input.
"""

import importlib.util
import os
import pickle
import shutil
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from seedbed.agents.algorithm import A2C, PPO
from seedbed.envs.errors import TrainingError, UsageError, missing_extra
from seedbed.envs.streams import stream_key
from seedbed.envs.user_code.files import SEEN_FILES
from seedbed.envs.user_code.loading import is_import_path, load_env_id, training
from seedbed.experiments.benchmarks.peer_sb3 import TRANSLATED, make_model
from seedbed.experiments.launch.on_this_machine import ONE_THREAD
from seedbed.experiments.planning.plan import Job, resolve
from seedbed.experiments.provenance.code import Code, describe_code
from seedbed.experiments.storage.files import to_json

_REPORTING = ("steps", "n_logs", "n_eval_episodes", "eval_deterministic", "eval_max_steps")


def check_sb3_job(job: Job) -> None:
    if job.algorithm not in (PPO, A2C) or is_import_path(job.env.name) or job.env.kwargs:
        raise UsageError("Stable-Baselines3 arms take ppo or a2c, and an env id without arguments.")
    usual = asdict(resolve(job.algorithm, job.env, "sb3", {}))
    free = {*TRANSLATED[job.algorithm.name], *_REPORTING}
    for name, value in asdict(job.runs[0].settings).items():
        if name not in free and value != usual[name]:
            raise UsageError(
                f"A Stable-Baselines3 arm cannot have {name} = {value}; use the sb3 preset."
            )


def require_sb3() -> None:
    if not importlib.util.find_spec("stable_baselines3"):
        raise missing_extra("An arm of Stable-Baselines3", "bench")


def train_sb3(runs: Sequence[tuple[Path, Job, int]], workers: int) -> None:
    """Train each (folder, job, seed), spread over single-threaded processes."""
    tasks = [
        {
            "folder": str(folder.absolute()),
            "algorithm": job.algorithm.name,
            "env": job.env.name,
            "seed": seed,
            "settings": asdict(job.runs[0].settings),
            "code": job.code,
        }
        for folder, job, seed in runs
    ]
    with ExitStack() as stack:
        processes = []
        for share in filter(None, (tasks[k::workers] for k in range(workers))):
            command, env = [sys.executable, "-P", "-m", __name__], os.environ | ONE_THREAD
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, env=env, start_new_session=True
            )
            processes.append(stack.enter_context(process))
            assert process.stdin
            pickle.dump((sys.path, SEEN_FILES, share), process.stdin)
            process.stdin.flush()
        if any(process.wait() for process in processes):
            raise TrainingError("Stable-Baselines3 failed; its message is above.")


def _train(
    folder: str,
    algorithm: str,
    env: str,
    seed: int,
    settings: dict[str, Any],
    code: dict[str, Code],
) -> None:
    import gymnasium
    import stable_baselines3
    import torch
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    load_env_id(env)
    env = env.rpartition(":")[2]
    model, episodes = make_model(algorithm, env, settings, seed), ["step,episode_return\n"]
    rollout = settings["n_envs"] * settings["n_steps"]

    def note_episodes(local: dict[str, Any], _: Any) -> bool:
        step = -(-model.num_timesteps // rollout) * rollout  # the rollout's end, as seedbed logs it
        episodes.extend(f"{step},{i['episode']['r']}\n" for i in local["infos"] if "episode" in i)
        return True

    model.learn(settings["steps"], note_episodes)
    count = settings["n_eval_episodes"]
    limit = min(gymnasium.spec(env).max_episode_steps or 2**62, settings["eval_max_steps"])
    first = stream_key(seed, "evaluation") % 2**31
    unseen = make_vec_env(env, count, first, env_kwargs={"max_episode_steps": limit})
    score = evaluate_policy(model, unseen, count, settings["eval_deterministic"])[0]
    result: dict[str, object] = {"algorithm": algorithm, "settings": settings, "eval_return": score}
    result["version"] = stable_baselines3.__version__
    result |= describe_code({role: own.with_later_imports() for role, own in code.items()})

    partial = Path(folder).with_name(f".{Path(folder).name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    (partial / "episodes.csv").write_text("".join(episodes))
    (partial / "result.json").write_text(to_json(result))
    weights = torch.nn.utils.parameters_to_vector(model.policy.parameters())
    np.save(partial / "weights.npy", weights.detach().numpy())
    partial.rename(folder)


def _exit_with_the_launcher() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    sys.path[:], seen, given = pickle.load(sys.stdin.buffer)
    SEEN_FILES.learn(seen)
    threading.Thread(target=_exit_with_the_launcher, daemon=True).start()
    with training():
        for task in given:
            _train(**task)
