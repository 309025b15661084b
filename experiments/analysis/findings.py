"""Answer questions about arms: a row for each env, and one for all of them together."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from seedbed.envs.reading import LENGTH, REWARD, WAYS
from seedbed.experiments.analysis import progress, statistics, verdicts
from seedbed.experiments.analysis.ancestors import ancestor_warnings
from seedbed.experiments.analysis.arms import (
    CONVENTION,
    TRAINING_ENV,
    UNKNOWN_ENV,
    Arm,
    describe_unlike_steps,
    shares_runs,
    short_name,
)
from seedbed.experiments.analysis.cautions import (
    about_direction,
    about_learning,
    budgets_differ,
    describe_stops,
    mismatches,
)
from seedbed.experiments.analysis.games.opponents import unlike_opponents
from seedbed.experiments.analysis.held_out import describe_tests
from seedbed.experiments.analysis.intervals import Interval
from seedbed.experiments.analysis.mixes import ACCEPT, Mix, mixes_in
from seedbed.experiments.analysis.pairs import Pair, pairs_of
from seedbed.experiments.analysis.question import Question, for_env
from seedbed.experiments.analysis.readings import reading_differences
from seedbed.experiments.analysis.scores import FEW_EPISODES, Metric

ALL_ENVS = "all (normalised IQM)"
NO_VARIATION = (
    "the scores do not vary; at a ceiling use the metric auc, and for until= raise n_logs"
)
_OPPOSITES = {verdicts.SUPPORTED, verdicts.CONTRADICTED}


@dataclass(frozen=True)
class ArmSummary:
    """One arm's part in a row: counts of its runs, and averages of those that have a score."""

    planned: int
    diverged: int
    interrupted: int
    scored: int
    mean: float
    iqm: float
    stopped: int = 0  # early, by a callback
    collapsed: int = 0  # finished, but lost half of what they had gained
    never_arrived: int = 0  # at the level of an `until=` metric


@dataclass(frozen=True)
class Row:
    """The comparison on one env, or on all together."""

    env: str
    a: ArmSummary
    b: ArmSummary | None  # None for a fixed number
    difference: Interval  # positive where it favours A
    probability_of_improvement: float
    margin: float | None
    verdict: str | None = None
    reason: str | None = None  # why there is no verdict
    size: str | None = None  # how a gain compares with the margin
    seeds_needed: int | None = None


@dataclass(frozen=True)
class Finding:
    """The answer to one question."""

    question: Question
    metric_title: str
    level: float  # of each interval, after the correction
    rows: Sequence[Row]
    warnings: Sequence[str]
    pairs: Sequence[Pair]  # of each row but the aggregate

    @property
    def deciding(self) -> Sequence[Row]:
        """The rows on which the verdict rests: the aggregate if there is one, or else all."""
        return self.rows[-1:] if self.rows[-1].env == ALL_ENVS else self.rows

    @property
    def verdict(self) -> str | None:
        return verdicts.all_of(row.verdict for row in self.deciding)


@dataclass(frozen=True)
class _Samples:
    """The scores that enter a row. Each arm has an array [run] for each env."""

    a: statistics.Strata
    b: statistics.Strata
    margin: float | None  # in the same units
    is_paired: bool
    envs: Sequence[str]  # their ids, which repeat in a sweep over an env's argument

    @property
    def fewest(self) -> int:
        return min(map(len, (*self.a, *self.b)))

    def in_order(self, question: Question) -> tuple[statistics.Strata, statistics.Strata]:
        """The first less the second is positive where it favours A."""
        return (self.b, self.a) if question.lower_is_better else (self.a, self.b)


