"""Train what a study still lacks, and say where it stands."""

import ast
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from seedbed.agents.settings import Settings, read_settings
from seedbed.envs.errors import UsageError
from seedbed.experiments.figures.tables import Table, one_line
from seedbed.experiments.files import locked, plain, read_json, to_json, write_atomically
from seedbed.experiments.run_folder import RunFolder
from seedbed.experiments.studies.sb3_arm import require_sb3, train_sb3
from seedbed.experiments.studies.study import Study
from seedbed.experiments.study_folder import FORMAT_VERSION, SB3, Cell, read_index
from seedbed.experiments.training.jobs import train_jobs
from seedbed.experiments.training.launchers import launcher_for
from seedbed.experiments.training.machines import Machine, usable_cores
from seedbed.experiments.training.origins import with_origins
from seedbed.experiments.training.plan import Job

_MAX_REASONS = 10


def run_study(study: Study, root: Path, command: str, machine: Machine) -> None:
    """Finished and diverged runs are kept. One that was interrupted goes on from its checkpoint."""
    ours = [job for cell, job in study.cells if cell.library != SB3]
    if len(ours) < len(study.cells):
        require_sb3()
    with launcher_for(machine, ours) as launcher, _exclusive(root, study):
        jobs, sb3_runs = {}, []
        for cell, job in study.cells:
            ended = _ended_runs(root, cell, job)
            missing = [run for run in job.runs if run.seed not in ended]
            if cell.library == SB3:
                sb3_runs += [(cell.sb3_run(root, run.seed), job, run.seed) for run in missing]
            elif missing:
                jobs[root / cell.folder] = replace(job, runs=missing)
        index = {
            "format_version": FORMAT_VERSION,
            "command": command,
            "file": study.file.name,
            "text": study.text,
            "cells": [asdict(cell) for cell, _ in study.cells],
        }
        write_atomically(root / "study.json", to_json(index))
        train_jobs({path: j for path, j in jobs.items() if not j.start_from}, launcher, True)
        folders = {(job.env.name, cell.arm): root / cell.folder for cell, job in study.cells}
        branches = {
            path: with_origins(job, folders[job.env.name, job.start_from])
            for path, job in jobs.items()
            if job.start_from
        }
        train_jobs(branches, launcher, may_exist=True)
        if sb3_runs:
            if not machine.quiet:
                print(f"Training {len(sb3_runs)} runs in Stable-Baselines3", file=sys.stderr)
            train_sb3(sb3_runs, machine.workers or usable_cores())


def status_text(study: Study, root: Path) -> str:
    rows, reasons = [], []
    for cell, job in study.cells:
        ended = _ended_runs(root, cell, job, warn=False)
        diverged = {seed: run for seed, run in ended.items() if run["status"] == "diverged"}
        counts = (len(ended) - len(diverged), len(diverged), len(cell.seeds) - len(ended))
        rows.append((cell.env, cell.arm, len(cell.seeds), *counts))
        for seed, run in diverged.items():
            reasons.append(f"Diverged, {cell.arm} on {cell.env}, seed {seed}: {run.get('reason')}.")
    if len(reasons) > _MAX_REASONS:
        reasons[_MAX_REASONS:] = ["Each summary.json has the other reasons."]
    table = Table(("env", "arm", "planned", "finished", "diverged", "missing"), rows)
    return "\n".join([table.text(), *map(one_line, reasons)])


@contextmanager
def _exclusive(root: Path, study: Study) -> Iterator[None]:
    if (root / "study.json").exists():
        index, cells = read_index(root)
        shared = {cell.folder for cell in cells} & {cell.folder for cell, _ in study.cells}
        if index["file"] != study.file.name and not shared:
            raise UsageError(f"{root} holds another study, {index['file']}. Choose another folder.")
    elif root.is_dir() and any(not path.name.startswith(".") for path in root.iterdir()):
        raise UsageError(f"{root} already exists and is not a study's folder. Choose another.")
    with locked(root):
        yield


def _ended_runs(root: Path, cell: Cell, job: Job, warn: bool = True) -> dict[int, Any]:
    """Refuses to take runs that were trained differently for this cell's."""
    path, ended = root / cell.folder, cell.outcomes(root)
    now = {"library": cell.library, **asdict(job.runs[0].settings)}
    del now["checkpoint_seconds"]  # it changes no result
    now |= {"algorithm_source": job.algorithm_source, "start_from": job.start_from}
    now |= {"algorithm": job.algorithm.name, "env": job.env.name}
    now |= {"env_kwargs": dict(job.env.kwargs), "backend": job.env.backend}
    before: dict[str, Any] = {}
    if (path / "run.json").exists():
        folder = RunFolder(path)
        before = folder.manifest | asdict(folder.settings(folder.runs[0])) | {"library": "seedbed"}
        for file in job.code if warn else ():
            if folder.manifest.get("code", {}).get(file) != job.code[file]:
                print(f"Warning: {file} has changed since {path} was trained.", file=sys.stderr)
    elif result := next(path.glob("seed-*/result.json"), None):
        stored = read_json(result)
        before = stored | asdict(Settings(**read_settings(stored["settings"]))) | {"library": SB3}
    for name in (name for name in now if name in before):
        if plain(now[name]) != plain(before[name]):
            raise UsageError(
                f"{path} was trained with {name} = {before[name]}, and the study now asks for "
                f"{now[name]}. Give the study another folder with --out, or remove that one."
            )
    for name, literal in before.get("env_literals", {}).items():
        if name in job.env.kwargs and _spells_another_value(literal, job.env.kwargs[name]):
            raise UsageError(
                f"{path} was trained with the env argument {name} = {literal}, and the study now "
                f"asks for {job.env.kwargs[name]!r}. Give the study another folder with --out."
            )
    return dict(ended)


def _spells_another_value(literal: str, value: Any) -> bool:
    """JSON cannot tell a tuple from a list, or the key 0 from "0", but an env can."""
    try:
        return ast.literal_eval(literal) != value
    except (ValueError, SyntaxError):  # such as inf or a date
        return False
