"""Answer questions about arms: a row for each env, and one for all of them together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from seedbed.envs.errors import UsageError
from seedbed.envs.reading import REWARD, WAYS
from seedbed.experiments.analysis import statistics, verdicts
from seedbed.experiments.analysis.arms import CONVENTION, UNKNOWN_ENV, Arm, short_name
from seedbed.experiments.analysis.intervals import Interval
from seedbed.experiments.analysis.mixes import ACCEPT, Mix, mixes_in
from seedbed.experiments.analysis.question import Question, anchors_for, for_env
from seedbed.experiments.analysis.readings import reading_differences
from seedbed.experiments.analysis.scores import FEW_EPISODES

ALL_ENVS = "all (normalised IQM)"
_OPPOSITES = {verdicts.SUPPORTED, verdicts.CONTRADICTED}


@dataclass(frozen=True)
class Side:
    """One arm's part in a row."""

    planned: int
    diverged: int
    interrupted: int
    scored: int
    mean: float
    iqm: float


@dataclass(frozen=True)
class Row:
    env: str
    a: Side
    b: Side | None
    difference: Interval  # positive where it favours A
    probability_of_improvement: float
    margin: float | None
    verdict: str | None = None
    reason: str | None = None  # why there is no verdict
    size: str | None = None
    seeds_needed: int | None = None


@dataclass(frozen=True)
class Finding:
    question: Question
    metric_title: str
    level: float  # of each interval, after the correction
    rows: Sequence[Row]
    warnings: Sequence[str]

    @property
    def deciding(self) -> Sequence[Row]:
        return self.rows[-1:] if self.rows[-1].env == ALL_ENVS else self.rows

    @property
    def verdict(self) -> str | None:
        return verdicts.all_of(row.verdict for row in self.deciding)


@dataclass(frozen=True)
class _Pair:
    """The two arms on one env, with their scores. `b` is None for a fixed number."""

    a: Arm
    b: Arm | None
    scores_a: np.ndarray  # NaN where a run has none
    scores_b: np.ndarray
    anchors: tuple[float, float] | None

    @property
    def env(self) -> str:
        return self.b.env if self.b and self.a.env == UNKNOWN_ENV else self.a.env


def answer(questions: Sequence[tuple[Question, Sequence[Arm]]], level: float) -> list[Finding]:
    """The intervals hold together at `level`: Bonferroni's correction counts every row."""
    paired = [_pairs(question, arms) for question, arms in questions]
    asked = list(zip((question for question, _ in questions), paired, strict=True))
    count = sum(len(pairs) + _aggregates(question, pairs) for question, pairs in asked)
    each = 1 - (1 - level) / count
    return [
        _finding(question, arms, pairs, each)
        for (question, arms), pairs in zip(questions, paired, strict=True)
    ]


def _pairs(question: Question, arms: Sequence[Arm]) -> list[_Pair]:
    ours, theirs = ([arm for arm in arms if arm.label == x] for x in (question.a, question.b))
    matched: list[tuple[Arm, Arm | None]]
    if not isinstance(question.b, str):
        matched = [(arm, None) for arm in ours]
    elif len(ours) == len(theirs) == 1:
        matched = [(ours[0], theirs[0])]
    else:
        matched = [(a, b) for a in ours for b in theirs if a.env_title == b.env_title]
    if not matched:
        envs = [", ".join(arm.env_title for arm in side) for side in (ours, theirs)]
        raise UsageError(f"{question.a} ({envs[0]}) and {question.b} ({envs[1]}) share no env.")
    question.check_envs(
        {arm.env: None for arm in (*ours, *theirs) if arm.env != UNKNOWN_ENV} or [UNKNOWN_ENV]
    )

    pairs, metric = [], question.metric
    for a, b in matched:
        named = b if b and a.env == UNKNOWN_ENV else a
        floor = for_env(question.floors, named.env)
        scores_a = metric.scores(a, floor)
        if b is None:
            fixed = float(question.b)
            scores_b = np.full(len(scores_a), np.log10(fixed) if metric.is_log else fixed)
        else:
            scores_b = metric.scores(b, floor)[_order(a, b) if question.paired else slice(None)]
        pairs.append(_Pair(a, b, scores_a, scores_b, anchors_for(named, metric, question.anchors)))
    return pairs


