"""Write a run folder while its runs train. It can be opened, or resumed, at any moment."""

import math
import shutil
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from seedbed.agents.saving.checkpoints import DamagedCheckpoint, decode_checkpoint, read_checkpoint
from seedbed.envs.errors import UsageError
from seedbed.envs.user_code.files import SEEN_FILES, SeenFiles, digest
from seedbed.experiments.planning.plan import Job, Run
from seedbed.experiments.provenance.code import IMPORTS, describe_code
from seedbed.experiments.readers.seedbed_runs import METRICS, TIMES, describe_lost_rows
from seedbed.experiments.storage.code_history import incomparable_roles
from seedbed.experiments.storage.files import read_limited, to_json, write_atomically
from seedbed.experiments.storage.records import not_started
from seedbed.experiments.storage.run_checkpoints import refuse_foreign
from seedbed.experiments.storage.run_folder import (
    RunFolder,
    checkpoint_path,
    origin_path,
)
from seedbed.experiments.training.manifest import describe_job, describe_software
from seedbed.experiments.training.metric_logs import MetricLogs

_KEPT_DIGESTS = 3  # of the previous checkpoint, the current one, and one that is being written


def refuse_if_taken(path: Path) -> None:
    def is_leftover(file: Path) -> bool:
        return file.name == ".lock" or file.match(".*.partial")

    if path.exists() and (not path.is_dir() or not all(map(is_leftover, path.iterdir()))):
        hint = ", or continue it with `seedbed resume`" if (path / "run.json").exists() else ""
        raise UsageError(
            f"{path} already exists, and is never overwritten. Choose another folder{hint}."
        )