def answer(questions: Sequence[tuple[Question, Sequence[Arm]]], level: float) -> list[Finding]:
    """Answer each question about its arms.

    Args:
        questions: each with the arms among which its A and B are found by their labels.
        level: the probability that all intervals hold together. Bonferroni's correction counts
            every row of every finding.
    """
    asked = [(question, arms, pairs_of(question, arms)) for question, arms in questions]
    n_rows = 0
    for question, _, pairs in asked:
        n_rows += len(pairs) + 1 if _aggregates(question, pairs) else len(pairs)
    row_level = statistics.bonferroni(level, n_rows)
    findings = []
    for question, arms, pairs in asked:
        finding = _finding(question, arms, pairs, row_level)
        cautions = [text for pair in pairs for text in about_learning(question, pair)]
        cautions += about_direction(question)
        findings.append(replace(finding, warnings=[*finding.warnings, *cautions]))
    return findings


def answer_alone(question: Question, arms: Sequence[Arm], level: float) -> Finding:
    """With each interval at `level`, and without the cautions that a claim turns into premises."""
    return _finding(question, arms, pairs_of(question, arms), level)


def difference_in(question: Question, pairs: Sequence[Pair], level: float) -> statistics.Difference:
    """The difference of one row, positive where it favours A."""
    return _difference(question, _samples(question, pairs), level)


def _aggregates(question: Question, pairs: Sequence[Pair]) -> bool:
    """Whether the finding has a row for all envs together."""
    if len(pairs) == 1 or question.each_env or question.metric.is_share or _shares_runs(pairs):
        return False
    return all(pair.anchors and pair.b for pair in pairs)


def _shares_runs(pairs: Sequence[Pair]) -> bool:
    return shares_runs([arm for pair in pairs for arm in pair.arms])


def _env_names(pairs: Sequence[Pair]) -> list[str]:
    """An env is named with its arguments if it comes up with several, or with held-out ones."""
    counts = Counter(pair.env for pair in pairs)
    return [
        pair.a.env_title if counts[pair.env] > 1 or _is_held_out(pair) else short_name(pair.env)
        for pair in pairs
    ]


def _is_held_out(pair: Pair) -> bool:
    """Whether the arms were all evaluated on one env, on which some were not trained."""
    title = pair.a.env_title
    is_shared = all(arm.env_title == title for arm in pair.arms)
    return is_shared and any(arm.facts.get(TRAINING_ENV, title) != title for arm in pair.arms)


def _finding(
    question: Question, arms: Sequence[Arm], pairs: Sequence[Pair], level: float
) -> Finding:
    used = [arm for pair in pairs for arm in pair.arms]
    mixes = mixes_in(used)
    unaccepted = () if question.accept_mixed_code else mixes
    rows = [
        replace(_row(question, [pair], level, unaccepted), env=name)
        for pair, name in zip(pairs, _env_names(pairs), strict=True)
    ]
    warnings = [mix.text for mix in mixes] + ancestor_warnings(used)
    warnings += dict.fromkeys(warning for pair in pairs for warning in mismatches(pair))
    warnings += [describe_stops(arm) for arm in used if arm.count("stopped")]
    if _aggregates(question, pairs):
        whole = _row(question, pairs, level, unaccepted)
        if against := [r.env for r in rows if {r.verdict, whole.verdict} == _OPPOSITES]:
            warnings.append(f'"{question}" has the opposite verdict on {" and ".join(against)}.')
        rows.append(whole)
    elif not question.each_env and pairs[0].b and _shares_runs(pairs):
        warnings.append("The same runs are scored on several envs, so the claim must hold on each.")
    elif len(pairs) > 1 and not question.each_env and pairs[0].b and question.metric.is_return:
        lacking = ", ".join(dict.fromkeys(pair.env for pair in pairs if not pair.anchors))
        warnings.append(f"No anchors for {lacking}, so the claim must hold on each env.")
    for arm in arms:
        if arm.label in (question.a, question.b) and not any(arm is other for other in used):
            warnings.append(
                f"Only {arm.label} was run on {arm.env_title}, so that env is left out."
            )
    return Finding(question, _title(question.metric, used), level, rows, warnings, pairs)


def _title(metric: Metric, arms: Sequence[Arm]) -> str:
    """A row names the env of the training, so this must name a test env that is another."""
    tests = [text[0].lower() + text[1:-1] for text in describe_tests(metric.name, arms)]
    return f"{metric.title(arms)} ({'; '.join(tests)})" if tests else metric.title(arms)


