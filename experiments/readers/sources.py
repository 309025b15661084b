"""From the paths that a user names to labelled arms."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from seedbed.envs.errors import UsageError, unknown
from seedbed.experiments.analysis.arms import UNKNOWN_ENV, Arm, labels_of
from seedbed.experiments.analysis.mixes import describe_differences
from seedbed.experiments.analysis.readings import reading_notes
from seedbed.experiments.readers.baselines import PREFIX, read_baseline
from seedbed.experiments.readers.foreign.folders import format_of, read_foreign
from seedbed.experiments.readers.seedbed_runs import read_run_folder
from seedbed.experiments.readers.seedbed_studies import read_study_folder
from seedbed.experiments.storage.run_folder import RunFolder

MAX_FILES = 100_000


def read_sources(
    paths: Sequence[str | os.PathLike[str]],
    labels: Sequence[str] = (),
    chosen: Sequence[str] = (),
    only: str | None = None,
) -> list[Arm]:
    """`labels` names each source, and sources of one name are merged. `chosen` picks arms."""
    if not paths:
        raise UsageError("Name at least one folder or file of results.")
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise UsageError("Give each folder, file or result as an argument of its own.")
    if isinstance(labels, str) or (labels and len(labels) != len(paths)):
        raise UsageError(f"Give a list of {len(paths)} labels, one for each source.")
    sources = _on_shared_envs([_read(path, only) for path in paths])
    if labels:
        pairs = zip(sources, labels, strict=True)
        arms = [arm for source, label in pairs for arm in _relabel(source, label)]
    else:
        arms = [arm for source in sources for arm in source]

    # A log that names no env is taken to be of the one env that the others name.
    envs = {arm.env for arm in arms} - {UNKNOWN_ENV}
    if len(envs) == 1:
        [env] = envs
        note = f"It names no env, and is taken to be {env}."
        arms = [a if a.env == env else replace(a, env=env, notes=[*a.notes, note]) for a in arms]
    arms = _merge(arms) if labels else _tell_apart(arms)

    for label in chosen:
        if label not in labels_of(arms):
            raise unknown("arm", label, labels_of(arms))
    return [arm for label in dict.fromkeys(chosen) for arm in arms if arm.label == label] or arms


def notes_of(arms: Sequence[Arm]) -> list[str]:
    notes = [" ".join(arm.notes) for arm in arms if arm.notes]
    return [*notes, *describe_differences(arms), *reading_notes(arms)]


def _on_shared_envs(sources: list[list[Arm]]) -> list[list[Arm]]:
    """Beside other results, a baseline brings only their envs."""
    own = {arm.env for arms in sources for arm in arms if not _is_baseline(arm)} - {UNKNOWN_ENV}
    kept = [[a for a in arms if not (own and _is_baseline(a)) or a.env in own] for arms in sources]
    for arms, left in zip(sources, kept, strict=True):
        if arms and not left:
            envs = ", ".join(dict.fromkeys(arm.env for arm in arms))
            raise UsageError(f"{arms[0].source} has no runs on {min(own)}, only on {envs}.")
    return kept


def _is_baseline(arm: Arm) -> bool:
    return arm.source.startswith(PREFIX) and arm.label.startswith(PREFIX)


def _read(source: str | os.PathLike[str], only: str | None) -> list[Arm]:
    path = Path(source).expanduser()
    if str(source).startswith(PREFIX) and not path.exists():
        return read_baseline(str(source))
    if not path.exists():
        raise UsageError(f"There is no folder or file {path}.")
    if not path.is_dir():
        return read_foreign(path, [path], only)
    arms, files = [], []
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        if "study.json" in names or "run.json" in names:
            here = Path(folder)
            is_study = "study.json" in names
            arms += read_study_folder(here) if is_study else read_run_folder(RunFolder(here))
            subfolders.clear()
        else:
            files += [Path(folder, name) for name in sorted(names)]
        if len(files) > MAX_FILES:
            raise UsageError(f"{path} holds more than the limit of {MAX_FILES:,} files.")
    foreign = [file for file in files if format_of(file) not in (None, "csv")]
    return arms + (
        read_foreign(path, foreign if arms else files, only) if foreign or not arms else []
    )


def _relabel(arms: Sequence[Arm], label: str) -> list[Arm]:
    """The arms of a sweep or study stay apart. Foreign runs were only grouped by a guess."""
    apart = len(labels_of(arms)) > 1
    return [replace(a, label=f"{label} {a.label}" if apart and a.settings else label) for a in arms]


def _merge(arms: Sequence[Arm]) -> list[Arm]:
    merged: dict[tuple[str, str], Arm] = {}
    for arm in arms:
        first = merged.setdefault((arm.label, arm.env_title), arm)
        if first is arm:
            continue
        if Path(first.source).resolve() == Path(arm.source).resolve() and not first.settings:
            names = {run.name for run in first.records} & {run.name for run in arm.records}
            if names:
                raise UsageError(f"{arm.source} is named twice, so its runs would count twice.")
        if first.settings and arm.settings:
            twice = {run.name for run in first.records} & {run.name for run in arm.records}
            if twice or first.settings != arm.settings:
                cause = f"both hold seed {min(twice)}" if twice else "their settings differ"
                raise UsageError(f"{first.source} and {arm.source} cannot be one arm: {cause}.")
        records, notes = [*first.records, *arm.records], [*first.notes, *arm.notes]
        code = {**first.code, **arm.code}
        merged[arm.label, arm.env_title] = replace(first, records=records, notes=notes, code=code)
    return list(merged.values())


def _tell_apart(arms: Sequence[Arm]) -> list[Arm]:
    """Arms with one label on one env are named by their source instead, never merged."""
    counts = Counter((arm.label, arm.env_title) for arm in arms)
    clashing = {label for (label, _), count in counts.items() if count > 1}
    paths = {arm.source: Path(arm.source).resolve() for arm in arms if arm.label in clashing}
    common = Path(os.path.commonpath([path.parent for path in paths.values()])) if paths else Path()
    result, seen = [], Counter[tuple[str, str]]()
    for arm in arms:
        label = arm.label
        if label in clashing:
            label = f"{label} ({paths[arm.source].relative_to(common)})"
        seen[label, arm.env_title] += 1
        repeat = seen[label, arm.env_title]
        result.append(replace(arm, label=label if repeat == 1 else f"{label} #{repeat}"))
    return result
