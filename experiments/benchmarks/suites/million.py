"""One real learning curve with 1,048,576 envs."""

import sys
import tempfile
from pathlib import Path

from seedbed.experiments.analysis.intervals import show
from seedbed.experiments.benchmarks import contestants
from seedbed.experiments.benchmarks.measure import measure
from seedbed.experiments.figures.tables import Table
from seedbed.experiments.launch.machines import usable_cores
from seedbed.experiments.result import Result
from seedbed.experiments.storage.run_folder import RunFolder

_WORDS = "ppo seedbed/Drift-v0 --seeds 1 --n-envs 1048576 --n-epochs 1 --minibatch-size 4096"


def million_page(steps: int, command: str, out: Path | None) -> str:
    words = [*_WORDS.split(), "--steps", str(steps), "--device", "cpu"]
    with tempfile.TemporaryDirectory() as scratch:
        measured = measure([[sys.executable, "-m", "seedbed", "train", *words, "--out", scratch]])
        result, summary = Result(scratch), RunFolder(Path(scratch)).summary
        if out:
            result.plot(out / "million.png")
    [run] = result.runs
    numbers = {
        "Steps": f"{run['steps']:,}",
        "Whole command": f"{measured.seconds:.0f} s",
        "Steps/s": f"{summary['steps_per_second']:,.0f}",
        "Peak MB": f"{measured.all_processes / 2**20:,.0f}",
        "Final greedy return": show(result.scores[0]),
    }
    return (
        f"# Learning with a million envs\n\n    {command}\n\nIt times this, on {usable_cores()} "
        f"cores of an {contestants.processor()}:\n\n    seedbed train {' '.join(words)}\n\n"
        + Table(tuple(numbers), [tuple(numbers.values())]).markdown()
        + "\n![The training return of each rollout](million.png)\n" * bool(out)
    )
