"""The learning benchmark: how well the default presets do on the native envs."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from seedbed.experiments.analysis.intervals import mean_interval
from seedbed.experiments.figures.learning_curves import draw_curves
from seedbed.experiments.figures.tables import Table
from seedbed.experiments.readers.seedbed_runs import read_run_folder
from seedbed.experiments.storage.files import write_atomically
from seedbed.experiments.storage.run_folder import RunFolder
from seedbed.experiments.training.jobs import train

# What PPO's default preset is meant to reach.
TARGETS = {
    "CartPole-v1": 490,
    "Acrobot-v1": -90,
    "Pendulum-v1": -200,
    "MountainCar-v0": -125,
    "MountainCarContinuous-v0": 90,
}
_HEADER = ("Env", "Algorithm", "Steps", "Evaluation return", "Worst seed", "Target", "Time")


def learning_page(
    seeds: int, steps: int | None, command: str, out: Path | None, say: Callable[[str], None]
) -> str:
    """Train every algorithm on every env. With `out`, also write the scores and curves there."""
    rows, scores, arms = [], [], []
    budget: dict[str, Any] = {"device": "cpu"} | ({"steps": steps} if steps else {})
    for env, target in TARGETS.items():
        for algorithm in ("ppo", "a2c", "spo", "d-ppo"):
            say(f"Training {algorithm} on {env}")
            with tempfile.TemporaryDirectory() as scratch:
                began = time.perf_counter()
                result = train(algorithm, env, seeds=seeds, out=scratch, quiet=True, **budget)
                seconds = time.perf_counter() - began
                arms += read_run_folder(RunFolder(result.path))
            scores += [(env, algorithm, run["seed"], run["eval_return"]) for run in result.runs]
            mean, failed = mean_interval(result.scores), np.isnan(result.scores).sum()
            met = mean.estimate >= target and not failed
            rows.append(
                (
                    *(env, algorithm, f"{arms[-1].settings['steps']:,}", mean),
                    f"{failed} diverged" if failed else f"{result.scores.min():.1f}",
                    f"{target}: {'met' if met else 'missed'}" if algorithm == "ppo" else "",
                    f"{seconds:.0f} s",
                )
            )
    caption = (
        f"Mean [95% t interval] over seeds 0 to {seeds - 1} of the final greedy policy, on 20 "
        "episodes each that training never saw. Time is for the whole call. The presets were "
        "chosen on other seeds and mostly for PPO, so this is no ranking of the algorithms."
    )
    page = f"# Learning\n\n    {command}\n\n{Table(_HEADER, rows, caption).markdown()}"
    if out:
        draw_curves(arms).save(out / "learning.png")
        table = Table(("env", "algorithm", "seed", "eval_return"), scores)
        write_atomically(out / "learning-scores.csv", table.csv())
        page += "\n![Learning curves](learning.png)\n"
    return page
