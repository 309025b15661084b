"""Put the runs of an arm on one x axis. Each run is smoothed first, then they are averaged."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from seedbed.experiments.analysis.arms import Arm, Record
from seedbed.experiments.analysis.episode_rows import is_episode_mean, rows_of
from seedbed.experiments.analysis.intervals import mean_and_half_width

MAX_POINTS = 400


@dataclass(frozen=True)
class Curve:
    x: np.ndarray  # [point]
    runs: np.ndarray  # [run, point]: NaN outside the range that a run has logged
    mean: np.ndarray
    half_width: np.ndarray  # of the pointwise 95% t interval
    is_pooled: bool  # whether some logged rows were left out or pooled, for too few episodes
    span: float  # the share of training that it spans, if a lack of episodes shortens it; or 1

    @property
    def count(self) -> np.ndarray:
        return np.isfinite(self.runs).sum(0)


def curve_of(arm: Arm, metric: str, x: str = "step", smooth: int = 1) -> Curve:
    """Runs are aligned by x, never by row, and are not extrapolated."""
    column = metric.removeprefix("log:")
    points = [_points(arm, record, column, x) for record in arm.records]
    series = points
    if metric.startswith("log:"):
        series = [(xs[ys > 0], np.log10(ys[ys > 0])) for xs, ys in points]
    grid = np.unique(np.concatenate([xs[: MAX_POINTS + 1] for xs, _ in series]))
    if len(grid) > MAX_POINTS:
        grid = np.linspace(grid[0], max(xs[-1] for xs, _ in series if len(xs)), MAX_POINTS)
    runs = np.full((len(series), len(grid)), np.nan)
    for row, (xs, ys) in zip(runs, series, strict=True):
        if len(xs):
            logged = (grid >= xs[0]) & (grid <= xs[-1])
            row[logged] = np.interp(grid[logged], *_thin(xs, _trailing_mean(ys, smooth), grid))
    if not is_episode_mean(column):
        return Curve(grid, runs, *mean_and_half_width(runs), is_pooled=False, span=1.0)

    # Where a run is training and has no point, the others are those with the shorter episodes.
    is_fair = np.ones(len(grid), bool)
    is_pooled = False
    ends = [_counted_until(record, column, x) for record in arm.records]
    for record, (xs, _), end in zip(arm.records, points, ends, strict=True):
        has_point = (grid >= xs.min(initial=np.inf)) & (grid <= xs.max(initial=-np.inf))
        is_fair &= has_point | (grid > end)
        is_pooled |= len(xs) < len(record.series(column, x)[0])
    grid, runs = grid[is_fair], runs[:, is_fair]
    lacks_episodes = is_pooled or not is_fair.all() or not any(len(xs) for xs, _ in points)
    span = 1.0
    if lacks_episodes and max(ends) > 0:
        span = np.ptp(grid) / max(ends) if len(grid) else 0.0
    return Curve(grid, runs, *mean_and_half_width(runs), is_pooled, span)


def _points(arm: Arm, record: Record, column: str, x: str) -> tuple[np.ndarray, np.ndarray]:
    if not is_episode_mean(column):
        return record.series(column, x)
    rows = rows_of(arm, record, column).pooled()
    table = pd.DataFrame({"step": rows.steps, "seconds": rows.seconds, column: rows.values})
    return Record(record.name, table).series(column, x)


def _counted_until(record: Record, column: str, x: str) -> float:
    """The last x at which the run logged the column, or that no episode had ended."""
    ends, counts = record.series("episodes", x)
    return max([*record.series(column, x)[0][-1:], *ends[counts == 0][-1:]], default=-np.inf)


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
