"""Search settings with Optuna, a batch of trials at a time.

The sampler is seeded and training repeats exactly, so a search that is started again proposes
the same trials and finds the finished ones on disk.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from seedbed.agents.settings import Settings, read_settings
from seedbed.agents.values import spell
from seedbed.envs.errors import UsageError, missing_extra
from seedbed.experiments.analysis.intervals import mean_interval
from seedbed.experiments.analysis.scores import Metric
from seedbed.experiments.figures.tables import Table
from seedbed.experiments.files import plain, write_atomically
from seedbed.experiments.readers.seedbed_studies import read_study_folder
from seedbed.experiments.run_folder import name_values
from seedbed.experiments.studies.study import Study, plan_study, schema_of
from seedbed.experiments.training.plan import read_sweep

FIRST_SEED = 1_000_000  # counting up from 0, reported seeds cannot get this far
DEFAULT_SPACE = {
    "learning_rate": "1e-4:1e-2:log",
    "gamma": "0.9,0.95,0.98,0.99,0.995",
    "ent_coef": "1e-5:0.05:log",
}


@dataclass(frozen=True)
class Search:
    base: Mapping[str, Any]  # a study's declaration, with one algorithm and one env
    space: Mapping[str, str]  # LOW:HIGH, LOW:HIGH:log or A,B,C for each setting
    metric: Metric
    lower_is_better: bool
    trials: int
    batch: int


def tune(search: Search, root: Path, train: Callable[[Study], None]) -> str:
    """Write trials.csv and best.toml, and return a summary."""
    try:
        import optuna
    except ImportError:
        raise missing_extra("seedbed tune", "tune") from None
    schema = schema_of(search.base)
    space = {name: _distribution(optuna, schema, name, x) for name, x in search.space.items()}
    if both := space.keys() & search.base.keys():
        raise UsageError(f"{min(both)} is both set and searched; choose one.")
    search.metric.check_logged(plan_study(Path("search"), "", search.base).jobs)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=0, constant_liar=True, n_startup_trials=8)
    optimizer = optuna.create_study(direction="maximize", sampler=sampler)

    base = dict(search.base)
    [algorithm] = base.pop("algorithms")
    points: list[dict[str, Any]] = []
    scores, merits = [], []
    while len(points) < search.trials:
        batch = [
            optimizer.ask(space) for _ in range(min(search.batch, search.trials - len(points)))
        ]
        points += [read_settings(_rounded(trial.params), schema) for trial in batch]
        arms = {f"trial-{n}": {"algorithm": algorithm, **point} for n, point in enumerate(points)}
        train(plan_study(Path("search"), "", base | {"arms": arms}))
        for trial, arm in zip(batch, read_study_folder(root)[-len(batch) :], strict=True):
            scores.append(search.metric.scores(arm))
            merit = scores[-1].mean() * (-1 if search.lower_is_better else 1)
            # A setting on which any seed fails ranks last.
            failed = arm.count("finished") < len(arm.records) or not np.isfinite(merit)
            merits.append(-np.inf if failed else merit)
            optimizer.tell(trial, merits[-1])

    header = ("trial", *space, search.metric.name, "failed")
    rows = [
        (n, *map(_cell, point.values()), score.mean(), merit == -np.inf)
        for n, (point, score, merit) in enumerate(zip(points, scores, merits, strict=True))
    ]
    write_atomically(root / "trials.csv", Table(header, rows).csv())
    ranking = sorted(
        (n for n in range(len(points)) if merits[n] > -np.inf), key=lambda n: -merits[n]
    )
    if not ranking:
        return f"Every trial had a run that diverged or has no score. See {root / 'trials.csv'}."
    best = root / "best.toml"
    write_atomically(best, _study_file(search.base, points[ranking[0]]))
    top = [(n, name_values(points[n]), mean_interval(scores[n])) for n in ranking[:5]]
    caption = (
        "The best score of a search flatters its settings. For a figure to report, train them "
        f"on fresh seeds:\n  seedbed run {best}"
    )
    return Table(("trial", "settings", search.metric.title()), top, caption).text()


def _distribution(optuna: Any, schema: type[Settings], name: str, text: str) -> Any:
    if ":" not in text:
        choices = read_sweep({name: text.split(",")}, schema)[name]
        return optuna.distributions.CategoricalDistribution([spell(c) for c in choices])
    ends = text.removesuffix(":log").split(":")
    low, high, *_ = [read_settings({name: end}, schema)[name] for end in ends * 2]
    log, numeric = text.endswith(":log"), {type(low), type(high)} in ({int}, {float})
    if len(ends) != 2 or not numeric or low >= high or (log and low <= 0):
        raise UsageError(
            f"Cannot search {name} over {text!r}. Give LOW:HIGH, LOW:HIGH:log (above 0) or A,B,C."
        )
    kinds = optuna.distributions
    return (kinds.IntDistribution if type(low) is int else kinds.FloatDistribution)(low, high, log)


def _rounded(params: Mapping[str, Any]) -> dict[str, Any]:
    """To digits that one can quote, and that another machine's rounding will not change."""
    return {k: float(f"{v:.4g}") if isinstance(v, float) else v for k, v in params.items()}


def _cell(value: Any) -> Any:
    return value if type(value) in (int, float) else spell(value)


def _study_file(base: Mapping[str, Any], best: Mapping[str, Any]) -> str:
    def toml(key: str, value: Any) -> str:
        if isinstance(value, dict):
            return (
                "{" + ", ".join(f"{json.dumps(k)} = {toml(k, v)}" for k, v in value.items()) + "}"
            )
        if key in ("algorithms", "envs") and ".py:" in value[0]:  # this file lies elsewhere
            value = [str(Path(value[0]).absolute())]
        return json.dumps("none" if value is None else plain(value), ensure_ascii=False)

    values = {key: value for key, value in base.items() if key != "first_seed" and value != {}}
    values |= {**best, "seeds": 32, "out": "fresh-seeds"}
    return "".join(f"{key} = {toml(key, value)}\n" for key, value in values.items())
