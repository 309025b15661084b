"""Means and their t intervals. One run is one sample."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit


@dataclass(frozen=True)
class Interval:
    estimate: float
    low: float
    high: float

    def __str__(self) -> str:
        if not np.isfinite(self.high - self.low):
            return show(self.estimate)
        width = self.high - self.low
        return f"{show(self.estimate, width)} [{show(self.low, width)}, {show(self.high, width)}]"


def show(value: float, uncertainty: float = 0.0) -> str:
    """The number with as many digits as its uncertainty supports."""
    if not np.isfinite(value):
        return "n/a"
    if not 1e-5 < uncertainty < 1e9:
        return f"{value:.4g}"
    return f"{value:.{max(0, 1 - int(np.floor(np.log10(uncertainty))))}f}"


def mean_and_half_width(samples: np.ndarray, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
    """Over the first axis, skipping NaN. The half-width is NaN with fewer than two samples."""
    count = np.isfinite(samples).sum(0)
    with np.errstate(all="ignore"):
        mean = np.nansum(samples, 0) / count
        variance = np.nansum((samples - mean) ** 2, 0) / (count - 1)
        return mean, stdtrit(count - 1, (1 + level) / 2) * np.sqrt(variance / count)


def mean_interval(scores: ArrayLike, level: float = 0.95) -> Interval:
    mean, half = map(float, mean_and_half_width(np.asarray(scores, np.float64), level))
    return Interval(mean, mean - half, mean + half)
