"""Find the runs in another tool's file or folder, and group them into arms."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from seedbed.envs.errors import UsageError, unknown
from seedbed.experiments.analysis.arms import UNKNOWN_ENV, Arm, Record
from seedbed.experiments.readers.foreign.csv_logs import read_csv_logs
from seedbed.experiments.readers.foreign.logs import Log
from seedbed.experiments.readers.foreign.run_files import (
    DESPITE_NAME,
    FORMATS,
    Files,
    evaluation_words,
    format_of,
    sort_into_runs,
)
from seedbed.experiments.readers.foreign.run_names import split_names, usual_parts
from seedbed.experiments.readers.foreign.sb3_logs import read_evaluations, read_monitors
from seedbed.experiments.readers.foreign.tensorboard_logs import read_events
from seedbed.experiments.readers.own_csv import NUMBERS_SIGN

_SHORT = 0.8  # a run with less than this share of the longest one's steps did not finish


def read_foreign(path: Path, files: Sequence[Path], only: str | None) -> list[Arm]:
    """`files` are those in the folder `path`, or `path` itself."""
    if only is not None and only not in FORMATS:
        raise unknown("format", only, FORMATS)
    logs = _read_folder(path, files, only) if path.is_dir() else _read_file(path)

    # A file that every run calls by the same name is better known by its folder.
    named = path if path.is_dir() or format_of(path) in ("csv", None) else path.absolute().parent
    title = named.resolve().name if named.is_dir() else named.stem
    groups: dict[tuple[str, str], list[Log]] = defaultdict(list)
    for log in logs:
        groups[log.arm or "", log.env or UNKNOWN_ENV].append(log)
    labels = {arm for arm, _ in groups}
    own_labels = len(labels) > 1 or not path.is_dir()
    return [
        _arm(arm if arm and own_labels else title, env, members, path)
        for (arm, env), members in groups.items()
    ]


def _read_file(file: Path) -> list[Log]:
    kind = format_of(file) or "csv"
    if kind not in ("csv", "monitor", "progress"):
        return [_read_run({kind: [file]})]
    logs = read_csv_logs(file)
    if kind == "monitor" and evaluation_words(Path(file.name)):
        logs[0] = replace(logs[0], notes=[*logs[0].notes, DESPITE_NAME])
    return logs


def _read_folder(root: Path, files: Sequence[Path], only: str | None) -> list[Log]:
    by_format: dict[str, list[Path]] = defaultdict(list)
    for file in files:
        kind = format_of(file)
        if kind and only in (None, kind) and not _is_numbers_of_a_figure(file):
            by_format[kind].append(file)
    if not by_format and only:
        raise UsageError(f"{root} holds no {only} files.")
    if not by_format:
        raise UsageError(
            f"{root} holds no results that seedbed can read: no run folder, CSV, progress.txt, "
            ".npz or TensorBoard file."
        )
    if by_format.keys() == {"csv"}:
        paths = [file.relative_to(root).with_suffix("").parts for file in by_format["csv"]]
        return _named([read_csv_logs(file) for file in by_format["csv"]], paths, paths)

    runs, notes = sort_into_runs(root, by_format)
    paths = [folder.relative_to(root).parts or (root.resolve().name,) for folder in runs]
    usual = [usual_parts(*pair) for pair in zip(runs, paths, strict=True)]
    logs = _named([[_read_run(found)] for found in runs.values()], paths, usual)
    if unread := by_format["csv"]:
        notes.append(
            f"Plain CSV files such as {unread[0]} are not read; --format csv reads only those."
        )
    if texts := [file for file in files if file.name == "progress.txt" and not format_of(file)]:
        notes.append(f"A progress.txt that holds no table, such as {texts[0]}, is not read.")
    return [replace(logs[0], notes=[*logs[0].notes, *notes]), *logs[1:]]


def _is_numbers_of_a_figure(file: Path) -> bool:
    """Whether seedbed wrote it beside a figure, which may well have been saved among the logs."""
    if file.suffix != ".csv" or not file.is_file():
        return False
    with file.open("rb") as stream:
        return NUMBERS_SIGN in stream.readline(1000)


def _read_run(files: Files) -> Log:
    """One run from all of its files."""
    logs: dict[str, Log] = {}
    notes = []
    for kind in (kind for kind in FORMATS if kind in files):
        if kind == "monitor":
            logs[kind] = read_monitors(files[kind])
        elif kind == "progress":
            logs[kind], *others = read_csv_logs(files[kind][0])
            if others:
                raise UsageError(f"{files[kind][0]} holds several runs. Name that file itself.")
        elif kind == "evaluations":
            logs[kind] = read_evaluations(files[kind][0])
        elif "progress" in files:  # it would mostly repeat that file, slowly
            notes.append("TensorBoard files beside a progress file need --format tensorboard.")
        else:
            logs[kind] = read_events(files[kind])
    notes += _on_unlike_lengths(logs)
    merged = _merged(list(logs.values()))
    return replace(merged, notes=[*merged.notes, *notes])


def _merged(logs: Sequence[Log]) -> Log:
    """The logs of one run as one. A metric comes from the first log that has it."""
    tables = []
    notes = []
    taken: set[str] = set()
    for log in logs:
        new = [name for name in log.table if name not in taken]
        tables.append(log.table[new])
        # Only the log that gives the training return may say which column that is.
        has_return = "episode_return" in taken
        notes += [note for note in log.notes if not (has_return and "training return" in note)]
        taken |= set(new) - {"step", "seconds"}
    return Log(
        pd.concat(tables, ignore_index=True),
        env=logs[0].env,
        status=next((log.status for log in logs if log.status), None),
        scores={name: value for log in logs for name, value in log.scores.items()},
        notes=notes,
        n_envs=next((log.n_envs for log in logs if "episodes" in log.table), None),
    )


def _on_unlike_lengths(logs: Mapping[str, Log]) -> list[str]:
    """An evaluation env's monitor need not say so in its name, but it counts far fewer steps."""
    if "monitor" not in logs:
        return []
    return [
        f"The monitor files count far fewer steps than the {kind} file. If they are an "
        f"evaluation env's, use --format {kind}."
        for kind in ("progress", "tensorboard")
        if kind in logs
        and logs["monitor"].table["step"].max() < _SHORT * logs[kind].table["step"].max()
    ]


