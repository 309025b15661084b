"""Read one of seedbed's own CSV files by its columns' names, also after another tool saved it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from seedbed.envs.errors import UsageError
from seedbed.experiments.storage.files import read_limited

MAX_BYTES = 2**32  # above what the most runs that a folder may hold write by default
MAX_COLUMNS = 10_000
# How the header ends in the CSV that is saved beside a figure. It tells that file from a log.
NUMBERS_SIGN = b",ci95_low,ci95_high,n"
_WHOLE_NUMBERS = ("run", "seed", "step", "episodes")
_INDEX = re.compile(r"(Unnamed: \d+(\.\d+)?)?")  # the name of an index that pandas or R saved


def read_own_csv(
    file: Path,
    needed: Sequence[str],
    is_saved: Callable[[Mapping[str, str]], bool] = lambda row: True,
) -> pd.DataFrame:
    """`is_saved` says whether a row is known to have been written whole.

    A last line with no end is otherwise taken to be cut off, or to be still being written.
    """
    try:
        text = read_limited(file, MAX_BYTES).decode("utf-8-sig")
        header, lines = _checked_lines(file, io.StringIO(text, newline=None), needed, is_saved)
    except UnicodeDecodeError:
        raise UsageError(f"{file} is damaged: it is not UTF-8 text. Save it as that.") from None
    except csv.Error as error:
        raise UsageError(f"{file} is damaged: {error}.") from None

    places = range(len(header))
    table = pd.read_csv(
        io.StringIO("".join(lines.values())),
        names=places,
        skipinitialspace=True,
        low_memory=False,
    ).set_axis(list(lines))
    columns = {}
    for place, name in enumerate(header):
        if not _INDEX.fullmatch(name):
            columns[name] = _numbers(file, name, table[place])
        elif not pd.api.types.is_integer_dtype(table[place]) and table[place].notna().any():
            raise UsageError(f"{file} is damaged: its column {place + 1} needs a name.")
    return pd.DataFrame(columns).reset_index(drop=True)


def _checked_lines(
    file: Path,
    text: io.StringIO,
    needed: Sequence[str],
    is_saved: Callable[[Mapping[str, str]], bool],
) -> tuple[list[str], dict[int, str]]:
    """The header, and by their numbers the lines that hold a row."""
    lines = {number: line for number, line in enumerate(text, 1) if line.strip(', \t\n"')}
    header = _cells(lines.pop(min(lines))) if lines else []
    if len(header) > MAX_COLUMNS:
        raise UsageError(f"{file} has more than the limit of {MAX_COLUMNS:,} columns.")
    if missing := [name for name in needed if name not in header]:
        raise UsageError(
            f"{file} is damaged: it has no column {missing[0]!r}. Its first line must name the "
            "columns, with commas between them."
        )
    if twice := [name for name, count in Counter(header).items() if name and count > 1]:
        raise UsageError(f"{file} is damaged: two columns are named {twice[0]!r}.")

    last = max(lines, default=None)
    if last is not None and not lines[last].endswith("\n"):
        cells = _cells(lines[last])
        if len(cells) < len(header) or not is_saved(dict(zip(header, cells, strict=False))):
            del lines[last]
    for number, line in lines.items():
        count = len(_cells(line)) if '"' in line else line.count(",") + 1
        if count != len(header):
            raise UsageError(
                f"{file} is damaged: line {number} has {count} cells and the header has "
                f"{len(header)}, so they cannot be matched to their names."
            )
        if line.count('"') % 2:
            raise UsageError(f"{file} is damaged: line {number} has an unclosed quote.")
    return header, lines


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], skipinitialspace=True))]


def _numbers(file: Path, name: str, cells: pd.Series) -> pd.Series:
    """`cells` is indexed by line number."""
    numbers = pd.to_numeric(cells, errors="coerce")
    is_whole = name in _WHOLE_NUMBERS
    wrong = (numbers % 1 != 0) if is_whole else (numbers.isna() & cells.notna())
    if wrong.any():
        line = wrong.idxmax()
        found = "nothing" if pd.isna(cells[line]) else repr(str(cells[line])[:40])
        kind = "a whole number" if is_whole else "a number"
        raise UsageError(f"{file} is damaged: line {line} has {found} for {name}, not {kind}.")
    return numbers.astype("int64" if is_whole else "float64")
