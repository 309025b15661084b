"""Search settings with Optuna, a batch of trials at a time."""

import importlib.util
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from seedbed.agents.settings.core import read_settings
from seedbed.agents.settings.kinds import spell
from seedbed.envs.errors import UsageError, missing_extra
from seedbed.envs.messages import note
from seedbed.experiments.analysis.intervals import mean_interval
from seedbed.experiments.catalog import schema_of
from seedbed.experiments.figures.tables import Table, one_line
from seedbed.experiments.planning.plan import find_algorithm
from seedbed.experiments.storage.files import check_writable, write_atomically
from seedbed.experiments.storage.run_folder import name_values
from seedbed.experiments.studies.search import Search
from seedbed.experiments.studies.search_record import SearchRecord, read_record
from seedbed.experiments.studies.study import Study
from seedbed.experiments.studies.trials import Trial, TrialRunner

_SHOWN = 5  # of the best trials, and of the failed ones
_RANDOM_TRIALS = 8  # before the sampler begins to use the scores


def tune(search: Search, root: Path, train: Callable[[Study], None]) -> str:
    """Write trials.csv and best.toml, and return a summary."""
    if not importlib.util.find_spec("optuna"):
        raise missing_extra("seedbed tune", "tune")
    search.check()
    check_writable(root)
    earlier = read_record(root)
    points = _points_so_far(search, earlier, root) if earlier else []
    runner = TrialRunner(search, root, train)

    trials = [Trial(number, point) for number, point in enumerate(points[: search.trials])]
    if trials:  # this trains only what they lack, and scores them by today's metric
        runner.run(trials, _record(search, points))
    if earlier:
        _say_changes(search, earlier)
    proposals = _proposals(search, trials)
    while len(trials) < search.trials:
        points += next(proposals)
        trials += [Trial(number, points[number]) for number in range(len(trials), len(points))]
        runner.run(trials, _record(search, points))

    error = trials[0].error
    if error and all(trial.error for trial in trials):
        error.add_note(f"That was with {name_values(trials[0].point)}. No trial could be trained.")
        raise error
    return _conclude(search, trials, root)


def _proposals(search: Search, trials: Sequence[Trial]) -> Iterator[list[dict[str, object]]]:
    """The new points of each batch. The caller adds them to `trials`, scored, before the next.

    The sampler is taken through the earlier batches too, so a search that was stopped goes on as
    an unbroken one would.
    """
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(
        seed=0, constant_liar=True, n_startup_trials=_RANDOM_TRIALS
    )
    optimizer = optuna.create_study(direction="maximize", sampler=sampler)
    space = search.space
    distributions = {name: allowed.distribution() for name, allowed in space.items()}
    for first in range(0, search.trials, search.batch):
        count = min(search.batch, search.trials - first)
        batch = [optimizer.ask(distributions) for _ in range(count)]
        points = [
            {name: space[name].from_optuna(asked.params[name]) for name in space} for asked in batch
        ]
        new = points[len(trials) - first :]
        if new:
            yield new
        for asked, point, trial in zip(batch, points, trials[first : first + count], strict=True):
            if trial.point == point:
                optimizer.tell(asked, trial.merit)
                continue
            # The trial was drawn under another range, batch or metric. The sampler learns from
            # what was trained, and forgets what it would have drawn today.
            optimizer.tell(asked, state=optuna.trial.TrialState.FAIL)
            params = {name: space[name].to_optuna(value) for name, value in trial.point.items()}
            optimizer.add_trial(
                optuna.trial.create_trial(
                    params=params, distributions=distributions, value=trial.merit
                )
            )


def _record(search: Search, points: Sequence[Mapping[str, object]]) -> SearchRecord:
    return SearchRecord(
        search.env,
        search.seeds,
        search.metric.name,
        search.lower_is_better,
        {name: allowed.text for name, allowed in search.space.items()},
        [{name: spell(value) for name, value in point.items()} for point in points],
    )


