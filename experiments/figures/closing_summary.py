"""What `seedbed train` prints at the end."""

from pathlib import Path

import numpy as np

from seedbed.envs.teams import sides_of
from seedbed.experiments.analysis.intervals import mean_interval
from seedbed.experiments.figures.tables import Table
from seedbed.experiments.storage.records import Outcome
from seedbed.experiments.storage.run_folder import STATUSES, RunFolder, run_name

_MAX_REASONS = 10


def closing_summary(path: Path) -> str:
    folder = RunFolder(path)
    rows, sides = [], sides_of(folder.spaces())
    for variant, runs in folder.variants().items():
        scores = (
            mean_interval(np.array([run[key] for run in runs], float))
            for key in ("eval_return", "train_return")
        )
        rows.append((variant or folder.manifest["algorithm"], count_statuses(runs), *scores))
        for side in sides:
            found = np.array([run.get("eval_returns", {}).get(side) for run in runs], float)
            rows.append((f"- {side}", "", mean_interval(found), ""))
        for signal in folder.spaces().signals:
            found = np.array([run.get(f"eval_{signal}") for run in runs], float)
            rows.append((f"- {signal}", "", mean_interval(found), ""))

    settings = folder.settings(folder.runs[0])
    how = "greedy" if settings.eval_deterministic else "sampled"
    if "eval_deterministic" in folder.runs[0]["settings"]:
        how = "as swept"
    header = (folder.manifest["env"], "runs", f"evaluation return ({how})", "training return")
    caption = (
        "Mean [95% t interval] over the finished runs. Evaluation uses separate seeds;\n"
        "the training return is of sampled actions, over the last tenth of the steps."
    )
    if convention := folder.manifest.get("reward_convention"):
        caption += f"\nReturns are the {convention}."
    lines = ["", Table(header, rows, caption).text(), ""]

    diverged = [run for run in folder.runs if run["status"] == "diverged"]
    for run in diverged[:_MAX_REASONS]:
        lines.append(f"Diverged, {run_name(run['seed'], run['settings'])}: {run.get('reason')}.")
    if len(diverged) > _MAX_REASONS:
        lines.append(f"summary.json has the reasons for {len(diverged) - _MAX_REASONS} more.")
    if capped := sum(run.get("eval_capped", 0) for run in folder.runs):
        lines.append(f"{capped} evaluation episodes were cut off at eval_max_steps.")

    if any("episodes_restarted_at" in run for run in folder.runs):
        lines.append("The env's state could not be saved, so its episodes restarted on resuming.")

    steps, seconds = sum(run["steps"] for run in folder.runs), folder.summary["training_seconds"]
    speed = folder.summary["steps_per_second"] or 0
    shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    lines.append(f"Trained {steps:,} steps in {seconds:.1f} s ({speed:,.0f} steps/s).")
    lines.append(f"Results: {shown}    Plot: {shown / 'curve.png'}")
    return "\n".join(lines)


def count_statuses(runs: list[Outcome]) -> str:
    counts = {status: sum(run["status"] == status for run in runs) for status in STATUSES}
    return ", ".join(f"{count} {status}" for status, count in counts.items() if count)