class RunWriter:
    """`job` holds the runs that are still to be trained, numbered as in the folder.

    The caller holds the folder's lock. Nothing is written before `begin`.
    """

    def __init__(self, path: Path, job: Job, device: str, may_exist: bool) -> None:
        self.path, self.logs = path, MetricLogs(path, job.swept, job.columns)
        self._spans: list[tuple[float, float]] = []
        self._seconds_before, self._outcomes = 0.0, dict[int, dict[str, Any]]()
        self._written: dict[int, dict[str, Any]] = defaultdict(dict)  # as in summary.json
        self._lost_rows: dict[int, int] = {}
        self._notes = [note for code in job.code.values() for note in code.notes]
        self.is_empty = not (may_exist and (path / "run.json").exists())
        if self.is_empty:
            refuse_if_taken(path)
            self.job = replace(job, runs=[replace(run, number=k) for k, run in enumerate(job.runs)])
            self._manifest = describe_job(self.job, device)
        else:
            self._reopen(RunFolder(path), job, device)

    def begin(self, starts: Sequence[tuple[Run, int, str]]) -> None:
        """Each run with the iteration that it starts from, and the name of its shard."""
        steps = [(run, _steps_at(run, start)) for run, start, _ in starts]
        if "additions" in self._manifest:
            by_run = {run.number: step for run, step in steps}
            self._command_entry["from_steps"] = [by_run[run.number] for run in self.job.runs]
        self._record_origins([run for run, start, _ in starts if not start])
        for note in self._notes:
            print(f"Warning: {note}", file=sys.stderr)
        write_atomically(self.path / "run.json", to_json(self._manifest))
        self.add_notes(self._notes)
        for run, *_ in starts:
            if run.origin and not origin_path(self.path, run.number).exists():
                write_atomically(origin_path(self.path, run.number), run.origin)
        for planned in self._manifest["runs"]:
            self._outcomes.setdefault(planned["run"], not_started(planned))
        for (run, start, batch), (_, step) in zip(starts, steps, strict=True):
            outcome = self._outcomes[run.number]
            restarts = [*outcome.get("episodes_restarted_at", [])]
            if step != outcome["steps"]:  # the lost rows may be among those that are made again
                self._lost_rows.pop(run.number, None)
            saved = [content for at, content in run.saved.items() if at != start]
            saved += [run.saved[start]] if start else []
            self._written[run.number] = {"checkpoints": [*map(digest, saved)]}
            if start:
                state = decode_checkpoint(run.saved[start], run.number)
                hidden = not any(name.startswith("env.") for name in state)
                restarts += [step] * (hidden and start < run.settings.n_iterations)
            outcome = not_started({key: outcome[key] for key in ("run", "seed", "settings")})
            outcome |= {"steps": step, "batch": batch}
            if restarts := sorted({at for at in restarts if at <= step}):
                outcome["episodes_restarted_at"] = restarts
            self._outcomes[run.number] = outcome
        self._write_summary()
        # A checkpoint must never be ahead of the rows, so it goes back first.
        for run, start, _ in starts:
            current, previous = (
                checkpoint_path(self.path, run.number, old) for old in (False, True)
            )
            if start:
                write_atomically(current, run.saved[start])
            else:
                current.unlink(missing_ok=True)
                previous.unlink(missing_ok=True)
        self.logs.rewind(steps)

    def add_rows(self, step: int, seconds: float, rows: Sequence[tuple[Run, Mapping]]) -> None:
        self.is_empty = False
        self.logs.add(step, seconds, rows)

    def add_notes(self, notes: Sequence[str]) -> None:
        known = self._manifest.get("notes", [])
        if new := [note for note in notes if note not in known]:
            self._manifest["notes"] = [*known, *new]
            write_atomically(self.path / "run.json", to_json(self._manifest))

    def save(
        self, span: tuple[float, float], runs: Sequence[tuple[Run, Mapping[str, Any], bytes]]
    ) -> None:
        self.logs.flush()
        for _, outcome, _ in runs:
            if IMPORTS in outcome:
                self._record_imports(outcome[IMPORTS])
        # The digests go first, so that no kill leaves a checkpoint that the summary does not know.
        for run, _, checkpoint in runs:
            digests = self._written[run.number]["checkpoints"]
            if digests[-1:] != [latest := digest(checkpoint)]:
                digests.append(latest)
            del digests[:-_KEPT_DIGESTS]
        self._write_summary()
        for run, _, checkpoint in runs:
            current, previous = (
                checkpoint_path(self.path, run.number, old) for old in (False, True)
            )
            if not current.exists() or current.read_bytes() != checkpoint:
                write_atomically(current, checkpoint, keep_as=previous)
        for run, outcome, _ in runs:
            self.is_empty &= outcome["steps"] == 0
            self._outcomes[run.number] |= {k: x for k, x in outcome.items() if k != IMPORTS}
            rows = self.logs.counts[run.number] + self._lost_rows.get(run.number, 0)
            self._written[run.number]["rows"] = rows
            if outcome.get("status") == "finished":
                mean = self.logs.finish(run, outcome["steps"], outcome["eval_return"])
                self._outcomes[run.number]["train_return"] = mean
        self._spans.append(span)
        self._write_summary()

    def restarted_runs(self) -> int:
        return sum("episodes_restarted_at" in self._outcomes[run.number] for run in self.job.runs)

    def discard(self) -> None:
        """Nothing was trained, so leave the name free for the next try."""
        shutil.rmtree(self.path / "checkpoints", ignore_errors=True)
        for name in ("summary.json", METRICS, TIMES, "run.json", ".lock"):
            (self.path / name).unlink(missing_ok=True)
        with suppress(OSError):
            self.path.rmdir()

    def _reopen(self, folder: RunFolder, job: Job, device: str) -> None:
        """Take up the runs of `job` that the folder lacks or has not ended."""
        job = replace(job, env=job.env.as_trained(folder.spaces()))
        self._outcomes = {run["run"]: dict(run) for run in folder.runs}
        self._seconds_before = folder.summary["training_seconds"]
        known = {(run["seed"], to_json(run["settings"])): run for run in folder.runs}
        runs, planned = [], list(folder.manifest["runs"])
        for run in job.runs:
            swept = {name: getattr(run.settings, name) for name in job.swept}
            if (before := known.get((run.seed, to_json(swept)))) is None:
                planned.append({"run": len(planned), "seed": run.seed, "settings": swept})
                runs.append(replace(run, number=len(planned) - 1))
            elif before["status"] != "diverged":
                saved = _checkpoints(folder, before)
                if _needs_training(folder, before, run, saved):
                    batch = before.get("batch")
                    if folder.manifest.get("start_from") and not run.origin:
                        file = origin_path(folder.path, before["run"])
                        run = replace(run, origin=read_limited(file, 2**34))
                    runs.append(replace(run, number=before["run"], batch=batch, saved=saved))
        self.job = replace(job, runs=runs)

        self._written |= {run["run"]: folder.written(run) for run in folder.runs}
        self._lost_rows = self.logs.read_existing_rows(folder, {run.number for run in runs})
        self._notes += describe_lost_rows(folder, self._lost_rows)
        if not runs:  # so `begin` will not be called
            for note in describe_lost_rows(folder, self._lost_rows):
                print(f"Warning: {note}", file=sys.stderr)
        self._notes += self.logs.describe_columns()
        self._notes += [
            f"seedbed cannot tell whether the {role} is as it was: its code was recorded in "
            "another form, or not at all."
            for role in incomparable_roles(folder, describe_code(job.code))
        ]

        settings = folder.manifest["settings"] | {"steps": job.runs[0].settings.steps}
        addition = {"runs": [run.number for run in runs], "command": job.command}
        addition |= describe_code(job.code)
        additions = [*folder.manifest.get("additions", []), addition | describe_software(device)]
        changes = {"runs": planned, "settings": settings, "additions": additions}
        changes["notes"] = list(dict.fromkeys([*folder.manifest.get("notes", []), *job.env.notes]))
        self._manifest = folder.manifest | changes

    @property
    def _command_entry(self) -> dict[str, Any]:
        """The part of run.json that describes the command that is training now."""
        return self._manifest.get("additions", [self._manifest])[-1]

    def _record_imports(self, seen: SeenFiles) -> None:
        """Training may have imported modules that planning could not foresee."""
        SEEN_FILES.learn(seen)
        code = {role: own.with_later_imports() for role, own in self.job.code.items()}
        by_role = describe_code(code)["code_by_role"]
        if by_role != self._command_entry["code_by_role"]:
            self._command_entry["code_by_role"] = by_role
            write_atomically(self.path / "run.json", to_json(self._manifest))

    def _record_origins(self, fresh: Sequence[Run]) -> None:
        runs: dict[tuple[str, str], list[int]] = defaultdict(list)
        replaced = {run.number for run in fresh if run.origin_code}
        for origin in self._manifest.get("origin_code", []):
            runs[origin["file"], origin["digest"]] += [*set(origin["runs"]) - replaced]
        for run in fresh:
            for version in run.origin_code:
                runs[version.title, version.digest].append(run.number)
        if runs:
            self._manifest["origin_code"] = [
                {"file": file, "digest": hashed, "runs": sorted(set(numbers))}
                for (file, hashed), numbers in runs.items()
            ]

    def _write_summary(self) -> None:
        runs = [self._outcomes[number] for number in sorted(self._outcomes)]
        seconds = self._seconds_before + covered_seconds(self._spans)
        speed = sum(run["steps"] for run in runs) / seconds if seconds else None
        summary = {"steps_per_second": speed, "training_seconds": seconds, "runs": runs}
        summary["written"] = dict(sorted(self._written.items()))
        write_atomically(self.path / "summary.json", to_json(summary))