def _order(a: Arm, b: Arm) -> list[int]:
    places = {record.name: place for place, record in enumerate(b.records)}
    if sorted(places) != sorted(r.name for r in a.records) or len(places) < len(b.records):
        raise UsageError(f"{a.label} and {b.label} cannot be paired: their seeds differ.")
    return [places[record.name] for record in a.records]


def _aggregates(question: Question, pairs: Sequence[_Pair]) -> bool:
    return len(pairs) > 1 and not question.each_env and all(p.anchors and p.b for p in pairs)


def _finding(
    question: Question, arms: Sequence[Arm], pairs: Sequence[_Pair], level: float
) -> Finding:
    used = [arm for pair in pairs for arm in (pair.a, pair.b) if arm]
    mixes = mixes_in(used)
    unaccepted = () if question.accept_mixed_code else mixes
    rows = [_row(question, [pair], level, unaccepted) for pair in pairs]
    warnings = [mix.text for mix in mixes]
    warnings += [warning for pair in pairs for warning in _mismatches(pair)]
    if _aggregates(question, pairs):
        whole = _row(question, pairs, level, unaccepted)
        if against := [r.env for r in rows if {r.verdict, whole.verdict} == _OPPOSITES]:
            warnings.append(f'"{question}" has the opposite verdict on {" and ".join(against)}.')
        rows.append(whole)
    elif len(pairs) > 1 and not question.each_env and pairs[0].b and question.metric.is_return:
        lacking = ", ".join(pair.env for pair in pairs if not pair.anchors)
        warnings.append(f"No anchors for {lacking}, so the claim must hold on each env.")
    for arm in arms:
        if arm.label in (question.a, question.b) and not any(arm is other for other in used):
            warnings.append(
                f"Only {arm.label} was run on {arm.env_title}, so that env is left out."
            )
    return Finding(question, question.metric.title(used), level, rows, warnings)


def _row(question: Question, pairs: Sequence[_Pair], level: float, mixes: Sequence[Mix]) -> Row:
    """One env in its own units, or several envs normalised."""
    several, together = len(pairs) > 1, question.paired or pairs[0].b is None
    a, b, margins = [], [], []
    for pair in pairs:
        low, high = pair.anchors if several and pair.anchors else (0.0, 1.0)
        has_a, has_b = np.isfinite(pair.scores_a), np.isfinite(pair.scores_b)
        if together:
            has_a = has_b = has_a & has_b
        a.append((pair.scores_a[has_a] - low) / (high - low))
        b.append((pair.scores_b[has_b] - low) / (high - low))
        margin = for_env(question.margins, pair.env)
        margins.append(None if margin is None else margin / (high - low))
    margin = None if None in margins else float(np.mean(np.array(margins)))
    side_a = _side([pair.a for pair in pairs], a)
    side_b = _side([pair.b for pair in pairs if pair.b], b) if pairs[0].b else None
    name = ALL_ENVS if several else short_name(pairs[0].env)
    row = Row(name, side_a, side_b, Interval(*[np.nan] * 3), np.nan, margin)

    fewest = min(map(len, (*a, *b)))
    if not fewest:
        return replace(row, reason=_obstacle(question, pairs, fewest))
    first, second = (b, a) if question.lower_is_better else (a, b)
    if several:
        difference = statistics.iqm_difference(first, second, level, together)
    elif together:
        difference = statistics.mean_of_differences(first[0] - second[0], level)
    else:
        difference = statistics.mean_difference(first[0], second[0], level)
    interval, chance = difference.interval, statistics.probability_of_improvement(first, second)
    row = replace(row, difference=interval, probability_of_improvement=chance)

    if reason := _mixed_code(pairs, mixes) or _obstacle(question, pairs, fewest):
        return replace(row, reason=reason)
    if not 0 < interval.high - interval.low < np.inf:
        return replace(row, reason="the scores do not vary; at a ceiling, use the metric auc")
    verdict, needed = verdicts.verdict(interval, question.test, margin), None
    if verdict == verdicts.INCONCLUSIVE:
        needed = verdicts.seeds_needed(difference, question.test, margin, level)
        needed = needed and max(needed, fewest + 1)
    size = verdicts.size_note(interval, margin) if margin and question.test == "beats" else None
    return replace(row, verdict=verdict, size=size, seeds_needed=needed)