def _row(question: Question, pairs: Sequence[Pair], level: float, mixes: Sequence[Mix]) -> Row:
    """One env in its own units, or several envs normalised."""
    samples = _samples(question, pairs)
    arms_b = [pair.b for pair in pairs if pair.b]
    row = Row(
        env=ALL_ENVS if len(pairs) > 1 else short_name(pairs[0].env),
        a=_summarize(question.metric, [pair.a for pair in pairs], samples.a),
        b=_summarize(question.metric, arms_b, samples.b) if arms_b else None,
        difference=Interval(np.nan, np.nan, np.nan),
        probability_of_improvement=np.nan,
        margin=samples.margin,
    )
    obstacle = _obstacle(question.metric, pairs, samples.fewest)
    if not samples.fewest:
        return replace(row, reason=obstacle)

    difference = _difference(question, samples, level)
    interval = difference.interval
    chance = statistics.probability_of_improvement(*samples.in_order(question))
    row = replace(row, difference=interval, probability_of_improvement=chance)

    reason = _mixed_code(pairs, mixes) or obstacle
    if reason:
        return replace(row, reason=reason)
    if not 0 < interval.width < np.inf:
        return replace(row, reason=NO_VARIATION)

    row = replace(row, verdict=verdicts.verdict(interval, question.test, row.margin))
    if row.margin and question.test == "beats":
        row = replace(row, size=verdicts.size_note(interval, row.margin))
    if row.verdict == verdicts.INCONCLUSIVE:
        needed = verdicts.seeds_needed(difference, question.test, row.margin, level)
        if needed:
            row = replace(row, seeds_needed=max(needed, samples.fewest + 1))
    return row


def _samples(question: Question, pairs: Sequence[Pair]) -> _Samples:
    """The finite scores. Over several envs they become (score - low) / (high - low).

    Low and high are each env's anchors. The margin is then the mean of the normalised margins.
    """
    is_paired = question.paired or pairs[0].b is None
    a, b, margins = [], [], []
    for pair in pairs:
        low, high = pair.anchors if len(pairs) > 1 and pair.anchors else (0.0, 1.0)
        has_a = np.isfinite(pair.scores_a)
        has_b = np.isfinite(pair.scores_b)
        if is_paired:
            has_a = has_b = has_a & has_b
        a.append((pair.scores_a[has_a] - low) / (high - low))
        b.append((pair.scores_b[has_b] - low) / (high - low))
        margin = for_env(question.margins, pair.env)
        if margin is not None:
            margins.append(margin / (high - low))
    mean_margin = float(np.mean(margins)) if len(margins) == len(pairs) else None
    return _Samples(a, b, mean_margin, is_paired, [pair.env for pair in pairs])


def _difference(question: Question, samples: _Samples, level: float) -> statistics.Difference:
    if question.metric.is_share:
        return _difference_of_shares(question, samples, level)
    first, second = samples.in_order(question)
    if len(first) > 1:
        return statistics.iqm_difference(
            first, second, level, samples.is_paired, groups=samples.envs
        )
    if samples.is_paired:
        return statistics.mean_of_differences(first[0] - second[0], level)
    return statistics.mean_difference(first[0], second[0], level)


def _difference_of_shares(
    question: Question, samples: _Samples, level: float
) -> statistics.Difference:
    other = samples.b[0] if isinstance(question.b, str) else float(question.b)
    difference = statistics.share_difference(samples.a[0], other, level, samples.is_paired)
    return (
        replace(difference, interval=-difference.interval)
        if question.lower_is_better
        else difference
    )


def _summarize(metric: Metric, arms: Sequence[Arm], strata: statistics.Strata) -> ArmSummary:
    has_every_env = all(map(len, strata))
    return ArmSummary(
        planned=sum(len(arm.records) for arm in arms),
        diverged=sum(arm.count("diverged") for arm in arms),
        interrupted=sum(arm.count("interrupted") for arm in arms),
        scored=sum(map(len, strata)),
        mean=float(np.mean([scores.mean() for scores in strata])) if has_every_env else np.nan,
        iqm=float(statistics.iqm(strata)) if has_every_env else np.nan,
        stopped=sum(arm.count("stopped") for arm in arms),
        collapsed=sum(map(progress.count_collapsed, arms)),
        never_arrived=sum(map(metric.count_never_arrived, arms)),
    )


