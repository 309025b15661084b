"""Tables of each arm's mean score on each env, for a paper and for a spreadsheet."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from seedbed.envs.errors import UsageError
from seedbed.experiments.analysis.arms import Arm, labels_of
from seedbed.experiments.analysis.games.opponents import unlike_opponents
from seedbed.experiments.analysis.info_columns import check_info_metric
from seedbed.experiments.analysis.intervals import Interval, mean_interval
from seedbed.experiments.analysis.mixes import mixes_in
from seedbed.experiments.analysis.readings import reading_notes
from seedbed.experiments.analysis.selection import Selection
from seedbed.experiments.analysis.statistics import mean_difference
from seedbed.experiments.figures.canvas.legends import counts_sentence, run_counts, usual_count
from seedbed.experiments.figures.digits import decimals_for
from seedbed.experiments.figures.scoring import Scoring, count_failed, describe_scores
from seedbed.experiments.figures.tables import Bold, Table

ROWS = ("arms", "envs")
BOLD = ("best", "ties", "none")
_NOT_RUN = "\N{EN DASH}"
_UNUSUAL = "†"  # marks a cell with another number of runs than most, or with failed ones


@dataclass(frozen=True)
class TableStyle:
    """`seedbed.table` describes each."""

    rows: str = "arms"
    bold: str = "best"
    lower_is_better: Collection[str] = ()  # metrics
    digits: int | None = None
    math: bool = False
    selection: Selection = field(default_factory=Selection)
    # For a check rather than a paper: each cell has both ends of its interval, and its counts.
    is_detailed: bool = False


@dataclass(frozen=True)
class _Score:
    """Of one arm on one env, by one metric."""

    arm: Arm
    scoring: Scoring
    runs: np.ndarray  # [run]: of those that have a score

    @property
    def mean(self) -> Interval:
        return mean_interval(self.runs)

    @property
    def ends(self) -> Interval:
        """As `mean`, for showing both ends and not a half-width."""
        return self.scoring.mean(self.arm)

    @property
    def counts(self) -> str:
        unscored = self.scoring.count_unscored(self.arm)
        return run_counts([self.arm]) + (f", {unscored} without a score" if unscored else "")


class ScoreTable:
    def __init__(self, arms: Sequence[Arm], scorings: Sequence[Scoring], style: TableStyle) -> None:
        self._arms = arms
        self._scorings = scorings
        self._style = style
        self._shown = style.selection.shown
        self._scores = [score for scoring in scorings for score in _scores_of(arms, scoring)]

    def numbers(self) -> Table:
        """With one number to a cell."""
        rows = []
        for score in self._scores:
            arm, mean = score.arm, score.ends
            what = (self._shown(arm.env_title), self._shown(arm.label), score.scoring.metric.name)
            failed = count_failed(arm)
            rows.append((*what, failed, mean.estimate, mean.low, mean.high, len(score.runs)))
        return Table(("env", "arm", "metric", "failed", "mean", "ci95_low", "ci95_high", "n"), rows)

    def table(self) -> Table:
        style = self._style
        envs = list(style.selection.by_env(self._arms))
        labels = labels_of(self._arms)
        is_by_arm = style.rows == "arms"
        rivals: dict[tuple[str, str], list[_Score]] = {}
        for score in self._scores:
            rivals.setdefault((score.arm.env_title, score.scoring.metric.name), []).append(score)
        usual = usual_count(self._counts())
        cells: dict[tuple[str, str, str], str] = {}  # by row, column and metric
        for (env, metric), scores in rivals.items():
            for label, cell in self._cells(scores, usual).items():
                cells[(label, env, metric) if is_by_arm else (env, label, metric)] = cell

        rows, groups = (labels, envs) if is_by_arm else (envs, labels)
        filled = {key[1:] for key in cells}
        columns = [(g, s) for g in groups for s in self._scorings if (g, s.metric.name) in filled]
        absent = "" if style.is_detailed else _NOT_RUN
        body = [
            (self._shown(row), *(cells.get((row, g, s.metric.name), absent) for g, s in columns))
            for row in rows
        ]
        corner = "Arm" if is_by_arm else "Env"
        header = [corner, *(self._shown(group) for group, _ in columns)]
        above: list[str] = []
        if len(self._scorings) > 1:
            above = ["", *header[1:]]
            header = [corner, *(self._heading(scoring) for _, scoring in columns)]
        caption = self._caption([cell for row in body for cell in row[1:]])
        return Table(header, body, caption, above, not style.is_detailed, style.math)

    def notes(self) -> list[str]:
        """Only the user knows whether more of their own column is better, so a guess is said."""
        guessed = [
            scoring.metric.name
            for scoring in self._scorings
            if not scoring.metric.is_better_when_higher and not self._is_lower_better(scoring)
        ]
        if self._style.bold == "none" or not guessed:
            return []
        return [
            f"The table takes a higher {' or '.join(guessed)} as better. If that is wrong, name "
            "the metric after --lower-is-better, or use --bold none."
        ]

    def _cells(self, scores: Sequence[_Score], usual: str | None) -> dict[str, str]:
        """By label, for one env and one metric. They have the same number of decimals."""
        style = self._style
        decimals = decimals_for([score.mean for score in scores])
        decimals = decimals if style.digits is None else style.digits
        bold = self._bold(scores, decimals)
        cells = {}
        for score in scores:
            mean = score.mean
            if style.is_detailed:
                text = f"{score.ends}, {run_counts([score.arm])}"
            else:
                text = f"{mean.estimate:z.{decimals}f}" if len(score.runs) else "n/a"
                text += f" ± {mean.width / 2:.{decimals}f}" if np.isfinite(mean.width) else ""
                text += "" if score.counts == usual else _UNUSUAL
            cells[score.arm.label] = Bold(text) if score.arm.label in bold else text
        return cells

    def _bold(self, scores: Sequence[_Score], decimals: int) -> set[str]:
        style = self._style
        scoring = scores[0].scoring
        scored = [score for score in scores if len(score.runs)]
        has_no_direction = style.is_detailed and not scoring.metric.is_return
        if style.bold == "none" or has_no_direction or len(scores) < 2 or not scored:
            return set()
        if unlike_opponents(scoring.metric, [score.arm for score in scores]):
            return set()
        sign = -1 if self._is_lower_better(scoring) else 1
        best = max(scored, key=lambda score: sign * score.mean.estimate)

        def is_level(score: _Score) -> bool:
            ours, theirs = score.mean.estimate, best.mean.estimate
            if ours == theirs or style.is_detailed:
                return ours == theirs
            if f"{ours:z.{decimals}f}" == f"{theirs:z.{decimals}f}":
                return True
            gap = mean_difference(best.runs, score.runs, level=0.95).interval
            return style.bold == "ties" and gap.low <= 0 <= gap.high

        return {score.arm.label for score in scored if is_level(score)}

    def _is_lower_better(self, scoring: Scoring) -> bool:
        metric = scoring.metric
        return metric.is_better_when_lower or metric.name in self._style.lower_is_better

    def _heading(self, scoring: Scoring) -> str:
        arrow = " ↓" if self._is_lower_better(scoring) else " ↑"
        return self._shown(scoring.metric.name) + ("" if self._style.bold == "none" else arrow)

    def _counts(self) -> Mapping[str, str]:
        """By the name of each cell, or of its arm if all of that arm's cells have the same."""
        by_arm: dict[str, dict[str, str]] = {}
        for score in self._scores:
            name = f"{self._shown(score.arm.label)} on {self._shown(score.arm.env_title)}"
            known = by_arm.setdefault(self._shown(score.arm.label), {})
            known[name] = max(known.get(name, ""), score.counts, key=len)
        counts: dict[str, str] = {}
        for label, cells in by_arm.items():
            distinct = set(cells.values())
            counts |= {label: distinct.pop()} if len(distinct) == 1 else cells
        return counts

    def _caption(self, cells: Sequence[str]) -> str:
        style = self._style
        arms = self._arms
        titles = [self._definition(scoring) for scoring in self._scorings]
        interval = "[95% t interval]" if style.is_detailed else "± half of its 95% t interval"
        if len(titles) == 1:
            sentences = [f"{titles[0]}: mean over runs {interval}."]
        else:
            sentences = [f"Mean over runs {interval}.", f"{'; '.join(titles)}."]
        if any(isinstance(cell, Bold) for cell in cells):
            sentences.append(self._bolding_rule())
        if not style.is_detailed:
            counts = counts_sentence(self._counts(), "cell")
            is_marked = any(cell.endswith(_UNUSUAL) for cell in cells)
            sentences.append(f"{counts[:-1]}, as {_UNUSUAL} marks." if is_marked else counts)
            if _NOT_RUN in cells:
                sentences.append("A dash: not run, or not measured.")
        having = [[x.arm for x in self._scores if x.scoring is one] for one in self._scorings]
        sentences += describe_scores(list(zip(self._scorings, having, strict=True)))
        sentences += [*(mix.text for mix in mixes_in(arms)), *reading_notes(arms)]
        return " ".join(dict.fromkeys(sentences))

    def _definition(self, scoring: Scoring) -> str:
        name = scoring.metric.name
        title = scoring.title(self._arms)
        meaning = f"the {title[0].lower()}{title[1:]}"
        if len(self._scorings) > 1:
            return f"{self._shown(name)} is {meaning}"
        return title if self._shown(name) == name else f"{self._shown(name)} ({meaning})"

    def _bolding_rule(self) -> str:
        directions = {self._is_lower_better(scoring) for scoring in self._scorings}
        best = "best" if len(directions) > 1 else "lowest" if True in directions else "highest"
        where = "in a column"
        if self._style.rows == "envs":
            where = "in a row" if len(self._scorings) == 1 else "on an env"
        if self._style.bold == "ties":
            return (
                f"Bold is the {best} mean {where}, and any that Welch's t test at 95% does not "
                "tell from it, without a correction for the number of tests."
            )
        return f"Bold is the {best} mean {where}, which is not a test."


def _scores_of(arms: Sequence[Arm], scoring: Scoring) -> list[_Score]:
    """Of the arms that have the metric, as only some envs report success. Some arm must have it."""
    check_info_metric(scoring.metric.name.rpartition(":")[2], arms)
    scores = []
    errors = []
    for arm in arms:
        try:
            scores.append(_Score(arm, scoring, scoring.scores(arm)))
        except UsageError as error:
            errors.append(error)
    if errors and not any(score.arm.count("finished") for score in scores):
        raise errors[0]
    return scores
