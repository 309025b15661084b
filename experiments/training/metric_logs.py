"""A run folder's rows: metrics.csv, times.csv and their copy for TensorBoard."""

import math
import os
import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from seedbed.envs.errors import UsageError
from seedbed.experiments.analysis.episode_rows import train_return
from seedbed.experiments.files import folder_name, write_atomically
from seedbed.experiments.run_folder import run_name
from seedbed.experiments.training.plan import Run
from seedbed.experiments.training.tensorboard_log import log_scalars

METRICS, TIMES = "metrics.csv", "times.csv"
_KEYS = ("run", "seed", "step")


class MetricLogs:
    def __init__(self, folder: Path, swept: Sequence[str], columns: Sequence[str]) -> None:
        self._folder, self._swept = folder, swept
        # Times are kept apart, so that metrics.csv repeats byte for byte.
        self._headers = {METRICS: (*_KEYS, *columns), TIMES: ("run", "step", "seconds")}
        if (folder / METRICS).is_file():  # a folder from an earlier release keeps its columns
            with (folder / METRICS).open(errors="replace") as file:
                stored = tuple(file.readline().rstrip().split(","))
            if stored[:6] == self._headers[METRICS][:6] and {*stored} <= {*_KEYS, *columns}:
                self._headers[METRICS] = stored
        self.columns = self._headers[METRICS][len(_KEYS) :]
        self._returns: dict[int, list[tuple[float, float, float]]] = defaultdict(list)
        self._seconds_before: dict[int, float] = defaultdict(float)

    def rewind(self, steps: Sequence[tuple[Run, int]]) -> None:
        """Keep each of these runs' rows up to a step. Later ones are about to be made again."""
        kept = self.tidy({run.number: step for run, step in steps})
        for run, _ in steps:
            shutil.rmtree(self._tensorboard(run), ignore_errors=True)
            seconds = {row["step"]: row["seconds"] for row in kept[TIMES][run.number]}
            self._seconds_before[run.number] = max(seconds.values(), default=0.0)
            for row in kept[METRICS][run.number]:
                self._note(run, row, seconds.get(row["step"], math.nan))

    def add(self, step: int, seconds: float, rows: Sequence[tuple[Run, Mapping]]) -> None:
        lines: dict[str, list[str]] = {METRICS: [], TIMES: []}
        for run, row in rows:
            cells = [
                f"{row[name]:.9g}" if math.isfinite(row[name]) else "" for name in self.columns
            ]
            real, elapsed = step - row["idle_steps"], seconds + self._seconds_before[run.number]
            lines[METRICS].append(f"{run.number},{run.seed},{real},{','.join(cells)}\n")
            lines[TIMES].append(f"{run.number},{real},{elapsed:.3f}\n")
            # As written, so that a resumed run works with the very same numbers.
            self._note(run, _parse(lines[METRICS][-1], self._headers[METRICS]), elapsed)
        for name, new in lines.items():
            with (self._folder / name).open("a", newline="") as file:
                file.writelines(new)

    def flush(self) -> None:
        """Rows must reach the disk before the checkpoint that follows them."""
        for name in self._headers:
            with (self._folder / name).open("a") as file:
                os.fsync(file.fileno())

    def finish(self, run: Run, steps: int, eval_return: float) -> float | None:
        """Log the evaluation, and return the mean training return over the last tenth."""
        log_scalars(self._tensorboard(run), steps, {"eval_return": eval_return})
        logged = self._returns.pop(run.number, [])
        return train_return(logged, run.settings.n_envs, steps)

    def tidy(self, last_steps: Mapping[int, int]) -> dict[str, dict[int, list[dict[str, float]]]]:
        """Sort the rows by run, as workers deliver them in no fixed order, and drop a cut line.

        The runs in `last_steps` lose their later rows; their remaining ones are returned.
        """
        kept: dict[str, dict[int, list]] = {name: defaultdict(list) for name in self._headers}
        for name, header in self._headers.items():
            file, by_run = self._folder / name, defaultdict(list)
            lines = file.read_text(errors="replace").splitlines(True)[1:] if file.exists() else []
            for number, line in enumerate(lines, 2):
                if not line.endswith("\n"):
                    continue
                try:
                    run = int(line.partition(",")[0])
                    row = _parse(line, header) if run in last_steps else None
                except ValueError:
                    raise UsageError(f"{file} is damaged in line {number}.") from None
                if row is None or row["step"] <= last_steps[run]:
                    by_run[run].append(line)
                    kept[name][run] += [row] if row else []
            rows = "".join(line for run in sorted(by_run) for line in by_run[run])
            write_atomically(file, f"{','.join(header)}\n{rows}")
        return kept

    def _note(self, run: Run, row: Mapping[str, float], seconds: float) -> None:
        values = {name: row[name] for name in self.columns if name in row}
        values["fps"] = row["step"] / max(seconds, 1e-3)
        log_scalars(self._tensorboard(run), int(row["step"]), values)
        if row["episodes"]:
            self._returns[run.number].append((row["step"], row["episode_return"], row["episodes"]))

    def _tensorboard(self, run: Run) -> Path:
        swept = {name: getattr(run.settings, name) for name in self._swept}
        return self._folder / "tensorboard" / folder_name(run_name(run.seed, swept))


def _parse(line: str, header: Sequence[str]) -> dict[str, float]:
    cells = line.rstrip().split(",")
    if len(cells) < min(len(header), 6):
        raise ValueError
    return {key: float(cell or "nan") for key, cell in zip(header, cells, strict=False)}
