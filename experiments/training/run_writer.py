"""Write a run folder while its runs train. It can be opened at any moment."""

import math
import shutil
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from seedbed.agents.diagnostics import COLUMNS
from seedbed.envs.errors import UsageError
from seedbed.experiments.files import make_folder, to_json, write_atomically
from seedbed.experiments.run_folder import RunFolder, checkpoint_path, run_name
from seedbed.experiments.training.manifest import describe_job, describe_software
from seedbed.experiments.training.plan import Job, Run
from seedbed.experiments.training.tensorboard_log import log_scalars

_HEADERS = {
    "metrics.csv": ",".join(("run", "seed", "step", *COLUMNS)),
    "times.csv": "run,step,seconds",  # kept apart, so that metrics.csv repeats byte for byte
}
_NO_OUTCOME = {"status": "interrupted", "steps": 0, "train_return": None, "eval_return": None}


def refuse_if_taken(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UsageError(f"{path} already exists, and is never overwritten. Choose another folder.")


class RunWriter:
    """`job` holds the runs that are still to be trained, numbered as in the folder."""

    def __init__(
        self, path: Path, job: Job, manifest: dict[str, Any], old: RunFolder | None
    ) -> None:
        self.path, self.job, self._manifest = path, job, manifest
        self.is_empty = old is None
        self._outcomes = {run["run"]: run | _NO_OUTCOME for run in manifest["runs"]}
        ended = (
            {run["run"]: run for run in old.runs if run["status"] != "interrupted"} if old else {}
        )
        self._outcomes |= ended
        self._old_seconds = old.summary["training_seconds"] if old and ended else 0.0
        self._spans: list[tuple[float, float]] = []
        self._last_tenth: dict[int, list[tuple[float, float]]] = defaultdict(list)
        # The summary first: once run.json names a run, the folder must account for it.
        self._write_summary()
        write_atomically(path / "run.json", to_json(manifest))
        self._tidy(keep=ended)
        for run in job.runs if old else ():
            shutil.rmtree(self._tensorboard(run), ignore_errors=True)

    @staticmethod
    def create(path: Path, job: Job, device: str) -> "RunWriter":
        refuse_if_taken(path)
        job = replace(job, runs=[replace(run, number=k) for k, run in enumerate(job.runs)])
        manifest = describe_job(job, device)
        make_folder(path)
        try:
            (path / "checkpoints").mkdir()  # of two processes that race here, one fails
        except FileExistsError:
            refuse_if_taken(path)
        except OSError as error:
            raise UsageError(f"Cannot write to {path}: {error.strerror}.") from None
        return RunWriter(path, job, manifest, None)

    @staticmethod
    def extend(folder: RunFolder, job: Job, device: str) -> "RunWriter":
        """Train the seeds of `job` that the folder lacks. Interrupted ones start again."""
        manifest = dict(folder.manifest)
        known = {run["seed"]: run for run in folder.runs}
        runs, added = [], list(manifest["runs"])
        for run in job.runs:
            if run.seed not in known:
                added.append({"run": len(added), "seed": run.seed, "settings": {}})
                runs.append(replace(run, number=len(added) - 1))
            elif known[run.seed]["status"] == "interrupted":
                runs.append(replace(run, number=known[run.seed]["run"]))
        addition = {"runs": [run.number for run in runs], "command": job.command, "code": job.code}
        additions = [*manifest.get("additions", []), addition | describe_software(device)]
        manifest |= {"runs": added, "additions": additions}
        return RunWriter(folder.path, replace(job, runs=runs), manifest, folder)

    def add_rows(self, step: int, seconds: float, rows: Sequence[tuple[Run, Mapping]]) -> None:
        self.is_empty = False
        with self._open("metrics.csv") as metrics, self._open("times.csv") as times:
            for run, row in rows:
                cells = (f"{row[name]:.9g}" if math.isfinite(row[name]) else "" for name in COLUMNS)
                metrics.write(f"{run.number},{run.seed},{step},{','.join(cells)}\n")
                times.write(f"{run.number},{step},{seconds:.3f}\n")
                log_scalars(self._tensorboard(run), step, {**row, "fps": step / seconds})
                self._outcomes[run.number]["steps"] = step
                if row["episodes"] and step > 0.9 * run.settings.total_steps:
                    self._last_tenth[run.number].append((row["episode_return"], row["episodes"]))

    def end_runs(
        self, span: tuple[float, float], runs: Sequence[tuple[Run, Mapping[str, Any], bytes]]
    ) -> None:
        for run, outcome, checkpoint in runs:
            self.is_empty &= outcome["steps"] == 0
            write_atomically(checkpoint_path(self.path, run.number), checkpoint)
            self._outcomes[run.number] |= outcome
            if outcome["status"] == "finished":
                log_scalars(
                    self._tensorboard(run),
                    outcome["steps"],
                    {"eval_return": outcome["eval_return"]},
                )
                if rows := self._last_tenth.pop(run.number, None):
                    mean = sum(value * count for value, count in rows) / sum(n for _, n in rows)
                    self._outcomes[run.number]["train_return"] = mean
        self._spans.append(span)
        self._write_summary()

    def close(self) -> None:
        if self.is_empty:  # nothing was trained, so leave the name free for the next try
            shutil.rmtree(self.path / "checkpoints")
            for name in ("run.json", "summary.json", *_HEADERS):
                (self.path / name).unlink()
            with suppress(OSError):
                self.path.rmdir()
            return
        self._write_summary()
        self._tidy(keep=self._outcomes)

    def _open(self, name: str) -> Any:
        return (self.path / name).open("a", newline="")

    def _tensorboard(self, run: Run) -> Path:
        swept = {name: getattr(run.settings, name) for name in self.job.swept}
        return self.path / "tensorboard" / run_name(run.seed, swept)

    def _tidy(self, keep: Collection[int]) -> None:
        """Sort the rows by run, as workers deliver them in no fixed order."""
        for name, header in _HEADERS.items():
            file = self.path / name
            lines = file.read_text().splitlines(keepends=True)[1:] if file.exists() else []
            numbered = [(int(line.partition(",")[0]), line) for line in lines if line[-1] == "\n"]
            rows = [line for run, line in sorted(numbered, key=lambda x: x[0]) if run in keep]
            write_atomically(file, f"{header}\n{''.join(rows)}")

    def _write_summary(self) -> None:
        runs = list(self._outcomes.values())
        seconds = self._old_seconds + covered_seconds(self._spans)
        speed = sum(run["steps"] for run in runs) / seconds if seconds else None
        summary = {"steps_per_second": speed, "training_seconds": seconds, "runs": runs}
        write_atomically(self.path / "summary.json", to_json(summary))


def covered_seconds(spans: Sequence[Sequence[float]]) -> float:
    """The time during which at least one of the (start, end) spans was under way."""
    total, reached = 0.0, -math.inf
    for start, end in sorted(map(tuple, spans)):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total
