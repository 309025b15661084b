"""A run folder's rows: metrics.csv, times.csv and their copy for TensorBoard."""

import csv
import io
import math
import os
import shutil
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from pathlib import Path

import pandas as pd

from seedbed.envs.errors import UsageError
from seedbed.experiments.analysis.episode_rows import train_return
from seedbed.experiments.planning.plan import Run
from seedbed.experiments.readers.seedbed_runs import (
    METRICS,
    TIMES,
    count_lost_rows,
    read_rows,
    refuse_cut_runs,
)
from seedbed.experiments.storage.files import folder_name, write_atomically
from seedbed.experiments.storage.run_folder import RunFolder, run_name
from seedbed.experiments.training.tensorboard_log import log_scalars

_KEYS = ("run", "seed", "step")


class MetricLogs:
    def __init__(self, folder: Path, swept: Sequence[str], columns: Sequence[str]) -> None:
        self._folder, self._swept = folder, swept
        # Times are kept apart, so that metrics.csv repeats byte for byte.
        self._headers = {METRICS: (*_KEYS, *columns), TIMES: ("run", "step", "seconds")}
        self.columns = tuple(columns)
        self.counts: dict[int, int] = defaultdict(int)  # of rows, for the runs that are training
        self._found: dict[str, pd.DataFrame] = {}
        self._returns: dict[int, list[tuple[float, float, float]]] = defaultdict(list)
        self._seconds_before: dict[int, float] = defaultdict(float)

    def read_existing_rows(self, folder: RunFolder, training: Container[int]) -> dict[int, int]:
        """Read the rows that the folder holds, and return how many each run has lost.

        Columns are matched by name. One that is no longer logged stays, and is empty in new rows.
        """
        for name, header in self._headers.items():
            if (folder.path / name).exists():
                table = self._found[name] = read_rows(folder, name)
                self._headers[name] = tuple(dict.fromkeys([*header, *table.columns]))
        metrics = self._found.get(METRICS, pd.DataFrame({"run": [], "step": []}))
        refuse_cut_runs(folder, metrics, [r for r in folder.runs if r["run"] not in training])
        return count_lost_rows(folder, metrics, self._found.get(TIMES))

    def describe_columns(self) -> list[str]:
        """How the columns of the existing rows differ from those that are logged now."""
        if METRICS not in self._found or self._found[METRICS].empty:
            return []
        stored = [name for name in self._found[METRICS] if name not in _KEYS]
        notes = []
        if added := [name for name in self.columns if name not in stored]:
            notes.append(f"The earlier rows of {METRICS} have no {', '.join(added)}.")
        if dropped := [name for name in stored if name not in self.columns]:
            notes.append(f"The new rows of {METRICS} have no {', '.join(dropped)}.")
        return notes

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
        others = "," * (len(self._headers[TIMES]) - 3)  # columns that the user added
        for run, row in rows:
            logged = {name: row[name] for name in self.columns if math.isfinite(row[name])}
            cells = [
                f"{logged[name]:.9g}" if name in logged else ""
                for name in self._headers[METRICS][len(_KEYS) :]
            ]
            real, elapsed = step - row["idle_steps"], seconds + self._seconds_before[run.number]
            lines[METRICS].append(f"{run.number},{run.seed},{real},{','.join(cells)}\n")
            lines[TIMES].append(f"{run.number},{real},{elapsed:.3f}{others}\n")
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
        self._rewrite_found()
        kept: dict[str, dict[int, list]] = {name: defaultdict(list) for name in self._headers}
        for name, header in self._headers.items():
            file, by_run = self._folder / name, defaultdict(list)
            lines = file.read_text("utf-8", "replace").splitlines(True)[1:] if file.exists() else []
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
            write_atomically(file, _header_line(header) + rows)
        return kept

    def _rewrite_found(self) -> None:
        """From here on, the cells of every line are in the order of the header."""
        for name, table in self._found.items():
            header = self._headers[name]
            rows = table.reindex(columns=header).itertuples(index=False, name=None)
            lines = [",".join(map(_cell, row)) + "\n" for row in rows]
            write_atomically(self._folder / name, _header_line(header) + "".join(lines))
        self._found = {}

    def _note(self, run: Run, row: Mapping[str, float], seconds: float) -> None:
        self.counts[run.number] += 1
        values = {name: row[name] for name in self._headers[METRICS][len(_KEYS) :]}
        values["fps"] = row["step"] / max(seconds, 1e-3)
        log_scalars(self._tensorboard(run), int(row["step"]), values)
        if row["episodes"]:
            self._returns[run.number].append((row["step"], row["episode_return"], row["episodes"]))

    def _tensorboard(self, run: Run) -> Path:
        swept = {name: getattr(run.settings, name) for name in self._swept}
        return self._folder / "tensorboard" / folder_name(run_name(run.seed, swept))


def _parse(line: str, header: Sequence[str]) -> dict[str, float]:
    cells = line.rstrip().split(",")
    return {key: float(cell or "nan") for key, cell in zip(header, cells, strict=True)}


def _header_line(names: Sequence[str]) -> str:
    csv.writer(line := io.StringIO(), lineterminator="\n").writerow(names)
    return line.getvalue()


def _cell(value: float) -> str:
    """As it was first written, unless that would lose a digit."""
    if isinstance(value, int):
        return str(value)
    if math.isnan(value):
        return ""
    text = f"{value:.9g}"
    return text if math.isclose(float(text), value, rel_tol=1e-15) else repr(value)