def _points_so_far(search: Search, earlier: SearchRecord, root: Path) -> list[dict[str, object]]:
    """The earlier trials' values. Refuses a search to which those trials could not belong."""
    remedy = "Give this search a folder of its own with --out."
    if earlier.env != search.env:
        raise UsageError(f"The search in {root} is on {earlier.env}, not {search.env}. {remedy}")
    if earlier.space.keys() != search.space.keys():
        raise UsageError(
            f"The search in {root} is over {', '.join(earlier.space)}, and this one is over "
            f"{', '.join(search.space)}. {remedy}"
        )
    schema = schema_of(find_algorithm(search.algorithm))
    points = [read_settings({n: t[n] for n in search.space}, schema) for t in earlier.trials]
    for name, allowed in search.space.items():
        for number, point in enumerate(points):
            if allowed.text != earlier.space[name] and point[name] not in allowed:
                raise UsageError(
                    f"The search in {root} is over {name}={earlier.space[name]}, and "
                    f"{name}={allowed.text} leaves out the {spell(point[name])} of its trial "
                    f"{number}. {remedy}"
                )
    return [dict(point) for point in points]


def _say_changes(search: Search, earlier: SearchRecord) -> None:
    now = _record(search, [])
    pairs = {f"the range of {name}": (earlier.space[name], now.space[name]) for name in now.space}
    for name in ("metric", "lower_is_better", "seeds"):
        pairs[f"--{name.replace('_', '-')}"] = (getattr(earlier, name), getattr(now, name))
    changes = [
        f"{what} was {spell(old)} and is now {spell(new)}"
        for what, (old, new) in pairs.items()
        if old != new
    ]
    if changes:
        text = f"{'; '.join(changes)}. The earlier trials are kept, and scored like new ones."
        if search.trials <= len(earlier.trials):
            text += f" For new ones, raise --trials above {len(earlier.trials)}."
        note(one_line(text))


def _searched_values(search: Search, trial: Trial) -> dict[str, object]:
    """The trial's values, without those of searched settings that had no effect on it."""
    used = search.settings_for(trial.point)
    return {name: value for name, value in used.items() if name in search.space}


def _trials_table(search: Search, trials: Sequence[Trial]) -> Table:
    rows = []
    for trial in trials:
        values = _searched_values(search, trial)
        cells = [_cell(values[name]) if name in values else "" for name in search.space]
        rows.append((trial.number, *cells, trial.scores.mean(), bool(trial.cause), trial.cause))
    return Table(("trial", *search.space, search.metric.name, "failed", "cause"), rows)


def _conclude(search: Search, trials: Sequence[Trial], root: Path) -> str:
    write_atomically(root / "trials.csv", _trials_table(search, trials).csv())

    failed = [trial for trial in trials if trial.cause]
    lines = [
        one_line(f"Trial {trial.number} ({name_values(trial.point)}) ranks last: {trial.cause}")
        for trial in failed[:_SHOWN]
    ]
    if len(failed) > _SHOWN:
        lines.append(f"So do {len(failed) - _SHOWN} more. {root / 'trials.csv'} has each cause.")
    ranking = sorted((trial for trial in trials if not trial.cause), key=lambda t: -t.merit)
    best = root / "best.toml"
    if not ranking:
        best.unlink(missing_ok=True)  # the winner by another metric, or on fewer seeds
        lines.append(f"Every trial failed or has no score. See {root / 'trials.csv'}.")
        return "\n".join(lines)

    write_atomically(best, search.study_file(ranking[0].point))
    top = [
        (trial.number, name_values(_searched_values(search, trial)), mean_interval(trial.scores))
        for trial in ranking[:_SHOWN]
    ]
    lines.append(
        "The best score of a search flatters its settings. For a figure to report, train them "
        f"on fresh seeds:\n  seedbed run {shlex.quote(str(best))}"
    )
    return Table(("trial", "settings", search.metric.title()), top, "\n".join(lines)).text()


def _cell(value: object) -> object:
    return value if type(value) in (int, float) else spell(value)
