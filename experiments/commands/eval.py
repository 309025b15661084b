"""Evaluate the policies of a run folder.

With no option it replays the final evaluation. The folder is not changed.

examples:
  seedbed eval runs/hopper --episodes 100
  seedbed eval runs/pendulum --env-kwargs g=12 --deterministic false
"""

from argparse import ArgumentParser, Namespace

from seedbed.agents.settings import read_settings
from seedbed.experiments.commands import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_folder(parser)
    add = parser.add_argument
    add("--episodes", metavar="N", help="per run; default: as in training")
    options.add_deterministic(parser)
    add("--backend", help="default: as in training")
    add("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    add("--json", action="store_true", help="print every run's score as JSON")


def run(arguments: Namespace) -> None:
    from seedbed.experiments.after.evaluate import evaluate_folder
    from seedbed.experiments.figures.tables import Table
    from seedbed.experiments.files import to_json
    from seedbed.experiments.run_folder import RunFolder
    from seedbed.experiments.training.resuming import env_of
    from seedbed.experiments.training.shards import read_device

    folder, device = RunFolder(arguments.folder.absolute()), read_device(arguments.device)
    given = {"n_eval_episodes": arguments.episodes, "eval_deterministic": arguments.deterministic}
    changes = read_settings({name: value for name, value in given.items() if value is not None})
    kwargs, backend = options.read_env_kwargs(arguments.env_kwargs), arguments.backend
    if backend is None and folder.manifest["backend"].startswith("mujoco"):
        backend = "auto"  # whichever of the two suits this device
    with env_of(folder, arguments.env, kwargs, backend, device) as env:
        results = evaluate_folder(folder, env, changes, device)
    if arguments.json:
        arms = [arm | {"mean": vars(arm["mean"])} for arm in results]
        print(to_json({"env": env.name, "backend": env.backend, "arms": arms}), end="")
        return
    rows = []
    for arm in results:
        scored = [run for run in arm["runs"] if "eval_capped" in run]
        counts = (f"{len(scored)} of {len(arm['runs'])}", arm["episodes"], arm["actions"])
        rows.append((arm["arm"], *counts, arm["mean"], sum(run["eval_capped"] for run in scored)))
    header = (env.name, "runs", "episodes each", "actions", "evaluation return", "episodes cut off")
    caption = "Mean [95% t interval] over runs. Diverged runs are left out."
    if unfinished := sum(run["status"] == "interrupted" for run in folder.runs):
        caption += f" {unfinished} runs are unfinished; their latest checkpoints are used."
    print(Table(header, rows, caption).text())
