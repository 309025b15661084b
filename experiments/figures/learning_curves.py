"""Learning curves: one panel per env, one line and band per arm."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from seedbed.agents.settings.kinds import COUNT
from seedbed.envs.errors import UsageError, unknown
from seedbed.experiments.analysis.arms import CONVENTION, Arm, per_agent
from seedbed.experiments.analysis.curves import Curve, curve_of
from seedbed.experiments.analysis.scores import Metric
from seedbed.experiments.figures import canvas
from seedbed.experiments.figures.tables import Table

_AXES = {"steps": ("step", "Env steps per run"), "time": ("seconds", "Wall time (s)")}
_NAMES = {"episode_return": "Training return", "eval_return": "Evaluation return"}
_OTHER_NAMES = {
    "episode_success": "Success rate in training",
    "eval_success": "Success rate in evaluation",
    "episode_cost": "Cost of a training episode",
    "multiplier": "Lagrange multiplier",
}
_MAX_THIN_LINES = 128
_SHORT_SPAN = 0.85  # the caption explains a curve that spans less of training than this


def draw_curves(
    arms: Sequence[Arm], metric: str | None = None, x: str = "steps", smooth: int = 1
) -> canvas.Drawing:
    """`metric` is a logged column. With `log:` in front, each run's logarithm is drawn."""
    canvas.refuse_crowding(arms)
    metric = metric or default_curve(arms) or "episode_return"
    if x not in _AXES:
        raise unknown("x axis", x, _AXES)
    (column, x_label), smooth = _AXES[x], COUNT.read("smooth", smooth)
    for arm in arms:
        if arm.metrics() and Metric(metric).names_a_score(arm):
            raise UsageError(
                f"{metric} is one score for each run of {arm.source}, not a curve. Draw it with "
                f"--kind intervals, or choose a curve: {', '.join(arm.metrics())}."
            )
        arm.require(metric.removeprefix("log:"))
        if not any(column in record.table for record in arm.records):
            raise UsageError(f"{arm.source} does not record {x_label.lower()}.")
    if x == "steps":
        x_label = next((arm.facts["x axis"] for arm in arms if "x axis" in arm.facts), x_label)

    groups, pens, rows = canvas.by_env(arms), canvas.pens(arms), []
    alone = len(pens) == 1
    partial = pooled = False
    shortest = 1.0
    with canvas.style():
        figure, panels = canvas.panels(len(groups))
        for axes, (env, group) in zip(panels, groups.items(), strict=True):
            curves = [curve_of(arm, metric, column, smooth) for arm in group]
            for arm, curve in zip(group, curves, strict=True):
                _draw(axes, curve, pens[arm.label], alone)
                partial |= bool((curve.count < len(arm.records)).any())
                pooled |= curve.is_pooled
                shortest = min(shortest, curve.span)
                bounds = (curve.mean - curve.half_width, curve.mean + curve.half_width)
                points = zip(curve.x, curve.mean, *bounds, curve.count, strict=True)
                rows += [(env, arm.label, metric, *point) for point in points]
            if not any(len(curve.x) for curve in curves):
                _explain_empty_panel(axes, curves, metric)
            for limit in _cost_limits(group) if metric == "episode_cost" else ():
                axes.axhline(limit, color="#444444", linewidth=0.9, linestyle="dashed")
            axes.set(title=canvas.fold(env), xlabel=x_label)
            axes.set_ylabel(canvas.fold(_axis_label(metric, group)))
            axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
            if x == "steps":
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.set_xlim(left=0)
        canvas.add_legend(figure, arms)
        if all(len(arm.records) == 1 for arm in arms):
            caption = ["One run (n = 1), so no interval."]
        else:
            caption = ["Mean over runs; band: pointwise 95% t interval."]
            caption += ["Thin lines: single runs."] * alone
            caption += ["Faint where some runs have no data."] * partial
        if pooled:
            caption.append("A run's point averages at least as many episodes as it has envs.")
        if shortest < _SHORT_SPAN:
            caption.append(
                f"A curve spans only {shortest:.0%} of training: elsewhere, some run had ended too "
                "few episodes."
            )
        caption += [f"Each run is smoothed over its last {smooth} points."] * (smooth > 1)
        caption += ["Dashed: the limit."] * bool(metric == "episode_cost" and _cost_limits(arms))
        caption += ["Values of 0 or less are left out."] * metric.startswith("log:")
        canvas.add_caption(figure, " ".join(caption))
    header = ("env", "arm", "metric", column, "mean", "ci95_low", "ci95_high", "n")
    return canvas.Drawing(figure, Table(header, rows))


def default_curve(arms: Sequence[Arm]) -> str | None:
    return next((name for name in _NAMES if all(name in arm.metrics() for arm in arms)), None)


def _explain_empty_panel(axes: Axes, curves: Sequence[Curve], metric: str) -> None:
    if any(curve.span < 1 for curve in curves):
        text = "Too few episodes have ended.\nTrain for longer, or with fewer envs."
    elif metric.startswith("log:"):
        raise UsageError(f"{metric[4:]} is never above 0, so it has no logarithm.")
    else:
        text = "Nothing logged yet"
    axes.text(0.5, 0.5, text, ha="center", transform=axes.transAxes)


def _cost_limits(arms: Sequence[Arm]) -> set[float]:
    return {x for arm in arms for run in arm.records for x in run.series("cost_limit")[1]}


def _axis_label(metric: str, arms: Sequence[Arm]) -> str:
    for column, name in _NAMES.items():
        if metric == column or (metric.startswith(f"{column}_") and CONVENTION in arms[0].facts):
            return per_agent(name + metric.removeprefix(column).replace("_", " of ", 1), arms)
    return _OTHER_NAMES.get(metric, metric.replace("log:", "log10 of "))


def _draw(axes: Axes, curve: Curve, pen: dict[str, Any], with_runs: bool) -> None:
    colour, x, mean = pen["color"], curve.x, curve.mean
    if with_runs and len(curve.runs) > 1 and len(x):
        axes.plot(x, curve.runs[:_MAX_THIN_LINES].T, color=colour, linewidth=0.4, alpha=0.2)
    whole = np.where(curve.count == len(curve.runs), mean, np.nan)
    axes.plot(x, mean, linewidth=1.4, alpha=0.45, **pen)
    axes.plot(x, whole, linewidth=1.6, marker="o" if len(x) < 8 else None, markersize=3, **pen)
    # A band from a few early runs can be huge, and must not set the scale.
    half = np.where(curve.count >= min(len(curve.runs), 5), curve.half_width, np.nan)
    axes.fill_between(x, mean - half, mean + half, color=colour, alpha=0.2, linewidth=0)
