"""Estimates and intervals for the difference between two arms. One run is one sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, stdtrit

from seedbed.experiments.analysis.intervals import Interval

DRAWS = 20_000
_NUMBERS_AT_ONCE = 2**21

Strata = Sequence[np.ndarray]  # an arm's scores, one array per env


@dataclass(frozen=True)
class Difference:
    interval: Interval
    variance: float  # of the estimate, if each arm had one seed; n seeds divide it by n
    arms: int  # how many independent samples it rests on: 1 or 2


def mean_difference(a: np.ndarray, b: np.ndarray, level: float) -> Difference:
    """Welch's t interval for mean(a) - mean(b)."""
    estimate = a.mean() - b.mean() if len(a) and len(b) else np.nan
    if min(len(a), len(b)) < 2:
        return Difference(Interval(estimate, np.nan, np.nan), np.nan, 2)
    sizes, variances = np.array([len(a), len(b)]), np.array([_variance(a), _variance(b)])
    parts, half = variances / sizes, 0.0
    if parts.sum() > 0:
        freedom = 1 / ((parts / parts.sum()) ** 2 / (sizes - 1)).sum()
        half = stdtrit(freedom, (1 + level) / 2) * np.sqrt(parts.sum())
    return Difference(Interval(estimate, estimate - half, estimate + half), variances.sum(), 2)


def mean_of_differences(differences: np.ndarray, level: float) -> Difference:
    """The one-sample t interval, for paired seeds or a comparison with a fixed number."""
    count = len(differences)
    estimate = differences.mean() if count else np.nan
    variance = _variance(differences) if count > 1 else np.nan
    half = stdtrit(count - 1, (1 + level) / 2) * np.sqrt(variance / max(count, 1))
    return Difference(Interval(estimate, estimate - half, estimate + half), variance, 1)


def _variance(scores: np.ndarray) -> float:
    """Exactly 0 for equal scores, where the rounding of their mean would leave a trace."""
    return float((scores - scores[0]).var(ddof=1))


def iqm(strata: Strata) -> np.ndarray:
    """The interquartile mean over the last axis, with every env weighing the same.

    With equal numbers of runs it is the mean after cutting a quarter, rounded down, off each end.
    """
    scores = np.concatenate(strata, axis=-1)
    weights = np.concatenate([np.full(n := s.shape[-1], 1 / (n * len(strata))) for s in strata])
    cut, order = len(weights) // 4 / len(weights), scores.argsort(-1)
    inside = np.diff(weights[order].cumsum(-1).clip(cut, 1 - cut), prepend=cut)
    return (np.take_along_axis(scores, order, -1) * inside).sum(-1) / inside.sum(-1)


def probability_of_improvement(a: Strata, b: Strata) -> float:
    """The chance that a run of A outscores a run of B on a random env. A tie counts half."""

    def on_one_env(ours: np.ndarray, theirs: np.ndarray) -> float:
        theirs = np.sort(theirs)
        below = (np.searchsorted(theirs, ours, "left") + np.searchsorted(theirs, ours, "right")) / 2
        return below.mean() / len(theirs)

    return float(np.mean([on_one_env(*pair) for pair in zip(a, b, strict=True)]))


def bootstrap(
    statistic: Callable[[Strata], np.ndarray], strata: Strata, seed: int, draws: int = DRAWS
) -> np.ndarray:
    """The statistic of `draws` resamples of the runs within each env: [draw, ...]."""
    generator = np.random.default_rng(seed)
    at_once = max(1, _NUMBERS_AT_ONCE // sum(map(len, strata)))
    results = []
    for first in range(0, draws, at_once):
        count = min(at_once, draws - first)
        results.append(statistic([generator.choice(s, (count, len(s))) for s in strata]))
    return np.concatenate(results)


def widened_percentiles(draws: np.ndarray, level: float, seeds: int) -> np.ndarray:
    """The ends of a bootstrap interval, which is too narrow for few seeds unless it is widened.

    This is the expanded percentile interval (Hesterberg, 2015), by the fewest seeds on any env.
    """
    if seeds < 2:
        return np.full((2, *draws.shape[1:]), np.nan)
    tail = ndtr(-np.sqrt(seeds / (seeds - 1)) * stdtrit(seeds - 1, (1 + level) / 2))
    return np.quantile(draws, [tail, 1 - tail], axis=0)


def iqm_interval(strata: Strata, level: float = 0.95) -> Interval:
    low, high = widened_percentiles(bootstrap(iqm, strata, 0), level, min(map(len, strata)))
    return Interval(float(iqm(strata)), low, high)


def iqm_difference(
    a: Strata, b: Strata, level: float, paired: bool = False, draws: int = DRAWS
) -> Difference:
    """A stratified bootstrap of IQM(a) - IQM(b). Paired arms are resampled alike."""
    resampled = bootstrap(iqm, a, 0, draws) - bootstrap(iqm, b, 0 if paired else 1, draws)
    resampled = resampled.round(12)  # so that constant scores give an interval of no width
    seeds = min(len(scores) for scores in (*a, *b))
    low, high = widened_percentiles(resampled, level, seeds)
    estimate = float(iqm(a) - iqm(b))
    return Difference(Interval(estimate, low, high), resampled.var() * seeds, 1)
