"""Which files of another tool's folder belong to which run."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from seedbed.envs.errors import UsageError

# Where a run has several, a metric comes from the first that has it.
FORMATS = ("monitor", "progress", "evaluations", "tensorboard", "csv")

# The words by which people tell an evaluation env's files from those of training.
_EVALUATION = {
    *("eval", "evals", "evaluate", "evaluation", "evaluations"),
    *("test", "testing", "val", "valid", "validation"),
}
_NEUTRAL = {"train", "training", "env", "envs", "monitor", "monitors", "log", "logs"}
_ALGORITHMS = {"ppo", "a2c", "trpo", "dqn", "sac", "td3", "ddpg", "tqc"}

# Spinning Up's header: its column of steps, or without that a first line of names between tabs.
_STEP_COLUMN = re.compile(rb'(?:^|[\t,;])"?TotalEnvInteracts"?(?:[\t,;\r]|$)', re.MULTILINE)
_HEADER = re.compile(rb"[A-Za-z]\S*(?:\t[A-Za-z]\S*)+\r?\n")

DESPITE_NAME = "Monitor files whose path suggests evaluation are read as training."

Files = Mapping[str, Sequence[Path]]  # by format


class _Member(NamedTuple):
    """A file of some run."""

    file: Path
    kind: str
    home: Path  # its folder; for an evaluation's file, the folder of the training


def format_of(file: Path) -> str | None:
    """One of `FORMATS`, or None for a file that is no log."""
    name = file.name.lower()
    if name.startswith((".", "~$")):
        return None
    if name.endswith("monitor.csv"):
        return "monitor"
    if name == "progress.csv" or (name == "progress.txt" and _is_spinning_up(file)):
        return "progress"
    if "tfevents" in name:
        return "tensorboard"
    return {".npz": "evaluations", ".csv": "csv", ".tsv": "csv"}.get(file.suffix.lower())


def _is_spinning_up(file: Path) -> bool:
    """Anybody's notes may be called progress.txt, but its own is a table beside a config.json."""
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        start = stream.read(2**16)
    if _STEP_COLUMN.search(start):
        return True
    return bool(_HEADER.match(start)) and file.with_name("config.json").exists()


def sort_into_runs(root: Path, by_format: Files) -> tuple[dict[Path, Files], list[str]]:
    """Each run's files by its folder, and notes on those that are left out.

    A run is an outermost folder with such files. Other kinds of file below it belong to it.
    """
    kinds = [kind for kind in FORMATS if kind in by_format and kind != "csv"]
    twins = _training_twins(root, {kind: by_format[kind] for kind in kinds})
    monitors = by_format.get("monitor", [])
    left_out = [file for file in monitors if file in twins]
    members = [
        _Member(file, kind, twins.get(file, file).parent)
        for kind in kinds
        for file in by_format[kind]
        if kind != "monitor" or file not in twins
    ]

    runs: dict[Path, dict[str, list[Path]]] = {}
    for file, kind, home in sorted(members, key=lambda member: len(member.home.parts)):
        folder = next((above for above in (home, *home.parents) if above in runs), home)
        found = runs.setdefault(folder, defaultdict(list))[kind]
        if found:
            _refuse_second_file(kind, found[0], file)
        found.append(file)
    if not set.intersection(*(set(found) for found in runs.values())):
        raise UsageError(
            f"The folders in {root} hold different kinds of file, and may be the same runs twice. "
            f"Choose one kind with --format: {', '.join(kinds)}."
        )
    notes = []
    if left_out:
        notes.append(
            f"Monitor files of evaluation, such as {left_out[0]}, are left out of the training "
            "curve."
        )
    if any(evaluation_words(file.relative_to(root)) for file in monitors if file not in twins):
        notes.append(DESPITE_NAME)
    notes += _on_unlike_names([files["monitor"] for files in runs.values() if "monitor" in files])
    return dict(sorted(runs.items())), notes


def _refuse_second_file(kind: str, first: Path, second: Path) -> None:
    """Refuse two files of one kind in one run, unless they are clearly parts of that run."""
    if first.parent != second.parent or kind in ("progress", "evaluations"):
        raise UsageError(
            f"Cannot tell whether {first} and {second} are one run or two. "
            "Give each run a folder of its own, or choose other files with --format."
        )
    if kind == "monitor" and _run_marks(first) != _run_marks(second):
        raise UsageError(
            f"Cannot tell whether {first} and {second} are both training envs of one run. "
            "If they are, let their names differ only in a number, as 0.monitor.csv and "
            "1.monitor.csv. Otherwise put eval in the name of an evaluation's file, and give "
            "each run a folder of its own."
        )


def _training_twins(root: Path, by_format: Files) -> dict[Path, Path]:
    """For each file of an evaluation, a file of the training that it belongs to.

    Their folders differ at most in words such as train and eval, and its path has more of the
    latter. So an experiment that is merely called test is not taken for an evaluation.
    """

    def role(file: Path) -> tuple[str, ...]:
        return _without_role(file.parent.relative_to(root))

    def suspicion(file: Path) -> int:
        return evaluation_words(file.relative_to(root))

    logs = [file for kind, files in by_format.items() if kind != "evaluations" for file in files]
    training = {role(file): file for file in sorted(logs, key=suspicion, reverse=True)}
    # A folder with a progress file is a run of its own, whatever it is called.
    progress = {file.parent: file for file in by_format.get("progress", [])}
    twins = {}
    for file in (*by_format.get("monitor", []), *by_format.get("evaluations", [])):
        twin = progress.get(file.parent) or training.get(role(file))
        if twin and suspicion(twin) < suspicion(file):
            twins[file] = twin
    return twins


def evaluation_words(path: Path) -> int:
    """How many words in the path suggest an evaluation."""
    return sum(word in _EVALUATION for part in path.parts for word in _words(part))


def _without_role(folder: Path) -> tuple[str, ...]:
    """The same for one run's folders of training and evaluation, as run1/train and run1/eval."""
    words = (word for part in folder.parts for word in _words(part))
    return tuple(word for word in words if word not in _EVALUATION and word not in _NEUTRAL)


def _run_marks(monitor: Path) -> tuple[bool, set[str]]:
    """What the names of one run's training monitors share: any seed, algorithm or word like eval.

    A plain monitor.csv beside named ones is often an evaluation env's, so that is a mark too.
    """
    name = monitor.name.lower()
    marks = set(re.findall(r"(?:seed|run|trial)[\s_=-]?\d+", name))
    marks |= _ALGORITHMS & set(re.split(r"[\W_]|monitor", name))
    marks |= _EVALUATION & set(_words(monitor.name))
    return name == "monitor.csv", marks


def _on_unlike_names(monitors_by_run: Sequence[Sequence[Path]]) -> list[str]:
    """Monitors whose names differ in more than a number need not be one run's envs."""
    for first, *others in monitors_by_run:
        for other in others:
            if re.sub(r"\d+", "0", first.name) != re.sub(r"\d+", "0", other.name):
                return [
                    f"{first} and {other} are read as training envs of one run. If they are not, "
                    "put eval in the name of an evaluation's file, and give each run a folder of "
                    "its own."
                ]
    return []


def _words(name: str) -> list[str]:
    """Of EvalEnv_0.monitor.csv: eval, env, 0, monitor and csv."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?=monitor)", " ", name)
    return re.findall(r"[^\W\d_]+|\d+", spaced.lower())
