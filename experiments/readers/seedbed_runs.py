"""A run folder as arms: one for each swept value."""

import io
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from seedbed.envs.errors import UsageError
from seedbed.experiments.analysis.arms import CONVENTION, Arm, Record
from seedbed.experiments.files import read_limited
from seedbed.experiments.run_folder import SIGNAL_SCORES, RunFolder

MAX_BYTES = 2**32  # above what the most runs that a folder may hold write by default


def read_metrics(folder: Path) -> pd.DataFrame:
    """metrics.csv, with the wall time of each row as `seconds`."""
    metrics = read_own_csv(folder / "metrics.csv", ("run", "seed", "step", "episode_return"))
    if not (folder / "times.csv").exists():
        return metrics
    times = read_own_csv(folder / "times.csv", ("run", "step", "seconds"))
    return metrics.merge(times, how="left", on=["run", "step"])


def read_own_csv(file: Path, needed: tuple[str, ...]) -> pd.DataFrame:
    content = read_limited(file, MAX_BYTES)
    try:
        # A last line with no end was cut off, or is still being written.
        table = pd.read_csv(io.BytesIO(content[: content.rfind(b"\n") + 1]), index_col=False)
        whole = {name: "int64" for name in ("run", "seed", "step", "episodes") if name in table}
        table = table.astype(dict.fromkeys(table, "float64") | whole)
    except ValueError as error:
        raise UsageError(f"{file} is damaged: {error}") from None
    if missing := [name for name in needed if name not in table]:
        raise UsageError(f"{file} is damaged: it has no column {missing[0]!r}.")
    return table


def read_run_folder(folder: RunFolder) -> list[Arm]:
    manifest, metrics = folder.manifest, read_metrics(folder.path)
    tables = dict(iter(metrics.groupby("run")))
    for run in folder.runs:
        last = tables[run["run"]]["step"].max() if run["run"] in tables else 0
        if run["status"] == "finished" and last < run["steps"]:
            raise UsageError(
                f"{folder.path / 'metrics.csv'} is damaged: run {run['run']} ends at step {last}, "
                f"but it trained for {run['steps']}."
            )

    arms = []
    for variant, runs in folder.variants().items():
        settings = folder.settings(runs[0])
        records = [
            Record(
                str(run["seed"]),
                tables.get(run["run"], metrics[:0]),
                run["status"],
                _scores(run),
            )
            for run in runs
        ]
        facts = {
            "env arguments": manifest["env_kwargs"],
            "backend": manifest["backend"],
            "gymnasium version": manifest["versions"].get("gymnasium"),
            "seedbed version": manifest["versions"].get("seedbed"),
            "evaluation": "greedy" if settings.eval_deterministic else "sampled",
        }
        if convention := manifest.get("reward_convention"):
            facts[CONVENTION] = convention
        label = f"{manifest['algorithm']} {variant}".strip()
        source, command = str(folder.path), manifest["command"]
        arms.append(Arm(label, manifest["env"], records, source, facts, asdict(settings), command))
    return arms


def _scores(run: dict[str, Any]) -> dict[str, float]:
    scores = {f"eval_return_{side}": x for side, x in run.get("eval_returns", {}).items()}
    scores |= {name: run.get(name) for name in ("eval_return", *SIGNAL_SCORES)}
    return {name: score for name, score in scores.items() if score is not None}
