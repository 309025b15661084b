"""Find the runs in another tool's file or folder, and group them into arms."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from seedbed.envs.errors import UsageError, unknown
from seedbed.experiments.analysis.arms import UNKNOWN_ENV, Arm, Record
from seedbed.experiments.figures.saving import NUMBERS_SIGN
from seedbed.experiments.readers.csv_logs import read_csv_logs
from seedbed.experiments.readers.logs import Log
from seedbed.experiments.readers.run_names import split_names
from seedbed.experiments.readers.sb3_logs import read_evaluations, read_monitors

# Where a run has several, a metric comes from the first that has it.
FORMATS = ("monitor", "progress", "evaluations", "tensorboard", "csv")
_SHORT = 0.8  # a run with less than this share of the longest one's steps did not finish

Files = Mapping[str, Sequence[Path]]  # by format


def format_of(file: Path) -> str | None:
    name = file.name.lower()
    if name.startswith((".", "~$")):
        return None
    if name.endswith("monitor.csv"):
        return "monitor"
    if name == "progress.csv":
        return "progress"
    if "tfevents" in name:
        return "tensorboard"
    return {".npz": "evaluations", ".csv": "csv", ".tsv": "csv"}.get(file.suffix.lower())


def read_foreign(path: Path, files: Sequence[Path], only: str | None) -> list[Arm]:
    """`files` are those in the folder `path`, or `path` itself."""
    if only is not None and only not in FORMATS:
        raise unknown("format", only, FORMATS)
    if path.is_dir():
        logs = _read_folder(path, files, only)
    elif (kind := format_of(path) or "csv") in ("csv", "monitor", "progress"):
        logs = read_csv_logs(path)
    else:
        logs = [_read_run({kind: [path]})]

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


def _read_folder(root: Path, files: Sequence[Path], only: str | None) -> list[Log]:
    by_format: dict[str, list[Path]] = defaultdict(list)
    for file in files:
        if (kind := format_of(file)) and only in (None, kind) and not is_our_table(file):
            by_format[kind].append(file)
    if not by_format:
        raise UsageError(
            f"{root} holds no {only or 'results that seedbed can read'}"
            + (" files." if only else ": no run folder, CSV, .npz or TensorBoard file.")
        )
    if by_format.keys() == {"csv"}:
        paths = [file.relative_to(root).with_suffix("").parts for file in by_format["csv"]]
        return _named([read_csv_logs(file) for file in by_format["csv"]], paths)

    # A run is an outermost folder with such files. Other kinds of file below it belong to it.
    runs: dict[Path, dict[str, list[Path]]] = {}
    kinds = [kind for kind in FORMATS if kind in by_format and kind != "csv"]
    members = sorted(((f, k) for k in kinds for f in by_format[k]), key=lambda x: len(x[0].parts))
    for file, kind in members:
        folder = next((above for above in file.parents if above in runs), file.parent)
        found = runs.setdefault(folder, defaultdict(list))[kind]
        if found and (found[0].parent != file.parent or kind in ("progress", "evaluations")):
            raise UsageError(
                f"Cannot tell whether {found[0]} and {file} are one run or two. "
                "Give each run a folder of its own, or choose other files with --format."
            )
        found.append(file)
    if not set.intersection(*(set(found) for found in runs.values())):
        raise UsageError(
            f"The folders in {root} hold different kinds of file, and may be the same runs twice. "
            f"Choose one kind with --format: {', '.join(kinds)}."
        )
    paths = [folder.relative_to(root).parts or (root.resolve().name,) for folder in sorted(runs)]
    logs = _named([[_read_run(runs[folder])] for folder in sorted(runs)], paths)
    if unread := by_format["csv"]:
        note = f"Plain CSV files such as {unread[0]} are not read; --format csv reads only those."
        logs[0] = replace(logs[0], notes=[*logs[0].notes, note])
    return logs


def is_our_table(file: Path) -> bool:
    """The numbers of a figure, which may well have been saved among the logs."""
    if file.suffix != ".csv" or not file.is_file():
        return False
    with file.open("rb") as stream:
        return NUMBERS_SIGN in stream.readline(1000)


def _read_run(files: Files) -> Log:
    logs: list[Log] = []
    for kind in (kind for kind in FORMATS if kind in files):
        if kind == "monitor":
            logs.append(read_monitors(files[kind]))
        elif kind == "progress":
            logs += read_csv_logs(files[kind][0])[:1]
        elif kind == "evaluations":
            logs.append(read_evaluations(files[kind][0]))
        elif not logs or "progress" not in files:  # it would only repeat progress.csv, slowly
            from seedbed.experiments.readers.tensorboard_logs import read_events

            logs.append(read_events(files[kind]))
    tables, notes, taken = [], [], set()
    for log in logs:
        new = [name for name in log.table if name not in taken]
        tables.append(log.table[new])
        repeats = "episode_return" in taken
        notes += [note for note in log.notes if not (repeats and "training return" in note)]
        taken |= set(new) - {"step", "seconds"}
    scores = {name: value for log in logs for name, value in log.scores.items()}
    status = next((log.status for log in logs if log.status), None)
    table = pd.concat(tables, ignore_index=True)
    n_envs = next((log.n_envs for log in logs if "episodes" in log.table), None)
    return Log(table, env=logs[0].env, status=status, scores=scores, notes=notes, n_envs=n_envs)


def _named(found: Sequence[Sequence[Log]], paths: Sequence[Sequence[str]]) -> list[Log]:
    """What a log does not say of itself is taken from its path."""
    return [
        replace(
            log,
            name="/".join(filter(None, (*parts, log.name))),
            arm=log.arm or arm,
            env=log.env or env,
        )
        for logs, parts, (arm, env) in zip(found, paths, split_names(paths), strict=True)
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


def _arm(label: str, env: str, logs: Sequence[Log], source: Path) -> Arm:
    records = [Record(log.name, log.table) for log in logs]
    for place, (log, status) in enumerate(zip(logs, _statuses(records), strict=True)):
        evaluations = records[place].series("eval_return")[1]
        last = {"eval_return": evaluations[-1]} if len(evaluations) else {}
        scores = last | dict(log.scores)
        records[place] = Record(
            log.name, log.table, log.status or status, scores, n_envs=log.n_envs
        )
    count = f"{len(logs)} run{'s' * (len(logs) != 1)}"
    notes = [f"{source}: {count} of {label}" + f" on {env}" * (env != UNKNOWN_ENV) + "."]
    notes += dict.fromkeys(note for log in logs for note in log.notes)
    if any(np.isinf(log.table.get("episode_return", 0.0)).any() for log in logs):
        notes.append("Infinite returns are left out.")
    return Arm(label, env, records, str(source), logs[0].facts, notes=notes)
