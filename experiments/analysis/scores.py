"""One number for each run. A best checkpoint counts only by episodes that did not choose it."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from seedbed.agents.settings.kinds import FINITE, POSITIVE
from seedbed.envs.errors import UsageError, unknown
from seedbed.experiments.analysis import held_out
from seedbed.experiments.analysis.arms import (
    RESULT_COLUMN,
    Arm,
    Record,
    learning_teams,
    on_datasets,
    per_agent,
    refuse_unshared_column,
)
from seedbed.experiments.analysis.curves.episode_rows import (
    is_episode_mean,
    rows_of,
    rows_over_budget,
)
from seedbed.experiments.analysis.curves.summaries import FALLS_BY, SUMMARIES, UNTIL, summarizer
from seedbed.experiments.analysis.info_columns import check_info_metric, info_key
from seedbed.experiments.storage.records import EVALUATED

# The return of only some of an env's agents has their name after one of these.
RETURNS = ("episode_return", "eval_return", "test_return", "best_return")
SUCCESSES = ("episode_success", "eval_success", "test_success", "best_success")
_COSTS = ("episode_cost", "test_cost", "eval_cost", "best_cost")
_OF_EPISODES = ("episode", "eval_", "test_", "best_", "info_")
_IN_WORDS = {"episode_return": "training return", "test_return": "test return"}

FEW_EPISODES = "too few training episodes ended; train for longer or with fewer envs"


class KnownReturns(NamedTuple):
    random: float  # of a random policy, which normalises to 0
    good: float  # of a good policy, which normalises to 1
    worst: float  # the worst possible, which a diverged run scores


KNOWN_RETURNS = {
    "CartPole-v1": KnownReturns(22.0, 500.0, 0.0),
    "Acrobot-v1": KnownReturns(-499.0, -80.0, -500.0),
    "Pendulum-v1": KnownReturns(-1230.0, -145.0, -3255.0),
    "MountainCar-v0": KnownReturns(-200.0, -110.0, -200.0),
    "MountainCarContinuous-v0": KnownReturns(-33.0, 93.0, -100.0),
}

_THRESHOLD = re.compile(r"(?P<side>at_least|at_most)=(?P<level>[^:]*):(?P<metric>.+)")
_SHORT_NAMES = {"train_return": "final:episode_return", "auc": "mean:episode_return"}


@dataclass(frozen=True)
class Metric:
    """How a run becomes one number. Its name is one of these:

    - a score that the run was given, such as `eval_return`;
    - `SUMMARY:COLUMN`, where the summary is `final`, `mean`, `max`, `falls`,
      `falls=TOLERANCE`, `summed_falls` or `until=LEVEL`. A column alone means `final`;
    - `train_return` or `auc`, which are short for the `final` and the `mean` of `episode_return`;
    - any of those after `log:`, for the base-10 logarithm of a quantity that differs by factors;
    - any of those after `at_least=LEVEL:` or `at_most=LEVEL:`, for 1 if the run passes and else 0.
    """

    name: str

    @staticmethod
    def choose(name: str | None, arms: Sequence[Arm]) -> "Metric":
        """The named metric. By default a score that all arms have, or else `train_return`."""
        if name is None:
            name = _shared_score(arms)
        return Metric(name or "train_return")

    @property
    def is_log(self) -> bool:
        return self.name.startswith("log:")

    @property
    def is_share(self) -> bool:
        """Whether each run passes or fails, so that an arm's mean is the share that pass."""
        return bool(_THRESHOLD.fullmatch(self.name))

    @property
    def is_until(self) -> bool:
        return not self.is_share and self._summary.startswith(UNTIL)

    @property
    def counts_steps(self) -> bool:
        """Whether it is made from a number of steps, in whatever way."""
        return self._summary.startswith(UNTIL)

    @property
    def is_level(self) -> bool:
        """Whether it is in the units of its column or score."""
        return (
            not self.is_log and not self.is_share and self._summary in ("", "final", "mean", "max")
        )

    @property
    def is_final(self) -> bool:
        """Whether it is a level at the end of training."""
        return self.is_level and self._summary in ("", "final")

    @property
    def is_area(self) -> bool:
        """Whether it averages a return or a success over training, and so grows with the budget."""
        return self._summary == "mean" and self.is_performance

    @property
    def is_return(self) -> bool:
        """Whether it is taken from an env's whole return, without a logarithm."""
        return not self.is_log and not self.is_share and self._column in RETURNS

    @property
    def is_success(self) -> bool:
        return self.is_level and self._column in SUCCESSES

    @property
    def is_within_0_and_1(self) -> bool:
        """Whether it is a share of runs, of episodes or of games."""
        is_of_games = self.is_level and bool(RESULT_COLUMN.fullmatch(self._column))
        return self.is_share or self.is_success or is_of_games

    @property
    def is_of_all_agents(self) -> bool:
        """Whether it is made from the mean return of all agents, in whatever way."""
        return self._column in RETURNS

    @property
    def side(self) -> str:
        """The agents whose return it is made from. Empty for all, and for any other metric."""
        whole, _, side = self._column.partition("_return_")
        return side if f"{whole}_return" in RETURNS else ""

    @property
    def is_of_episodes(self) -> bool:
        """Whether it tells how episodes went, and so depends on everyone who played in them."""
        return self._column.startswith(_OF_EPISODES) or self._column in ("won", "lost")

    @property
    def is_performance(self) -> bool:
        """Whether it is made from a return or a success, in whatever way."""
        return self._column in (*RETURNS, *SUCCESSES)

    @property
    def is_better_when_higher(self) -> bool:
        """Whether that is known, as for the level of a return or a success."""
        return self.is_level and (self.is_performance or bool(self.side))

    @property
    def is_better_when_lower(self) -> bool:
        """As for a cost, lost games, exploitability, and the steps until a level is reached."""
        if self.is_share:  # of the runs that pass, whatever the test
            return False
        is_loss = self._column.endswith("exploitability") or "_losses_" in self._column
        return self.is_until or self._column in _COSTS or is_loss

    @property
    def at_the_end(self) -> "Metric":
        """The final level of the same column or score."""
        return Metric(self._column)

    @property
    def curve(self) -> str:
        """The logged column that shows how this metric came about."""
        return re.sub(r"^(eval|best)_(?=return$|success$)", "episode_", self._column)

    @property
    def counts_rewards(self) -> bool:
        """Whether it depends on how rewards are counted."""
        return self._column.startswith(RETURNS)

    @property
    def is_of_tests(self) -> bool:
        """Whether it comes from the tests during training, or from the policy that they chose."""
        return self._column.startswith(held_out.PREFIXES)

    def title(self, arms: Sequence[Arm] = ()) -> str:
        """The metric in words, for an axis or a caption."""
        if threshold := _THRESHOLD.fullmatch(self.name):
            inner = Metric(threshold["metric"]).title(arms)
            side = threshold["side"].replace("_", " ")
            return f"share of runs whose {inner} is {side} {threshold['level']}"
        summary = self._summary
        column = self._column
        prefix = "log10 of " if self.is_log else ""
        if not summary and column == "eval_return":
            modes = {arm.facts.get("evaluation") for arm in arms}
            mode = modes.pop() if len(modes) == 1 else None
            text = f"final evaluation return ({mode})" if mode else "final evaluation return"
        elif not summary and column == "best_return":
            text = "return of the best policy"
        elif summary == "mean" and column == "episode_return":
            text = "area under the training curve"
        elif summary.startswith(UNTIL):
            unit = "samples" if arms and all(on_datasets([arm]) for arm in arms) else "steps"
            return f"{prefix}{unit} until {column} is {summary.removeprefix(UNTIL)}"
        elif summary.startswith(FALLS_BY):
            tolerance = summary.removeprefix(FALLS_BY)
            return f"{prefix}share of logged rows in which {column} falls by over {tolerance}"
        elif self.name.startswith("eval_return_") and any(map(learning_teams, arms)):
            text = f"final evaluation return of {self.side}"
        elif any(self.name in arm.score_names() for arm in arms):
            return self.name
        else:
            text = _IN_WORDS.get(column, column)
            if known := SUMMARIES.get(summary or "final"):
                text = known.title.format(text)
        return prefix + (per_agent(text, arms) if self.counts_rewards else text)

    def scores(self, arm: Arm, floor: float | None = None) -> np.ndarray:
        """Each run's score.

        Args:
            arm: the runs.
            floor: the score of a run that diverged or was interrupted, or was stopped before it
                had one, before any logarithm. Without a floor, a diverged run on a known env scores
                the worst possible return, and under a threshold it fails. A largest value that
                is infinite gets the floor too.

        Returns:
            [run], with NaN for a run that has no score.
        """
        if self.is_log and floor is not None:
            floor = np.log10(POSITIVE.read("floor, for a logarithm,", floor))
        known = self.known_returns(arm)
        floors = {"interrupted": floor, "diverged": floor, "stopped": floor, "finished": None}
        if known and floor is None:
            floors["diverged"] = known.worst
        if self.is_share and floor is None:
            floors["diverged"] = 0.0
        own = self.own_scores(arm)
        if floor is not None:
            own = np.where(np.isposinf(own), floor, own)
        instead = np.array([floors[record.status] for record in arm.records], np.float64)
        return np.where(np.isnan(own), instead, own)

    def own_scores(self, arm: Arm) -> np.ndarray:
        """As `scores`, without any floor."""
        if not _has_evaluated(arm):
            return np.full(len(arm.records), np.nan)
        score = self._scorer(arm)
        values = [score(run) if run.status in EVALUATED else np.nan for run in arm.records]
        return np.array(values, np.float64)

    def count_never_arrived(self, arm: Arm) -> int:
        """Under `until=`, the finished runs that never reached the level. They score the budget."""
        if not self.is_until or self.name in arm.score_names():
            return 0
        level = float(self._summary.removeprefix(UNTIL))
        runs = [run for run in arm.records if run.status == "finished"]
        curves = (rows_of(arm, run, self._column).pooled().values for run in runs)
        return sum(not (values >= level).any() for values in curves)

    def lacks_episodes(self, arm: Arm) -> bool:
        """Whether a finished run has no score because too few of its episodes ended."""
        column = self._column
        runs = [run for run in arm.records if run.status == "finished" and column in run.table]
        if not runs or not is_episode_mean(column):
            return False
        score = Metric(self._bare_name)._scorer(arm)
        return any(np.isnan(score(run)) for run in runs)

    def is_of_evaluated_info(self, arm: Arm) -> bool:
        """Whether it scores a key that the arm logs, for its final policy or for its best."""
        policy, _, column = self.name.partition("_")
        is_evaluated = policy == "eval" or (policy == "best" and arm.settings.get("keep_best"))
        return bool(is_evaluated and info_key(arm, column))

    def check_logged(self, jobs: Iterable[held_out.PlannedRuns]) -> None:
        """Refuse, before any training, a metric that a job's runs would not have."""
        for job in jobs:
            table = pd.DataFrame(columns=["step", *job.columns, *held_out.columns_of_tests(job)])
            blank = Record("", table, scores=dict.fromkeys(held_out.scores_of(job), 0))
            self._scorer(
                Arm("", "", [blank], "seedbed's runs", settings=vars(job.runs[0].settings))
            )

    def check_shared(self, arms: Sequence[Arm]) -> None:
        """Refuse a summary of a column that some of these arms log and others do not."""
        names = {self.name, self._bare_name}
        summarized = [arm for arm in arms if _has_evaluated(arm) and not names & arm.score_names()]
        held_out.refuse_untested(self._column, summarized)
        refuse_unshared_column(self._column, summarized)
        check_info_metric(self._column, arms)

    def known_returns(self, arm: Arm) -> KnownReturns | None:
        """The env's built-in anchors and floor, if the metric is in the units of its return."""
        return KNOWN_RETURNS.get(arm.env_title) if self.is_return_of_env(arm) else None

    def is_return_of_env(self, arm: Arm) -> bool:
        """Whether it is in the units of the return of the env that `arm.env_title` names."""
        is_other_env = self.is_of_tests and held_out.own_test_arguments(arm)
        return self.is_return and self.is_level and not is_other_env

    def names_a_score(self, arm: Arm) -> bool:
        """Whether this is one number for each of the arm's runs, and no column that it logs."""
        if self._bare_name in arm.metrics():
            return False
        summarizes_a_column = bool(self._summary) and self._column in arm.metrics()
        return summarizes_a_column or self._bare_name in arm.score_names()

    @property
    def _bare_name(self) -> str:
        """Without a threshold or a logarithm."""
        threshold = _THRESHOLD.fullmatch(self.name)
        return (threshold["metric"] if threshold else self.name).removeprefix("log:")

    @property
    def long_name(self) -> str:
        """Without a threshold or a logarithm, and with a short name spelt out."""
        return _SHORT_NAMES.get(self._bare_name, self._bare_name)

    @property
    def _summary(self) -> str:
        """The SUMMARY of SUMMARY:COLUMN; empty if the name has none."""
        return self.long_name.rpartition(":")[0]

    @property
    def _column(self) -> str:
        return self.long_name.rpartition(":")[2]

    def _scorer(self, arm: Arm) -> Callable[[Record], float]:
        """The function that scores an evaluated run. It is refused if the arm lacks the metric."""
        # A logged key has its score even if no episode gave a number, so that all runs lack it.
        if self.name in arm.score_names() or self.is_of_evaluated_info(arm):
            return lambda run: run.scores.get(self.name, np.nan)
        if threshold := _THRESHOLD.fullmatch(self.name):
            score = Metric(threshold["metric"])._scorer(arm)
            level = FINITE.read(f"{threshold['side']}=", threshold["level"])
            sign = 1 if threshold["side"] == "at_least" else -1
            return lambda run: float(np.heaviside(sign * (score(run) - level), 1))  # keeps NaN
        if self.is_log:
            score = Metric(self._bare_name)._scorer(arm)
            return lambda run: _log10(score(run))
        summarize = summarizer(self._summary or "final")
        column = self._column
        if column not in arm.metrics():
            held_out.refuse_untested(column, [arm])
            raise self._not_logged(arm)

        # A run whose episodes stay short ends at an early step, which must not pass for speed.
        has_idle_steps = self.is_until and arm.plays_whole_episodes()
        budget = arm.integer_setting("steps", 0) if has_idle_steps else 0

        def of_curve(run: Record) -> float:
            if column not in run.table:
                return np.nan
            if self._summary == "max" and np.isposinf(run.table[column]).any():
                return np.inf  # `rows_of` would leave it out, and so flatter the run
            rows = (rows_of if self.is_until else rows_over_budget)(arm, run, column)
            if run.status != "stopped":
                return summarize(replace(rows, last_step=max(rows.last_step, budget)))
            # Of a curve that was cut short, only the step at which it reached a level is known.
            step = summarize(replace(rows, last_step=np.inf)) if self.is_until else np.inf
            return step if np.isfinite(step) else np.nan

        return of_curve

    def _not_logged(self, arm: Arm) -> UsageError:
        columns = arm.metrics()
        if "imitation_loss" in columns and self._column.startswith("episode_"):
            return UsageError(
                f"Cloning plays no episodes in training, so there is no {self.name} in "
                f"{arm.source}. Use eval_return, or with n_evals test_return."
            )
        if self._summary and self.name not in _SHORT_NAMES and columns:
            kind = f"metric to follow {self._summary}: in {arm.source}:"
            return unknown(kind, self._column, columns)
        short_names = list(_SHORT_NAMES) if "episode_return" in columns else []
        choices = [*sorted(arm.score_names()), *short_names, *columns]
        return unknown(f"metric in {arm.source}:", self.name, choices)


def _has_evaluated(arm: Arm) -> bool:
    return any(record.status in EVALUATED for record in arm.records)


def _shared_score(arms: Sequence[Arm]) -> str | None:
    """The score that the arms all have. An arm in which no run finished need not have any."""
    if any(_has_evaluated(arm) and not arm.score_names() for arm in arms):
        return None
    given = [arm.score_names() for arm in arms if arm.score_names()]
    shared = set.intersection(*given) if given else set()
    if "eval_return" in shared:
        return "eval_return"
    if len(shared) > 1:
        raise UsageError(f"Say which score to use, with --metric: {', '.join(sorted(shared))}.")
    return min(shared, default=None)


def _log10(score: float) -> float:
    return np.log10(score) if score > 0 else np.nan
