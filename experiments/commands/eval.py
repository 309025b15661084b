"""Evaluate the policies of a run folder.

With no option it replays the final evaluation. The folder is not changed.

examples:
  seedbed eval runs/hopper --episodes 100
  seedbed eval runs/pendulum --env-kwargs g=12 --deterministic false
  seedbed eval runs/tictactoe --random player_2
"""

from argparse import ArgumentParser, Namespace
from typing import Any

from seedbed.agents.settings.core import read_settings
from seedbed.experiments.commands import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_folder(parser)
    add = parser.add_argument
    add("--episodes", metavar="N", help="per run; default: as in training")
    options.add_deterministic(parser)
    add(
        "--random",
        metavar="NAME",
        help="agents or groups that act at random; or all",
        **options.MANY,
    )
    add("--backend", help="default: as in training")
    add("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    add("--json", action="store_true", help="print every run's score as JSON")


def run(arguments: Namespace) -> None:
    from seedbed.experiments.after.evaluate import evaluate_folder
    from seedbed.experiments.analysis.intervals import mean_interval
    from seedbed.experiments.figures.tables import Table
    from seedbed.experiments.launch.machines import read_device
    from seedbed.experiments.planning.reopen import env_of
    from seedbed.experiments.result import network_of, warn_of_faults
    from seedbed.experiments.storage.files import to_json
    from seedbed.experiments.storage.run_folder import RunFolder

    folder, device = RunFolder(arguments.folder.absolute()), read_device(arguments.device)
    device = "cpu" if device == "auto" else device
    given = {"n_eval_episodes": arguments.episodes, "eval_deterministic": arguments.deterministic}
    changes = read_settings({name: value for name, value in given.items() if value is not None})
    kwargs, backend = options.read_env_kwargs(arguments.env_kwargs), arguments.backend
    if backend is None and folder.manifest["backend"].startswith("mujoco"):
        backend = "auto"  # whichever of the two suits this device
    network = network_of(folder, arguments.algorithm)
    with env_of(folder, arguments.env, kwargs, backend, device) as env:
        warn_of_faults(folder)
        results = evaluate_folder(folder, env, changes, device, arguments.random, network)
    if arguments.json:
        arms = [arm | {"mean": vars(arm["mean"])} for arm in results]
        print(
            to_json(
                {"env": env.name, "backend": env.backend, "random": arguments.random, "arms": arms}
            ),
            end="",
        )
        return
    rows: list[tuple[object, ...]] = []
    for arm in results:
        scored = [run for run in arm["runs"] if "eval_capped" in run]
        counts = (f"{len(scored)} of {len(arm['runs'])}", arm["episodes"], arm["actions"])
        rows.append((arm["arm"], *counts, arm["mean"], sum(run["eval_capped"] for run in scored)))
        for name, values in _details(scored).items():
            rows.append((f"- {name}", "", "", "", mean_interval(values), ""))
    header = (env.name, "runs", "episodes each", "actions", "evaluation return", "episodes cut off")
    caption = "Mean [95% t interval] over runs. Diverged runs are left out."
    if folder.manifest.get("reward_convention"):
        caption += " Returns are the mean per agent."
    if arguments.random:
        caption += f" Random actions for: {', '.join(arguments.random)}. Any others are scored."
    if unfinished := sum(run["status"] == "interrupted" for run in folder.runs):
        caption += f" {unfinished} runs are unfinished; their latest checkpoints are used."
    print(Table(header, rows, caption).text())


def _details(runs: list[dict[str, Any]]) -> dict[str, list[float]]:
    """Each side's returns, success and cost; and against random players, how the games ended."""
    names = {"won": "share won", "lost": "share lost", "eval_success": "success"}
    names["eval_cost"] = "cost"
    found = [
        run.get("eval_returns", {}) | {name: run[key] for key, name in names.items() if key in run}
        for run in runs
    ]
    return {name: [values[name] for values in found] for name in found[0]} if found else {}
