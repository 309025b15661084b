"""Learning benchmarks that are studies, and so can be stopped and continued."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from seedbed.experiments.analysis.arms import Arm, Record, labels_of, short_name
from seedbed.experiments.analysis.intervals import mean_interval
from seedbed.experiments.analysis.scores import Metric
from seedbed.experiments.benchmarks.suites.leaderboard import leaderboard_page
from seedbed.experiments.benchmarks.suites.team_learning import GAME, team_tables
from seedbed.experiments.figures.learning_curves import draw_curves
from seedbed.experiments.figures.tables import Table
from seedbed.experiments.launch.machines import Machine
from seedbed.experiments.readers.seedbed_studies import read_study_folder
from seedbed.experiments.storage.files import write_atomically
from seedbed.experiments.studies.runner import run_study
from seedbed.experiments.studies.study import plan_study
from seedbed.experiments.studies.toml_file import read_toml

# CleanRL's documentation of ppo_continuous_action.py: the mean and sd of 3 seeds, on the v4 tasks.
CLEANRL = {"Hopper-v5": (2383, 272), "Walker2d-v5": (2288, 572), "HalfCheetah-v5": (1443, 46)}
_SEARCHES = {
    "goals-tuning": ("the goal tasks' presets", "final:episode_success"),
    "leaderboard-tuning": ("the leaderboard", "auc"),
}


def study_page(
    suite: str, sizes: dict[str, int], command: str, runs: Path, out: Path | None
) -> str:
    file = Path(__file__).parents[1] / f"{suite}.toml"
    declared, text = read_toml(file)
    root = runs / "bench" / "-".join([suite, *(f"{k}={v}" for k, v in sizes.items())])
    run_study(plan_study(file, text, declared, sizes), root, command, Machine(device="cpu"))
    arms = [replace(arm, env=short_name(arm.env)) for arm in read_study_folder(root)]
    if suite in _SEARCHES:
        title, table = _SEARCHES[suite][0], _trials(arms, Metric(_SEARCHES[suite][1]))
        return f"# The search behind {title}\n\n    {command}\n\n{table.markdown()}"
    if suite == "leaderboard":
        return leaderboard_page(arms, command, out)
    if suite == "teams":
        title, tables = "Learning in teams", team_tables(arms, root)
    else:
        pages = {"mujoco": _against_cleanrl, "features": _with_and_without, "goals": _successes}
        title, *tables = pages[suite](arms)
    page = f"# {title}\n\n    {command}\n\n" + "\n".join(table.markdown() for table in tables)
    if out:
        # The mean return of a zero-sum game is always 0.
        drawn = [arm for arm in arms if arm.env != GAME and arm.integer_setting("steps", 0) > 1]
        draw_curves(drawn, "episode_success" if suite == "goals" else None).save(
            out / f"{suite}.png"
        )
        rows = [
            (
                arm.env,
                arm.label,
                run.name,
                run.status,
                last_episodes(run),
                run.scores.get("eval_return"),
            )
            for arm in arms
            for run in arm.records
        ]
        header = ("env", "arm", "seed", "status", "last_100_episodes", "eval_return")
        write_atomically(out / f"{suite}-scores.csv", Table(header, rows).csv())
        page += f"\n![Learning curves]({suite}.png)\n"
    return page


def last_episodes(record: Record, count: int = 100) -> float:
    """The mean training return over the last rows that hold `count` episodes: CleanRL's measure."""
    rows = record.table.dropna(subset="episode_return")[::-1]
    weights = np.diff(rows["episodes"].cumsum().clip(upper=count), prepend=0)
    return float(np.average(rows["episode_return"], weights=weights)) if len(rows) else np.nan


def _against_cleanrl(arms: Sequence[Arm]) -> tuple[str, Table]:
    rows = []
    for arm in arms:
        ours, (mean, sd) = mean_interval(list(map(last_episodes, arm.records))), CLEANRL[arm.env]
        outcome = "above" if ours.low > mean else "below" if ours.high < mean else "level"
        greedy = mean_interval(Metric("eval_return").scores(arm))
        finished = f"{arm.count('finished')} of {len(arm.records)}"
        rows.append((arm.env, finished, ours, f"{mean} ± {sd}", outcome, greedy))
    header = ("Env", "Seeds", "Training return", "CleanRL", "Against CleanRL", "Greedy evaluation")
    caption = (
        f"PPO with the cleanrl preset for {arms[0].settings['steps']:,} steps. The training return "
        "is each seed's last 100 episodes, then the mean [95% t interval]. CleanRL publishes the "
        'same measure at 1M steps, as the mean ± sd of 3 seeds; "level" means that its mean lies '
        "within the interval. Its runs are on the v4 tasks, with "
        "Gymnasium 0.29 and MuJoCo 2.3; these are on v5, with Gymnasium "
        f"{arms[0].facts['gymnasium version']} and MuJoCo {version('mujoco')}. v5 pays no healthy "
        "reward on the step that ends an episode, and gives both of Walker2d's feet the same "
        "friction."
    )
    return "Learning on MuJoCo", Table(header, rows, caption)


def _with_and_without(arms: Sequence[Arm]) -> tuple[str, Table]:
    rows = [
        (
            *(arm.env, arm.label, f"{arm.settings['steps']:,}", len(arm.records)),
            *(mean_interval(Metric(name).scores(arm)) for name in ("train_return", "eval_return")),
        )
        for arm in arms
    ]
    header = ("Env", "Arm", "Steps", "Seeds", "Training return, last tenth", "Greedy evaluation")
    caption = (
        "Mean [95% t interval] over seeds. BlindCartPole hides both velocities. These runs show "
        "that each feature learns; they are too few for a verdict."
    )
    return "Learning with memory, masks and images", Table(header, rows, caption)


def _successes(arms: Sequence[Arm]) -> tuple[str, Table]:
    rows = [
        (
            *(arm.env_title, arm.label, f"{arm.settings['steps']:,}", len(arm.records)),
            mean_interval(Metric("eval_success").scores(arm)),
        )
        for arm in arms
    ]
    caption = (
        "The final policy with sampled actions, as the mean [95% t interval] over seeds. The first "
        "env is Gymnasium-Robotics' own. Nothing was tuned for either."
    )
    header = ("Env", "Arm", "Steps", "Seeds", "Success rate")
    return "cppo on a foreign env and on a continuous team", Table(header, rows, caption)


def _trials(arms: Sequence[Arm], metric: Metric) -> Table:
    envs = list(dict.fromkeys(arm.env for arm in arms))
    cells = {(arm.label, arm.env): f"{metric.scores(arm).mean():.4f}" for arm in arms}
    rows = [(label, *(cells.get((label, env), "") for env in envs)) for label in labels_of(arms)]
    caption = (
        f"The {metric.title(arms)}, on seeds that no reported result uses. Each method's best "
        "trial on an env is the one that is taken."
    )
    return Table(("Trial", *envs), rows, caption)
