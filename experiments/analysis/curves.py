"""Put the runs of an arm on one x axis. Each run is smoothed first, then they are averaged."""

from dataclasses import dataclass

import numpy as np

from seedbed.experiments.analysis.arms import Arm
from seedbed.experiments.analysis.intervals import mean_and_half_width

MAX_POINTS = 400


@dataclass(frozen=True)
class Curve:
    x: np.ndarray  # [point]
    runs: np.ndarray  # [run, point]: NaN outside the range that a run has logged
    mean: np.ndarray
    half_width: np.ndarray  # of the pointwise 95% t interval

    @property
    def count(self) -> np.ndarray:
        return np.isfinite(self.runs).sum(0)


def curve_of(arm: Arm, metric: str, x: str = "step", smooth: int = 1) -> Curve:
    """Runs are aligned by x, never by row, and are not extrapolated."""
    series = [record.series(metric.removeprefix("log:"), x) for record in arm.records]
    if metric.startswith("log:"):
        series = [(xs[ys > 0], np.log10(ys[ys > 0])) for xs, ys in series]
    grid = np.unique(np.concatenate([xs[: MAX_POINTS + 1] for xs, _ in series]))
    if len(grid) > MAX_POINTS:
        grid = np.linspace(grid[0], max(xs[-1] for xs, _ in series if len(xs)), MAX_POINTS)
    runs = np.full((len(series), len(grid)), np.nan)
    for row, (xs, ys) in zip(runs, series, strict=True):
        if len(xs):
            logged = (grid >= xs[0]) & (grid <= xs[-1])
            row[logged] = np.interp(grid[logged], *_thin(xs, _trailing_mean(ys, smooth), grid))
    return Curve(grid, runs, *mean_and_half_width(runs))


def _trailing_mean(ys: np.ndarray, window: int) -> np.ndarray:
    if window == 1:
        return ys
    sums, ends = np.concatenate([[0], ys.cumsum()]), np.arange(1, len(ys) + 1)
    starts = np.maximum(ends - window, 0)
    return (sums[ends] - sums[starts]) / (ends - starts)


def _thin(xs: np.ndarray, ys: np.ndarray, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Average the points around each grid point. Sampling a dense curve would only show noise."""
    if len(xs) <= len(grid):
        return xs, ys
    bins = np.rint((xs - grid[0]) / (grid[1] - grid[0])).astype(np.int64)
    counts = np.bincount(bins)
    used = counts > 0
    return np.bincount(bins, xs)[used] / counts[used], np.bincount(bins, ys)[used] / counts[used]
