"""Draw learning curves.

examples:
  seedbed plot runs/ppo runs/spo --out fig.pdf
  seedbed plot runs/ppo --metric approx_kl --x time --smooth 5
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="DIR", help="run folders")
    add("--out", type=Path, default="plot.png", help="a .png, .pdf or .svg (default: plot.png)")
    add("--metric", default="episode_return", help="any logged column (default: episode_return)")
    add("--x", default="steps", help="steps (the default) or time")
    add("--smooth", default=1, metavar="N", help="average each run over its last N points")


def run(arguments: Namespace) -> None:
    from seedbed.experiments.figures.learning_curves import draw_curves
    from seedbed.experiments.readers.seedbed_runs import read_run_folder
    from seedbed.experiments.run_folder import RunFolder

    arms = [arm for path in arguments.sources for arm in read_run_folder(RunFolder(Path(path)))]
    draw_curves(arms, arguments.metric, arguments.x, arguments.smooth).save(arguments.out)
    print(f"Wrote {arguments.out} and {arguments.out.with_suffix('.csv')}")