def _side(arms: Sequence[Arm], strata: Sequence[np.ndarray]) -> Side:
    whole = all(map(len, strata))
    return Side(
        planned=sum(len(arm.records) for arm in arms),
        diverged=sum(arm.count("diverged") for arm in arms),
        interrupted=sum(arm.count("interrupted") for arm in arms),
        scored=sum(map(len, strata)),
        mean=float(np.mean([scores.mean() for scores in strata])) if whole else np.nan,
        iqm=float(statistics.iqm(strata)) if whole else np.nan,
    )


def _obstacle(question: Question, pairs: Sequence[_Pair], fewest: int) -> str | None:
    for pair in pairs:
        if pair.b and len({pair.a.env, pair.b.env} - {UNKNOWN_ENV}) > 1:
            return f"the envs differ: {pair.a.env} and {pair.b.env}"
        ours, theirs = (arm and arm.facts.get(CONVENTION) for arm in (pair.a, pair.b))
        if ours and theirs and ours != theirs and question.metric.counts_rewards:
            return f"the teams' rewards differ: ({ours}) and ({theirs})"
        aspects = [x for x in WAYS if x != REWARD or question.metric.counts_rewards]
        if unlike := reading_differences([arm for arm in (pair.a, pair.b) if arm], aspects):
            return f"the runs are not comparable: {'; '.join(unlike)}; train them alike"
        for arm, scores in ((pair.a, pair.scores_a), (pair.b, pair.scores_b)):
            if arm and (lacking := int((~np.isfinite(scores)).sum())):
                # Leaving them out would flatter the arm.
                failed = arm.count("finished") < len(arm.records)
                remedy = "; finish them or declare a floor score" if failed else ""
                if question.metric.lacks_episodes(arm):
                    remedy = f": {FEW_EPISODES}"
                return f"{lacking} of {arm.label}'s {len(scores)} runs have no score{remedy}"
    if fewest < verdicts.MIN_SEEDS:
        return f"each arm needs at least {verdicts.MIN_SEEDS} seeds, and one has {fewest}"
    return None


def _mixed_code(pairs: Sequence[_Pair], mixes: Sequence[Mix]) -> str | None:
    arms = [arm for pair in pairs for arm in (pair.a, pair.b)]
    files = dict.fromkeys(mix.version.title for mix in mixes if any(map(mix.involves, arms)))
    if not files:
        return None
    return (
        f"the runs mix versions of {' and '.join(files)}; train them again, or accept that "
        f"with {ACCEPT}"
    )


def _mismatches(pair: _Pair) -> list[str]:
    a, b = pair.a, pair.b
    if b is None:
        return []
    unlike = {key: (a.facts[key], b.facts[key]) for key in a.facts if key in b.facts}
    unlike = {key: values for key, values in unlike.items() if values[0] != values[1]}
    steps = [arm.budget() for arm in (a, b)]
    # Libraries round a budget to whole rollouts, some up and some down.
    rollouts = [arm.settings.get("n_envs", 0) * arm.settings.get("n_steps", 0) for arm in (a, b)]
    if all(steps) and abs(steps[0] - steps[1]) > np.clip(
        max(rollouts), 0.03 * max(steps), 0.15 * max(steps)
    ):
        unlike["steps"] = (f"{steps[0]:,.0f}", f"{steps[1]:,.0f}")
    where = "" if pair.env == UNKNOWN_ENV else f" on {short_name(pair.env)}"
    warnings = [
        f"{other.label} does not say how its return counts agents; {team.label}'s is the "
        f"{team.facts[CONVENTION]}."
        for team, other in ((a, b), (b, a))
        if CONVENTION in team.facts and CONVENTION not in other.facts
    ]
    return warnings + [
        f"The arms differ in {key}{where}: {ours} for {a.label}, {theirs} for {b.label}."
        for key, (ours, theirs) in unlike.items()
    ]
