"""Stable-Baselines3's monitor files and evaluations.npz."""

import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from seedbed.envs.errors import UsageError
from seedbed.experiments.readers.foreign.columns import (
    LABELS,
    MAX_COLUMNS,
    listed,
    second_names,
    simplify,
)
from seedbed.experiments.readers.foreign.logs import Log, timed_from_its_start
from seedbed.experiments.readers.foreign.spreadsheet import Sheet, is_monitor, read_sheet
from seedbed.experiments.storage.files import refuse_if_larger

MAX_NPZ_BYTES = 2**30  # packed or not
MAX_MEANS = 2**24  # evaluations times arrays
_MONITOR_NAMES = {"r": "episode_return", "l": "episode_length", "t": "seconds"}
# A user's own column with one of these names becomes info/NAME.
_TAKEN = (*_MONITOR_NAMES.values(), "step", "episodes", "eval_return")
_EVALUATION_NAMES = {
    "results": "eval_return",
    "ep_lengths": "eval_length",
    "successes": "eval_success",
}


def read_monitors(files: Sequence[Path]) -> Log:
    """The files of all of a run's envs."""
    sheets = [read_sheet(file) for file in files]
    for file, sheet in zip(files, sheets, strict=True):
        if not is_monitor(sheet.table):
            raise UsageError(f"{file} lacks a monitor file's columns of numbers r, l and t.")
    return monitor_log(sheets)


def monitor_log(sheets: Sequence[Sheet]) -> Log:
    """Episodes in the order in which they ended. The step is the sum of their lengths."""
    notes = ["The training return is that of each episode in the monitor files."]
    notes += [note for sheet in sheets for note in sheet.notes]
    starts = [_start_of(sheet) for sheet in sheets]
    first_start = min((start for start in starts if start is not None), default=0.0)
    parts = []
    env = None
    for sheet, start in zip(sheets, starts, strict=True):
        table = _episodes(sheet, notes)
        env = _env_of(sheet) or env
        delay = 0 if start is None else start - first_start
        parts.append(table.assign(seconds=_without_restarts(table["seconds"].to_numpy()) + delay))
    table = pd.concat(parts).sort_values("seconds", kind="stable", ignore_index=True)
    # An extra column holds the last step's info. That tells an episode's success, but not its cost.
    if success := second_names(table).get("episode_success"):
        table["episode_success"] = table[success]
        notes.append(f"{success!r} is read as episode_success.")
    table = table.assign(step=table["episode_length"].cumsum(), episodes=1.0)
    return timed_from_its_start(Log(table, env=env, notes=notes, n_envs=len(sheets)))


def _without_restarts(seconds: np.ndarray) -> np.ndarray:
    """Rising times. The clock starts again whenever training is continued into the same file."""
    before = np.concatenate([seconds[:1], seconds[:-1]])
    return seconds + np.where(seconds < before, before, 0).cumsum()


def _env_of(sheet: Sheet) -> str | None:
    found = re.search(r"env_id\W{1,20}([\w/.:-]+)", sheet.preamble)
    return found[1] if found and found[1] not in ("None", "null") else None


def _start_of(sheet: Sheet) -> float | None:
    # Searched for, not parsed as JSON, since a spreadsheet splits and quotes this line.
    found = re.search(r"t_start\D{0,20}(\d+(?:[.,]\d+)?)", sheet.preamble)
    return float(found[1].replace(",", ".")) if found else None


def _episodes(sheet: Sheet, notes: list[str]) -> pd.DataFrame:
    """One file's columns of numbers, with any that the user had Monitor add. Adds to `notes`."""
    names = {}
    for name in sheet.table.select_dtypes("number"):
        own = f"info/{name}" if name in _TAKEN else name
        names[name] = _MONITOR_NAMES.get(name.lower(), own)
    table = sheet.table[list(names)].rename(columns=names)
    if sheet.table.empty:  # a header alone, whose columns have no type
        table = pd.DataFrame(columns=list(_MONITOR_NAMES.values()))
    if any(list(table).count(name) != 1 for name in _MONITOR_NAMES.values()):
        raise UsageError(f"{sheet.file} lacks a monitor file's columns of numbers r, l and t.")
    if labels := [n for n in sheet.table if simplify(n) in LABELS]:
        notes.append(f"A monitor file's labels are left out: {listed(labels)}.")
    empty = table[["episode_length", "seconds"]].isna().any(axis=1)
    if empty[:-1].any():
        raise UsageError(f"{sheet.file}, line {empty.idxmax()}: the episode lacks l or t.")
    if empty.any():
        notes.append(f"{sheet.file}: the last line is cut off, and is left out.")
    return table[~empty].astype(np.float64)


def read_evaluations(file: Path) -> Log:
    """Each array's mean over the episodes of an evaluation, which are not separate samples."""
    refuse_if_larger(file, MAX_NPZ_BYTES)
    try:
        _refuse_if_unpacks_large(file)
        with np.load(file, allow_pickle=False) as arrays:
            steps = arrays["timesteps"]
            if steps.size * len(arrays.files) > MAX_MEANS:
                raise UsageError(
                    f"{file} has {steps.size:,} evaluations in {len(arrays.files):,} arrays, and "
                    f"the limit for their product is {MAX_MEANS:,}."
                )
            columns = {"eval_return": _mean_by_evaluation(arrays["results"], steps)}
            left_out = []
            for name in (name for name in arrays.files if name not in ("timesteps", "results")):
                try:
                    means = _mean_by_evaluation(arrays[name], steps)
                    columns[_EVALUATION_NAMES.get(name, f"eval/{name}")] = means
                except ValueError:
                    left_out.append(name)
            table = pd.DataFrame({"step": steps.astype(np.float64), **columns})
    except UsageError:
        raise
    except KeyError:
        raise UsageError(f"{file} lacks the arrays timesteps and results.") from None
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error):
        raise UsageError(f"{file} is damaged, or holds more than arrays of numbers.") from None
    notes = []
    if left_out:
        notes.append(
            f"Arrays that lack numbers for some evaluation are left out: {listed(left_out)}."
        )
    is_finite = np.isfinite(columns["eval_return"][-1:]).all()
    return Log(table, status=None if is_finite else "diverged", notes=notes)


def _refuse_if_unpacks_large(file: Path) -> None:
    with zipfile.ZipFile(file) as archive:
        sizes = [member.file_size for member in archive.infolist()]
    if sum(sizes) > MAX_NPZ_BYTES:
        raise UsageError(f"{file} unpacks to more than the limit of {MAX_NPZ_BYTES >> 20:,} MB.")
    if len(sizes) > MAX_COLUMNS:
        raise UsageError(f"{file} has {len(sizes):,} arrays, and the limit is {MAX_COLUMNS:,}.")


def _mean_by_evaluation(array: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """From [evaluation] or [evaluation, episode]."""
    is_numbers = isinstance(array, np.ndarray) and array.dtype.kind in "biuf"
    if not is_numbers or array.ndim > 2 or array.shape[:1] != steps.shape or not array.size:
        raise ValueError("not a row of numbers for each evaluation")
    return array.reshape(len(steps), -1).mean(1, dtype=np.float64)
