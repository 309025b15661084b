"""The learning benchmark: how well the default presets do on the native envs."""

import tempfile
import time
from typing import Any

import numpy as np

from seedbed.envs.messages import inform
from seedbed.experiments.analysis.intervals import mean_interval
from seedbed.experiments.benchmarks.suites.request import Outcome, Request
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


def run(request: Request) -> Outcome:
    """Train every algorithm on every env. With `out`, also write the scores and curves there."""
    sizes: dict[str, Any] = dict(request.sizes)  # keywords of `train`
    rows = []
    scores = []
    arms = []
    for env, target in TARGETS.items():
        for algorithm in ("ppo", "a2c", "spo", "d-ppo"):
            inform(f"Training {algorithm} on {env}")
            with tempfile.TemporaryDirectory() as scratch:
                began = time.perf_counter()
                result = train(algorithm, env, out=scratch, device="cpu", quiet=True, **sizes)
                seconds = time.perf_counter() - began
                arms += read_run_folder(RunFolder(result.path))
            scores += [(env, algorithm, each["seed"], each["eval_return"]) for each in result.runs]
            mean = mean_interval(result.scores)
            n_diverged = np.isnan(result.scores).sum()
            worst = f"{n_diverged} diverged" if n_diverged else f"{result.scores.min():.1f}"
            met = "met" if mean.estimate >= target and not n_diverged else "missed"
            against_target = f"{target}: {met}" if algorithm == "ppo" else ""
            steps = f"{arms[-1].settings['steps']:,}"
            rows.append((env, algorithm, steps, mean, worst, against_target, f"{seconds:.0f} s"))
    last_seed = request.sizes["seeds"] - 1
    caption = (
        f"Mean [95% t interval] over seeds 0 to {last_seed} of the final greedy policy, on 20 "
        "episodes each that training never saw. Time is for the whole call. The presets were "
        "chosen on other seeds and mostly for PPO, so this is no ranking of the algorithms."
    )
    page = f"# Learning\n\n    {request.command}\n\n{Table(_HEADER, rows, caption).markdown()}"
    if request.out:
        draw_curves(arms).save(request.out / "learning.png")
        table = Table(("env", "algorithm", "seed", "eval_return"), scores)
        write_atomically(request.out / "learning-scores.csv", table.csv())
        page += "\n![Learning curves](learning.png)\n"
    return Outcome(page)
