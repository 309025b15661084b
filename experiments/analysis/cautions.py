"""What may make a comparison unfair or uninformative, but withholds no verdict."""

import numpy as np

from seedbed.experiments.analysis import progress
from seedbed.experiments.analysis.arms import (
    CONVENTION,
    UNKNOWN_ENV,
    Arm,
    describe_unlike_steps,
    short_name,
)
from seedbed.experiments.analysis.games.opponents import unlike_opponents
from seedbed.experiments.analysis.intervals import mean_interval, show
from seedbed.experiments.analysis.pairs import Pair
from seedbed.experiments.analysis.question import Question, for_env
from seedbed.experiments.analysis.scores import Metric

# Libraries round a budget to whole rollouts, some up and some down. So budgets count as equal if
# they differ by up to one rollout, which is held between these shares of the larger budget.
_LEAST_SLACK, _MOST_SLACK = 0.03, 0.15


def about_direction(question: Question) -> list[str]:
    """Whether it asks for more of something that one would want less of."""
    is_one_sided = question.test not in ("matches", "differs")
    if question.lower_is_better or not (is_one_sided and question.metric.is_better_when_lower):
        return []
    return [
        f'"{question}" takes a higher {question.metric.name} as better. If you mean a lower one, '
        "use --lower-is-better, or in a file lower_is_better = true."
    ]


def about_learning(question: Question, pair: Pair) -> list[str]:
    """Whether the arms learnt, had room to differ, and had stopped improving."""
    metric = question.metric
    span = progress.span_of(pair.a, metric, question.anchors)
    if question.lower_is_better or not (span or metric.is_return):
        return []
    if unlike_opponents(metric, pair.arms):  # such a curve does not show what was learnt
        return []
    where = "" if pair.env == UNKNOWN_ENV else f" on {pair.a.env_title}"
    cautions = []
    if pair.b and progress.has_learnt(pair.b, metric, span) is False:
        cautions.append(f"{pair.b.label} did not learn{where}, so it is no baseline to go by.")
    if span:
        if max(progress.final_share(arm, metric, span) for arm in pair.arms) < progress.HALF_WAY:
            cautions.append(
                f"No arm got half way from random play to a good policy{where}, so this is about "
                "early learning only."
            )
        if pair.b and progress.are_at_ceiling(pair.scores_a, pair.scores_b, span):
            remedy = "a metric of speed such as auc" if metric.is_final else "fewer steps"
            cautions.append(
                f"{pair.b.label} is at the ceiling{where}, so no arm could do much better. Use a "
                f"harder task, or {remedy}."
            )
    if metric.is_final:
        margin = for_env(question.margins, pair.env)
        for arm in pair.arms:
            climb = progress.climb_of(arm, metric, span, margin)
            if climb and climb.is_shown:
                cautions.append(
                    f"{arm.label} was still climbing{where}: its last quarter gained "
                    f"{show(climb.gain.estimate, climb.limit)} on the one before. A gap may be one "
                    "of speed, not of the final level."
                )
    if metric.name == "eval_return":
        cautions += [
            f"The greedy return of {arm.label}{where} is far below its training return, so its "
            "policy may rely on chance. Compare train_return too, or score the sampled policy "
            "with `seedbed eval FOLDER --deterministic false --out NEW`."
            for arm in pair.arms
            if _fails_when_greedy(arm)
        ]
    return cautions


def _fails_when_greedy(arm: Arm) -> bool:
    if arm.facts.get("evaluation") != "greedy" or "episode_return" not in arm.metrics():
        return False
    greedy, training = (Metric(name).own_scores(arm) for name in ("eval_return", "train_return"))
    return progress.is_far_below(mean_interval(greedy), mean_interval(training))


def describe_stops(arm: Arm) -> str:
    return (
        f"{arm.count('stopped')} of {arm.label}'s {len(arm.records)} runs on {arm.env_title} were "
        "stopped early, so the verdict is on that arm together with its rule for stopping."
    )


def mismatches(pair: Pair) -> list[str]:
    """Differences between the arms in their budget, their env or how they were scored."""
    a, b = pair.a, pair.b
    if b is None:
        return []
    warnings = [
        f"{other.label} does not say how its return counts agents; {arm.label}'s is the "
        f"{arm.facts[CONVENTION]}."
        for arm, other in ((a, b), (b, a))
        if CONVENTION in arm.facts and CONVENTION not in other.facts
    ]
    unlike = [
        (key, ours, b.facts.get(key))
        for key, ours in a.facts.items()
        if key in b.facts and ours != b.facts.get(key)
    ]
    if clause := describe_unlike_steps([a, b]):
        warnings.append(f"The budgets cannot be compared, since {clause}.")
    elif budgets_differ(a, b):
        unlike.append(("steps", f"{a.budget():,.0f}", f"{b.budget():,.0f}"))
    where = "" if pair.env == UNKNOWN_ENV else f" on {short_name(pair.env)}"
    return warnings + [
        f"The arms differ in {key}{where}: {ours} for {a.label}, {theirs} for {b.label}."
        for key, ours, theirs in unlike
    ]


def _play_as_many_episodes(a: Arm, b: Arm) -> bool:
    """Such arms end at different steps, but their scores are taken over episodes."""
    if not (a.plays_whole_episodes() and b.plays_whole_episodes()):
        return False
    return all(a.settings.get(name) == b.settings.get(name) for name in ("steps", "n_steps"))


def budgets_differ(a: Arm, b: Arm) -> bool:
    if _play_as_many_episodes(a, b):
        return False
    shorter, longer = sorted([a.budget(), b.budget()])
    if not shorter:
        return False
    rollout = max(
        arm.integer_setting("n_envs", default=0) * arm.integer_setting(length, default=0)
        for arm in (a, b)
        for length in ("n_steps", "train_freq")
    )
    return longer - shorter > np.clip(rollout, _LEAST_SLACK * longer, _MOST_SLACK * longer)
