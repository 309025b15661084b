"""From an interval to a verdict.

A test names a range for the difference d, which is positive where it favours A. The verdict is
"supported" if the interval lies wholly inside that range, "contradicted" if it lies wholly
outside, and "inconclusive" otherwise.
"""

import bisect
import math
from collections.abc import Iterable

import numpy as np
from scipy import stats

from seedbed.experiments.analysis.intervals import Interval
from seedbed.experiments.analysis.statistics import Difference

SUPPORTED, CONTRADICTED, INCONCLUSIVE = "supported", "contradicted", "inconclusive"
MIN_SEEDS = 10
MAX_SEEDS = 10_000
POWER = 0.8

TESTS = {
    "beats": "beats",
    "beats-by-margin": "beats, by the margin,",
    "matches": "matches",
    "matches-or-beats": "matches or beats",
    "differs": "differs from",
}


def claimed_range(test: str, margin: float | None) -> tuple[float, float]:
    if test == "beats":
        return 0.0, math.inf
    assert margin is not None
    if test == "beats-by-margin":
        return margin, math.inf
    return -margin, math.inf if test == "matches-or-beats" else margin


def verdict(interval: Interval, test: str, margin: float | None) -> str:
    if test == "differs":  # the opposite of a match
        opposites = {SUPPORTED: CONTRADICTED, CONTRADICTED: SUPPORTED}
        return opposites.get(verdict(interval, "matches", margin), INCONCLUSIVE)
    least, most = claimed_range(test, margin)
    if least < interval.low and interval.high < most:
        return SUPPORTED
    return CONTRADICTED if interval.high <= least or interval.low >= most else INCONCLUSIVE


def size_note(interval: Interval, margin: float) -> str:
    """A real gain can still be too small to matter."""
    if interval.low > margin:
        return "meaningful gain"
    if -margin < interval.low and interval.high < margin:
        return "no meaningful difference"
    return "meaningful gain ruled out" if interval.high <= margin else "size unsettled"


def all_of(verdicts: Iterable[str | None]) -> str | None:
    """The verdict on "every one of these holds". None stands for no verdict."""
    given = set(verdicts)
    for deciding in (CONTRADICTED, None, INCONCLUSIVE):
        if deciding in given:
            return deciding
    return SUPPORTED


def seeds_needed(
    difference: Difference, test: str, margin: float | None, level: float
) -> int | None:
    """Seeds per arm for an 80% chance of a verdict, if the observed gap and spread are true.

    None if that is more than MAX_SEEDS, as when the gap lies on the edge of the claimed range.
    """
    gap, (least, most) = difference.interval.estimate, claimed_range(test, margin)
    inside = least < gap < most
    edges = np.array([edge for edge in (least, most) if math.isfinite(edge)])
    distances = np.abs(gap - edges) if inside else np.abs(gap - edges).min(keepdims=True)

    def is_enough(seeds: int) -> bool:
        freedom = difference.arms * (seeds - 1)
        shifts = (distances / math.sqrt(difference.variance / seeds)).clip(max=30)
        clears = stats.nct.sf(stats.t.ppf((1 + level) / 2, freedom), freedom, shifts)
        return 1 - (1 - clears).sum() >= POWER

    counts = range(MIN_SEEDS, MAX_SEEDS + 1)
    found = bisect.bisect_left(counts, True, key=is_enough)
    return counts[found] if found < len(counts) else None
