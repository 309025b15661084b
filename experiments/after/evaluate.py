"""Evaluate a folder's policies again."""

from contextlib import closing
from dataclasses import replace
from typing import Any

from seedbed.agents.checkpoints import read_checkpoint
from seedbed.agents.evaluation import evaluate
from seedbed.agents.trained_policy import load_policy
from seedbed.envs.errors import UsageError
from seedbed.envs.registry import EnvSource
from seedbed.experiments.analysis.intervals import mean_interval
from seedbed.experiments.run_folder import RunFolder, checkpoint_path
from seedbed.experiments.training.memory import available_bytes, bytes_per_run
from seedbed.experiments.training.shard_loop import one_thread
from seedbed.experiments.training.shards import MAX_CPU_RUNS


def evaluate_folder(
    folder: RunFolder, env: EnvSource, changes: dict[str, Any], device: str
) -> list[dict[str, Any]]:
    """One entry per swept value. Unchanged settings replay the final evaluation's episodes."""
    results: list[dict[str, Any]] = []
    for variant, runs in folder.variants().items():
        settings = replace(folder.settings(runs[0]), **changes)
        most = min(MAX_CPU_RUNS, available_bytes(device) // bytes_per_run(settings, env))
        if not most:
            raise UsageError("That many episodes at once would not fit in memory.")
        rows: list[dict[str, Any]] = [
            {key: run[key] for key in ("run", "seed", "status", "steps")} | {"eval_return": None}
            for run in runs
        ]
        usable = [
            row
            for row in rows
            if row["status"] == "finished"
            or (
                row["status"] == "interrupted" and checkpoint_path(folder.path, row["run"]).exists()
            )
        ]
        for batch in (usable[first : first + most] for first in range(0, len(usable), most)):
            states = [read_checkpoint(checkpoint_path(folder.path, row["run"])) for row in batch]
            policy = load_policy(states, env.spaces, settings).to(device)
            seeds, count = [row["seed"] for row in batch], settings.n_eval_episodes
            with one_thread(), closing(env.make(seeds, count, "evaluation", device)) as envs:
                found = evaluate(policy, envs, settings, seeds)
            assert found
            for row, returns, capped in zip(batch, found.returns, found.capped, strict=True):
                row |= {"eval_return": float(returns.mean()), "eval_capped": int(capped.sum())}
        results.append(
            {
                "arm": f"{folder.manifest['algorithm']} {variant}".strip(),
                "actions": "greedy" if settings.eval_deterministic else "sampled",
                "episodes": settings.n_eval_episodes,
                "mean": mean_interval([row["eval_return"] for row in rows]),
                "runs": rows,
            }
        )
    if not any("eval_capped" in row for result in results for row in result["runs"]):
        raise UsageError(f"{folder.path} has no run with a usable checkpoint.")
    return results