def _named(
    found: Sequence[Sequence[Log]], paths: Sequence[Sequence[str]], usual: Sequence[Sequence[str]]
) -> list[Log]:
    """A log is named by its path. What it does not say of itself is guessed from `usual`."""
    return [
        replace(
            log,
            name="/".join(filter(None, (*parts, log.name))),
            arm=log.arm or arm,
            env=log.env or env,
        )
        for logs, parts, (arm, env) in zip(found, paths, split_names(usual), strict=True)
        for log in logs
    ]


def _statuses(records: Sequence[Record]) -> list[str]:
    """A log that ends early was interrupted. One that goes on without its returns has diverged."""

    def short(ends: list[float]) -> np.ndarray:
        return np.array(ends) < _SHORT * max(ends)

    stopped = short([run.table["step"].max() if len(run.table) else 0 for run in records])
    silent = np.zeros(len(records), bool)
    for metric in ("episode_return", "eval_return"):
        ends = [max(run.series(metric)[0][-1:], default=0) for run in records]
        silent |= short(ends) & [metric in run.table for run in records]
    return np.select([stopped, silent], ["interrupted", "diverged"], "finished").tolist()


def _last_evaluation(record: Record) -> dict[str, float]:
    curves = {name: record.series(name)[1] for name in ("eval_return", "eval_success")}
    if not len(curves["eval_return"]):
        return {}
    return {name: values[-1] for name, values in curves.items() if len(values)}


def _arm(label: str, env: str, logs: Sequence[Log], source: Path) -> Arm:
    curves = [Record(log.name, log.table, n_envs=log.n_envs) for log in logs]
    records = []
    for log, record, guessed_status in zip(logs, curves, _statuses(curves), strict=True):
        scores = _last_evaluation(record) | dict(log.scores)
        records.append(replace(record, status=log.status or guessed_status, scores=scores))
    count = "1 run" if len(logs) == 1 else f"{len(logs)} runs"
    where = "" if env == UNKNOWN_ENV else f" on {env}"
    notes = [f"{source}: {count} of {label}{where}."]
    notes += dict.fromkeys(note for log in logs for note in log.notes)
    if any(np.isinf(log.table.get("episode_return", 0.0)).any() for log in logs):
        notes.append("Infinite returns are left out.")
    return Arm(label, env, records, str(source), logs[0].facts, notes=notes)
