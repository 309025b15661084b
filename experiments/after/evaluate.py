"""Evaluate a folder's policies again."""

import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from seedbed.agents.experience.evaluation import evaluate
from seedbed.agents.saving.checkpoints import read_checkpoint
from seedbed.agents.saving.trained_policy import load_policies
from seedbed.agents.self_check import fallback_warning
from seedbed.envs.errors import UsageError, unknown
from seedbed.envs.random_play import PartlyRandom
from seedbed.envs.source import EnvSource
from seedbed.envs.spaces import Spaces
from seedbed.envs.teams import roles_of, sides_of
from seedbed.experiments.analysis.intervals import mean_interval
from seedbed.experiments.launch.memory import available_bytes, bytes_per_run
from seedbed.experiments.launch.shard_loop import one_thread
from seedbed.experiments.launch.shards import MAX_CPU_RUNS
from seedbed.experiments.storage.run_folder import RunFolder, checkpoint_path


def evaluate_folder(
    folder: RunFolder,
    env: EnvSource,
    changes: dict[str, Any],
    device: str,
    random: Sequence[str],
    network: Any = None,
) -> list[dict[str, Any]]:
    """One entry per swept value. Unchanged settings replay the final evaluation's episodes.

    The agents or groups named in `random` act at random, and only the others are scored.
    """
    at_random = find_agents(env.spaces, random)
    scored = [k for k in range(env.spaces.n_agents) if k not in at_random] or at_random
    sides = {} if at_random else sides_of(env.spaces)
    results: list[dict[str, Any]] = []
    notes = list(env.notes)
    for variant, runs in folder.variants().items():
        settings = replace(folder.settings(runs[0]), **changes)
        if settings.fused and device == "cpu" and (warning := fallback_warning()):
            settings = replace(settings, fused=False)
            notes.append(warning)
        most = min(MAX_CPU_RUNS, available_bytes(device) // bytes_per_run(settings, env))
        if not most:
            raise UsageError("That many episodes at once would not fit in memory.")
        if env.one_at_a_time:
            most = 1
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
            policies = [p.to(device) for p in load_policies(states, env.spaces, settings, network)]
            seeds, count = [row["seed"] for row in batch], settings.n_eval_episodes
            with one_thread(), closing(env.make(seeds, count, "evaluation", device)) as envs:
                played = PartlyRandom(envs, at_random, seeds) if at_random else envs
                found = evaluate(policies, played, settings, seeds)
                notes += envs.notes()
            assert found
            for run, row in enumerate(batch):
                returns = found.returns_of(scored)[run]
                row["eval_return"] = float(returns.nanmean() if at_random else returns.mean())
                row["eval_capped"] = int(found.capped[run].sum())
                row |= found.signal_means(run)
                if sides:
                    means = (float(found.returns_of(x)[run].nanmean()) for x in sides.values())
                    row["eval_returns"] = dict(zip(sides, means, strict=True))
                if at_random and getattr(env.spaces, "turns", False):
                    row["won"], row["lost"] = (
                        float((x > 0).double().mean()) for x in (returns, -returns)
                    )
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
    say_notes(notes)
    return results


def say_notes(notes: Sequence[str]) -> None:
    for note in dict.fromkeys(notes):
        print(f"Note: {note}", file=sys.stderr)


def find_agents(spaces: Spaces, names: Sequence[str]) -> list[int]:
    """The places on the agent axis that agents' names, groups' names or "all" stand for."""
    places = list(range(spaces.n_agents))
    known = {"all": places} | {group.name: places[part] for group, part in roles_of(spaces)}
    known |= {agent: [place] for place, agent in enumerate(getattr(spaces, "agents", ()))}
    known.pop("", None)
    for name in names:
        if name not in known:
            raise unknown("agent or group", name, known)
    return sorted({place for name in names for place in known[name]})
