"""One number for each run. The best checkpoint is never that number."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from seedbed.agents.settings.kinds import FINITE, POSITIVE
from seedbed.envs.errors import UsageError, unknown
from seedbed.envs.teams import sides_of
from seedbed.experiments.analysis.arms import Arm, Record, per_agent
from seedbed.experiments.analysis.episode_rows import Rows, is_episode_mean, rows_of

if TYPE_CHECKING:
    from seedbed.experiments.planning.plan import Job

_BINS = 100
RETURNS = ("episode_return", "eval_return")  # a side of a team adds its name to these

FEW_EPISODES = "too few training episodes ended; train for longer or with fewer envs"

# The returns of a random and of a good policy, which normalise to 0 and 1; then the worst possible.
KNOWN_RETURNS = {
    "CartPole-v1": (22.0, 500.0, 0.0),
    "Acrobot-v1": (-499.0, -80.0, -500.0),
    "Pendulum-v1": (-1230.0, -145.0, -3255.0),
    "MountainCar-v0": (-200.0, -110.0, -200.0),
    "MountainCarContinuous-v0": (-33.0, 93.0, -100.0),
}


def _mean_of_curve(rows: Rows) -> float:
    """The area under the curve, divided by its length. The first point reaches back to step 0.

    Points are first averaged within each hundredth of the run. A log of single episodes then
    scores the same as a log of their means, which weighing each episode by its length would not.
    """
    points = rows.pooled()
    steps, values, weights = points.steps, points.values, points.episodes
    if len(steps) < 2 or steps.max() <= 0:
        return float(values.mean()) if len(values) else np.nan
    bins = np.ceil(steps.clip(0) * _BINS / steps.max()).astype(np.int64)
    counts = np.bincount(bins, weights)
    used = np.flatnonzero(counts)
    means = np.bincount(bins, weights * values)[used] / counts[used]
    ends = np.zeros(len(counts))
    np.maximum.at(ends, bins, steps)
    return float(np.average(means, weights=np.diff(ends[used], prepend=0)))


def _largest(rows: Rows) -> float:
    values = rows.pooled().values
    return float(values.max()) if len(values) else np.nan


def _share_of_falls(rows: Rows) -> float:
    values = rows.pooled().values
    return float((np.diff(values) < 0).mean()) if len(values) > 1 else np.nan


def _steps_until(level: float, rows: Rows) -> float:
    """A run that never gets there scores its whole budget."""
    points = rows.pooled()
    return float(points.steps[points.values >= level].min(initial=rows.last_step))


_SUMMARIES: dict[str, tuple[Callable[[Rows], float], str]] = {
    "final": (Rows.mean_of_last_tenth, "{} over the last tenth"),
    "mean": (_mean_of_curve, "mean {} over training"),
    "max": (_largest, "largest {}"),
    "falls": (_share_of_falls, "share of logged rows in which {} falls"),
}
_UNTIL = "until="
_SHORT_NAMES = {"train_return": "final:episode_return", "auc": "mean:episode_return"}


@dataclass(frozen=True)
class Metric:
    """A score such as `eval_return`, `train_return` or `auc`; or a summary and a column.

    The summaries are `final:`, `mean:`, `max:`, `falls:` and `until=LEVEL:`.
    `log:` in front takes the base-10 logarithm, for quantities that differ by factors.
    """

    name: str

    @staticmethod
    def choose(name: str | None, arms: Sequence[Arm]) -> "Metric":
        if name is None:
            given = [{key for record in arm.records for key in record.scores} for arm in arms]
            shared = set.intersection(*(keys for keys in given if keys)) if any(given) else set()
            scored = all(
                keys or not arm.count("finished") for keys, arm in zip(given, arms, strict=True)
            )
            if scored and len(shared) > 1 and "eval_return" not in shared:
                raise UsageError(
                    f"Say which score to use, with --metric: {', '.join(sorted(shared))}."
                )
            if scored and shared:
                name = "eval_return" if "eval_return" in shared else min(shared)
        return Metric(name or "train_return")

    @property
    def is_log(self) -> bool:
        return self.name.startswith("log:")

    @property
    def is_return(self) -> bool:
        return not self.is_log and self._parts()[1] in ("eval_return", "episode_return")

    @property
    def counts_rewards(self) -> bool:
        return self._parts()[1].startswith(RETURNS)

    def title(self, arms: Sequence[Arm] = ()) -> str:
        summary, column = self._parts()
        if not summary and column == "eval_return":
            modes = {arm.facts.get("evaluation") for arm in arms}
            mode = modes.pop() if len(modes) == 1 else None
            text = f"final evaluation return ({mode})" if mode else "final evaluation return"
        elif summary == "mean" and column == "episode_return":
            text = "area under the training curve"
        elif summary.startswith(_UNTIL):
            return f"{'log10 of ' * self.is_log}steps until {column} is {summary[len(_UNTIL) :]}"
        elif self.name in {key for arm in arms for run in arm.records for key in run.scores}:
            return self.name
        else:
            template = _SUMMARIES.get(summary or "final", (None, "{}"))[1]
            text = template.format("training return" if column == "episode_return" else column)
        text = per_agent(text, arms) if column.startswith(RETURNS) else text
        return f"log10 of {text}" if self.is_log else text

    def scores(self, arm: Arm, floor: float | None = None) -> np.ndarray:
        """NaN for a run without a score. A run that failed scores `floor`, if there is one.

        A diverged run on a known env scores the worst possible return by default.
        """
        if self.is_log and floor is not None:
            floor = np.log10(POSITIVE.read("floor, for a logarithm,", floor))
        known = self.known_returns(arm)
        floors = {"interrupted": floor, "diverged": known[2] if known and floor is None else floor}
        score = self._scorer(arm) if arm.count("finished") else None
        values = [
            score(record) if score and record.status == "finished" else floors[record.status]
            for record in arm.records
        ]
        return np.array(values, np.float64)

    def lacks_episodes(self, arm: Arm) -> bool:
        """Whether a finished run has no score because too few of its episodes ended."""
        column = self._parts()[1]
        runs = [run for run in arm.records if run.status == "finished" and column in run.table]
        if not runs or not is_episode_mean(column):
            return False
        score = Metric(self.name.removeprefix("log:"))._scorer(arm)
        return any(np.isnan(score(run)) for run in runs)

    def check_logged(self, jobs: Iterable["Job"]) -> None:
        """Refuse, before any training, a metric that a job's runs would not have."""
        for job in jobs:
            scores = ["return", *(f"return_{side}" for side in sides_of(job.env.spaces))]
            scores += job.env.spaces.signals
            table = pd.DataFrame(columns=["step", *job.columns])
            blank = Record("", table, scores={f"eval_{name}": 0 for name in scores})
            self._scorer(Arm("", "", [blank], "seedbed's runs"))

    def known_returns(self, arm: Arm) -> tuple[float, float, float] | None:
        return KNOWN_RETURNS.get(arm.env_title) if self.is_return else None

    def _not_logged(self, arm: Arm, given: Sequence[str]) -> UsageError:
        summary, column = self._parts()
        if summary and self.name not in _SHORT_NAMES and arm.metrics():
            return unknown(f"metric to follow {summary}: in {arm.source}:", column, arm.metrics())
        short = [*_SHORT_NAMES] if "episode_return" in arm.metrics() else []
        choices = [*given, *short, *arm.metrics()]
        return unknown(f"metric in {arm.source}:", self.name, dict.fromkeys(choices))

    def names_a_score(self, arm: Arm) -> bool:
        """Whether this is one number for each of the arm's runs, and no column that it logs."""
        name = self.name.removeprefix("log:")
        summary, column = self._parts()
        is_given = any(name in run.scores for run in arm.records)
        return name not in arm.metrics() and (is_given or bool(summary and column in arm.metrics()))

    def _parts(self) -> tuple[str, str]:
        name = self.name.removeprefix("log:")
        summary, _, column = _SHORT_NAMES.get(name, name).rpartition(":")
        return summary, column

    def _scorer(self, arm: Arm) -> Callable[[Record], float]:
        given = sorted({name for record in arm.records for name in record.scores})
        if self.name in given:
            return lambda record: record.scores.get(self.name, np.nan)
        if self.is_log:
            inner = Metric(self.name.removeprefix("log:"))._scorer(arm)
            return lambda record: np.log10(x) if (x := inner(record)) > 0 else np.nan
        summary, column = self._parts()
        summarize: Callable[[Rows], float]
        if summary.startswith(_UNTIL):
            summarize = partial(_steps_until, FINITE.read(_UNTIL, summary.removeprefix(_UNTIL)))
        elif summary and summary not in _SUMMARIES:
            raise unknown("summary of a curve", summary, [*_SUMMARIES, f"{_UNTIL}LEVEL"])
        else:
            summarize = _SUMMARIES[summary or "final"][0]
        if column not in arm.metrics():
            raise self._not_logged(arm, given)
        return lambda run: summarize(rows_of(arm, run, column)) if column in run.table else np.nan