def _needs_training(
    folder: RunFolder, before: Mapping[str, Any], run: Run, saved: Mapping[int, bytes]
) -> bool:
    """Also if only an earlier checkpoint of a finished run is left, but not if none is."""
    total, name = run.settings.n_iterations, f"Run {before['run']} of {folder.path}"
    if saved and not (folder.path / METRICS).exists():
        raise UsageError(f"{folder.path / METRICS} is missing, so the runs cannot be continued.")
    if max(saved, default=0) > total:
        raise UsageError(f"{name} has trained past that many steps already.")
    if before["status"] == "interrupted":
        if before["steps"] and not saved:
            print(f"Warning: {name} has no usable checkpoint, and starts again.", file=sys.stderr)
        return True
    if not saved and total > folder.settings(before).n_iterations:
        raise UsageError(f"{name} has no usable checkpoint, so it cannot be extended.")
    return bool(saved) and total not in saved


def _steps_at(run: Run, iteration: int) -> int:
    if not iteration:
        return 0
    idle = int(decode_checkpoint(run.saved[iteration], run.number)["episodes.idle_steps"])
    return iteration * run.settings.steps_per_iteration - idle


def _checkpoints(folder: RunFolder, run: Mapping[str, Any]) -> dict[int, bytes]:
    saved = {}
    files = [checkpoint_path(folder.path, run["run"], old) for old in (True, False)]
    for file in filter(Path.exists, files):
        try:
            state = read_checkpoint(file)
            refuse_foreign(folder, run, file, state)
        except DamagedCheckpoint as error:
            print(f"Warning: {error} It is passed over.", file=sys.stderr)
        except UsageError as error:
            raise UsageError(f"{error} Put the run's own back, or remove the file.") from None
        else:
            saved[int(state["iteration"])] = file.read_bytes()
    return saved


def covered_seconds(spans: Sequence[Sequence[float]]) -> float:
    """The time during which at least one of the (start, end) spans was under way."""
    total, reached = 0.0, -math.inf
    for start, end in sorted(map(tuple, spans)):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total