def _obstacle(metric: Metric, pairs: Sequence[Pair], fewest: int) -> str | None:
    """Why these scores can give no verdict, whatever their interval is."""
    for pair in pairs:
        for find_reason in (_not_comparable, _missing_scores, _unequal_areas):
            if reason := find_reason(metric, pair):
                return reason
    if fewest < verdicts.MIN_SEEDS:
        return f"each arm needs at least {verdicts.MIN_SEEDS} seeds, and one has {fewest}"
    return None


def _not_comparable(metric: Metric, pair: Pair) -> str | None:
    if pair.b:
        if len({pair.a.env, pair.b.env} - {UNKNOWN_ENV}) > 1:
            return f"the envs differ: {pair.a.env} and {pair.b.env}"
        ours = pair.a.facts.get(CONVENTION)
        theirs = pair.b.facts.get(CONVENTION)
        if ours and theirs and ours != theirs and metric.counts_rewards:
            return f"the teams' rewards differ: ({ours}) and ({theirs})"
        kinds = [arm.settings.get("policy_kind") for arm in pair.arms]
        if metric.curve == "imitation_loss" and kinds[0] != kinds[1]:
            return f"imitation_loss is another loss for policy_kind {kinds[0]} than for {kinds[1]}"
    if metric.counts_steps and (clause := describe_unlike_steps(pair.arms)):
        return clause
    if reason := unlike_opponents(metric, pair.arms):
        return reason
    matters = {REWARD: metric.counts_rewards, LENGTH: metric.curve.endswith("_length")}
    aspects = [aspect for aspect in WAYS if matters.get(aspect, True)]
    if unlike := reading_differences(pair.arms, aspects):
        return f"the runs are not comparable: {'; '.join(unlike)}; train them alike"
    return None


def _missing_scores(metric: Metric, pair: Pair) -> str | None:
    """Runs without a score withhold the verdict, since leaving them out would flatter their arm."""
    for arm, scores in ((pair.a, pair.scores_a), (pair.b, pair.scores_b)):
        lacking = int((~np.isfinite(scores)).sum())
        if not arm or not lacking:
            continue
        if infinite := int(np.isposinf(scores).sum()):
            return f"{infinite} of {arm.label}'s {len(scores)} runs score infinity; declare a floor"
        reason = f"{lacking} of {arm.label}'s {len(scores)} runs have no score"
        if metric.lacks_episodes(arm):
            return f"{reason}: {FEW_EPISODES}"
        if arm.count("stopped") and not arm.count("diverged") + arm.count("interrupted"):
            return f"{reason}: they were stopped early; use eval_return, or declare a floor score"
        if arm.count("finished") < len(arm.records):
            return f"{reason}; finish them or declare a floor score"
        if metric.is_of_evaluated_info(arm):
            return f"{reason}: no episode of their evaluation gave the key, within eval_max_steps"
        return reason
    return None


def _unequal_areas(metric: Metric, pair: Pair) -> str | None:
    if not (metric.is_area and pair.b and budgets_differ(pair.a, pair.b)):
        return None
    return (
        f"an area over {pair.a.budget():,.0f} steps cannot be set against one over "
        f"{pair.b.budget():,.0f}; train both arms as long, or compare final scores"
    )


def _mixed_code(pairs: Sequence[Pair], mixes: Sequence[Mix]) -> str | None:
    arms = [arm for pair in pairs for arm in pair.arms]
    files = dict.fromkeys(mix.version.title for mix in mixes if any(map(mix.involves, arms)))
    if not files:
        return None
    return (
        f"the runs mix versions of {' and '.join(files)}; train them again, or accept that "
        f"with {ACCEPT}"
    )
