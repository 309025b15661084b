"""Draw learning curves, score intervals or performance profiles.

The plotted numbers are saved beside the figure as CSV.

examples:
  seedbed plot runs/ppo runs/spo --out fig.pdf
  seedbed plot runs/ppo --metric approx_kl --x time --smooth 5
  seedbed plot runs/study --kind intervals --metric auc --table scores.tex
"""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from seedbed.envs.errors import UsageError, unknown
from seedbed.experiments.commands import options

_KINDS = ("curves", "intervals", "profile", "distances")


def add_arguments(parser: ArgumentParser) -> None:
    options.add_sources(parser)
    add = parser.add_argument
    add("--out", type=Path, default="plot.png", help="a .png, .pdf or .svg (default: plot.png)")
    add(
        "--kind",
        default="curves",
        help="curves (the default), intervals, profile, or cppo's distances",
    )
    add("--metric", help=f"for curves, any logged column; otherwise {options.METRICS}")
    add("--x", default="steps", help="steps (the default) or time")
    add("--smooth", default=1, metavar="N", help="average each run over its last N points")
    add("--table", type=Path, metavar="FILE", help="also write the scores as .md, .csv or .tex")


def run(arguments: Namespace) -> None:
    if arguments.kind not in _KINDS:
        raise unknown("kind", arguments.kind, _KINDS)
    files = [arguments.out, arguments.out.with_suffix(".csv") if arguments.out.name else None]
    if arguments.table and arguments.table in files:
        raise UsageError(
            f"{arguments.table} is for the figure's numbers. Name the table otherwise."
        )
    if arguments.kind == "distances":
        _plot_distances(arguments)
    else:
        _plot_arms(arguments)
    print("Wrote " + ", ".join(str(file) for file in (*files, arguments.table) if file))


def _plot_distances(arguments: Namespace) -> None:
    from seedbed.experiments.figures.distance_map import draw_distances
    from seedbed.experiments.result import warn_of_faults
    from seedbed.experiments.storage.run_folder import RunFolder

    if len(arguments.sources) > 1 or arguments.table:
        raise UsageError("A map of distances is of one run folder, and has no --table.")
    folder = Path(arguments.sources[0])
    draw_distances(folder).save(arguments.out)
    warn_of_faults(RunFolder(folder))


def _plot_arms(arguments: Namespace) -> None:
    from seedbed.experiments.analysis.mixes import mixes_in
    from seedbed.experiments.analysis.readings import reading_notes
    from seedbed.experiments.figures import score_plots
    from seedbed.experiments.figures.learning_curves import draw_curves
    from seedbed.experiments.figures.saving import save_table
    from seedbed.experiments.figures.tables import one_line
    from seedbed.experiments.readers.sources import notes_of, read_sources

    arms = read_sources(arguments.sources, arguments.labels, arguments.arms, arguments.format)
    floors = options.by_env(arguments.floor)
    anchors = options.by_env(arguments.anchors)
    scoring = score_plots.Scoring.read(arms, arguments.metric, floors, anchors)
    if arguments.kind == "curves":
        drawing = draw_curves(arms, arguments.metric, arguments.x, arguments.smooth)
    elif arguments.kind == "profile":
        drawing = score_plots.draw_profiles(arms, scoring)
    else:
        drawing = score_plots.draw_intervals(arms, scoring)
    drawing.save(arguments.out)
    if arguments.table:
        table = score_plots.score_table(arms, scoring)
        mixes = [mix.text for mix in mixes_in(arms)]
        caption = " ".join([table.caption, *mixes, *reading_notes(arms)])
        numbers = score_plots.score_numbers(arms, scoring)
        save_table(arguments.table, replace(table, caption=caption), numbers)
    for note in notes_of(arms):
        print(one_line(note))
