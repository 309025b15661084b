"""Stable-Baselines3's monitor files and evaluations.npz."""

import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from seedbed.envs.errors import UsageError
from seedbed.experiments.files import refuse_if_larger
from seedbed.experiments.readers.logs import Log
from seedbed.experiments.readers.spreadsheet import MAX_BYTES, Sheet, read_sheet


def is_monitor(sheet: Sheet) -> bool:
    return {name.lower() for name in sheet.table} >= {"r", "l", "t"}


def read_monitors(files: Sequence[Path]) -> Log:
    """The files of all of a run's envs."""
    sheets = [read_sheet(file) for file in files]
    for file, sheet in zip(files, sheets, strict=True):
        if not is_monitor(sheet):
            raise UsageError(f"{file} lacks a monitor file's columns of numbers r, l and t.")
    return monitor_log(sheets)


def monitor_log(sheets: Sequence[Sheet]) -> Log:
    """Episodes in the order in which they ended. The step is the sum of their lengths."""
    parts, starts, env = [], [], None
    for sheet in sheets:
        table = sheet.table.rename(columns=str.lower)[["r", "l", "t"]]
        empty = table[["l", "t"]].isna().any(axis=1)
        if empty[:-1].any():  # the last line may have been cut off
            raise UsageError(f"{sheet.file}, line {empty.idxmax()}: the episode lacks l or t.")
        table = table[~empty]
        # Searched for, not parsed as JSON, since a spreadsheet splits and quotes this line.
        start = re.search(r"t_start\D*(\d+(?:[.,]\d+)?)", sheet.preamble)
        starts.append(float(start[1].replace(",", ".")) if start else 0.0)
        named = re.search(r"env_id\W+([\w/.:-]+)", sheet.preamble)
        env = named[1] if named and named[1] not in ("None", "null") else env
        # The clock starts again each time that training is continued into the same file.
        t = table["t"].to_numpy(np.float64)
        before = np.concatenate([t[:1], t[:-1]])
        parts.append(table.assign(t=t + np.where(t < before, before, 0).cumsum() + starts[-1]))
    episodes = pd.concat(parts).sort_values("t", kind="stable").astype(np.float64)
    columns = {
        "step": episodes["l"].cumsum(),
        "seconds": episodes["t"] - min(starts),
        "episode_return": episodes["r"],
        "episode_length": episodes["l"],
    }
    table = pd.DataFrame({name: column.to_numpy() for name, column in columns.items()})
    notes = ["The training return is that of each episode in the monitor files."]
    notes += [note for sheet in sheets for note in sheet.notes]
    return Log(table.assign(episodes=1.0), env=env, notes=notes, n_envs=len(sheets))


def read_evaluations(file: Path) -> Log:
    refuse_if_larger(file, MAX_BYTES)
    try:
        with zipfile.ZipFile(file) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked <= MAX_BYTES:
            with np.load(file, allow_pickle=False) as arrays:
                steps, returns = (arrays[k].astype(np.float64) for k in ("timesteps", "results"))
            # The second axis counts episodes of one run, which are not separate samples.
            table = pd.DataFrame({"step": steps, "eval_return": returns.mean(1)})
            return Log(table, status=None if np.isfinite(returns[-1:]).all() else "diverged")
    except KeyError:
        raise UsageError(f"{file} lacks the arrays timesteps and results.") from None
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error):
        raise UsageError(f"{file} is damaged, or holds more than arrays of numbers.") from None
    raise UsageError(f"{file} unpacks to more than the limit of {MAX_BYTES / 2**20:,.0f} MB.")
