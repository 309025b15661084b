"""Read a CSV file however it was saved: any usual delimiter, encoding and number format."""

import codecs
import csv
import io
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from seedbed.envs.errors import UsageError
from seedbed.experiments.readers.foreign.columns import (
    KNOWN,
    LABELS,
    MAX_COLUMNS,
    STEP_NAMES,
    SUCCESS_NAMES,
    listed,
    simplify,
)
from seedbed.experiments.readers.foreign.numbers import ABSENT, read_numbers
from seedbed.experiments.storage.files import as_utf8, read_limited

MAX_BYTES = 2**30
_HEADER_WITHIN = 100  # lines
_MAX_NAME = 500  # characters
_MAX_ABSENT_CELLS = 2**21  # cells that short rows and empty lines leave to be filled in
_MAX_LINE_BYTES = 2**22  # of a line that is split to see whether it is a header
_UNFINISHED_NUMBER = re.compile(r"[+-]|[+-]?[\d.,]+[eE][+-]?|[+-]?\d*[.,]")
_MONITOR = ["r", "l", "t"]
_MONITOR_ROW = re.compile(rb"(?: *-?[\d.]+(?:[eE][+-]?\d+)?(?:,|\s*$)){3}")
_TRUTHS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_MISSING = [form for text in ABSENT for form in (text, text.upper(), text.title())] + ["NaN"]


@dataclass(frozen=True)
class Sheet:
    file: Path
    table: pd.DataFrame  # indexed by line number. Text is categorical
    preamble: str  # what stands above the header
    notes: list[str]


class _Header(NamedTuple):
    preamble: list[bytes]  # the lines above it
    cells: list[str]
    delimiter: str
    is_in_file: bool = True


def read_sheet(file: Path) -> Sheet:
    """The file's named columns. Labels are read as categories, and the rest as numbers."""
    content = as_utf8(file, read_limited(file, MAX_BYTES))
    if b"\n" not in content:
        content = content.replace(b"\r", b"\n")
    header = _find_header(file, content)
    width = len(header.cells)
    _refuse_if_too_wide(file, content, header.cells)
    content, notes = _without_cut_line(file, content, header.delimiter, width)
    if not header.is_in_file:
        notes.append("A monitor file has no header, and its columns are read as r, l and t.")
    names = {place: name.strip() for place, name in enumerate(header.cells) if name.strip()}
    if twice := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise UsageError(f"{file} has two columns named {twice[0]!r}.")
    labels = [place for place, name in names.items() if simplify(name) in LABELS]

    # pandas alone reads a file whose every cell is a label or a plain number, and does so quickly.
    table = _parse(
        file,
        content,
        header,
        dtype=dict.fromkeys(labels, "category"),
        na_values={place: [""] if place in labels else _MISSING for place in range(width + 1)},
        decimal="," if header.delimiter == ";" else ".",
    )
    # A first column without a name is the row number, as pandas saves it.
    if any(table[place].notna().any() for place in range(1, width) if place not in names):
        notes.append("Columns without a name are left out.")
    table = table[list(names)].rename(columns=names)

    numeric = [name for place, name in names.items() if place not in labels]
    steps = {name for name in numeric if simplify(name) in STEP_NAMES}
    is_plain = all(table[name].dtype.kind in "iuf" for name in numeric)
    if not is_plain or any(_may_be_grouped(table[name]) for name in steps):
        text = _parse(file, content, header, dtype=object, na_values=[""])
        text = text[list(names)].rename(columns=names)
        table, left_out = _from_text(file, text, numeric, steps, header.delimiter)
        if left_out:
            notes.append(f"Columns of text are left out: {listed(left_out)}.")
    table = table.dropna(how="all").copy()  # in one block, or pandas warns of a wide table
    return Sheet(file, table, b"".join(header.preamble).decode(errors="replace"), notes)


def _from_text(
    file: Path, text: pd.DataFrame, numeric: list[str], steps: set[str], delimiter: str
) -> tuple[pd.DataFrame, list[str]]:
    """The table with its `numeric` columns read cell by cell, and those that hold text instead."""
    first = text.columns[0]
    text = text[text[first] != first]  # the header again, where files were joined
    columns = {name: text[name] for name in numeric}
    truths = numeric if is_monitor(text) else [n for n in numeric if simplify(n) in SUCCESS_NAMES]
    columns |= {name: _truths_as_numbers(text[name]) for name in truths}
    numbers = read_numbers(file, columns, steps, None if delimiter == ";" else ".")
    not_numbers = [name for name in numeric if name not in numbers]
    for name in not_numbers:
        if simplify(name) in KNOWN:
            raise UsageError(f"{file}: the column {name!r} holds text, not numbers.")
    categories = text.drop(columns=list(numbers)).astype("category")
    return pd.concat([categories, pd.DataFrame(numbers, text.index)], axis=1), not_numbers


def is_monitor(table: pd.DataFrame) -> bool:
    return {name.lower() for name in table} >= set(_MONITOR)


def _refuse_if_too_wide(file: Path, content: bytes, header: list[str]) -> None:
    if len(header) > MAX_COLUMNS:
        raise UsageError(f"{file} has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}.")
    longest = max(map(len, header))
    if longest > _MAX_NAME:
        raise UsageError(
            f"{file} has a column name of {longest:,} characters, and the limit is {_MAX_NAME}."
        )
    # Each cell that is written takes at least the byte of its delimiter.
    lines = max(content.count(b"\n"), content.count(b"\r"))
    if lines * len(header) > len(content) + _MAX_ABSENT_CELLS:
        raise UsageError(
            f"{file} has {len(header):,} columns, but its {lines:,} lines lack more than the limit "
            f"of {_MAX_ABSENT_CELLS:,} cells. Remove empty lines and unused columns."
        )


def _truths_as_numbers(column: pd.Series) -> pd.Series:
    spellings = column.dropna().unique()
    return column.map({text: _TRUTHS.get(text.strip().lower(), text) for text in spellings})


def _may_be_grouped(steps: pd.Series) -> bool:
    """Whether pandas may have taken a thousands separator for a decimal mark, as in 1.000."""
    return steps.dtype.kind == "f" and bool(steps.max() < 1000 or (steps % 1).any())


def _find_header(file: Path, content: bytes) -> _Header:
    """The first line with several names of which one is known; or else with one known name."""
    lines = list(itertools.islice(io.BytesIO(content), _HEADER_WITHIN))
    one_column = None
    for number, line in enumerate(lines):
        for delimiter in ",;\t|":
            cells = _split(line, delimiter)
            names = {simplify(cell) for cell in cells} - {""}
            is_wandb_chart = any(cell.upper().endswith("__MIN") for cell in cells)
            if len(names) > 1 and (names & KNOWN or names >= set(_MONITOR) or is_wandb_chart):
                return _Header(lines[:number], cells, delimiter)
            if len(cells) == 1 and names & KNOWN and not one_column:
                one_column = _Header(lines[:number], cells, "\t")
    if one_column:
        return one_column
    if file.name.lower().endswith("monitor.csv"):
        return _implied_monitor_header(file, lines)
    raise UsageError(
        f"{file} has no header that seedbed knows in its first {_HEADER_WITHIN} lines. "
        "Name the columns step and return, and seed if there are several runs."
    )


def _implied_monitor_header(file: Path, lines: list[bytes]) -> _Header:
    """SB3's Monitor writes no header when it is told to append, even to a new file."""
    comments = list(itertools.takewhile(lambda line: line.startswith(b"#"), lines))
    first_row = lines[len(comments)] if len(lines) > len(comments) else b""
    if not _MONITOR_ROW.match(first_row):
        raise UsageError(
            f"{file} lacks a monitor file's header. Put a line r,l,t above its episodes, for "
            "their return, length and time."
        )
    unnamed = [""] * (len(_split(first_row, ",")) - len(_MONITOR))
    return _Header(comments, [*_MONITOR, *unnamed], ",", is_in_file=False)


def _split(line: bytes, delimiter: str) -> list[str]:
    text = (
        line[:_MAX_LINE_BYTES].removeprefix(codecs.BOM_UTF8).decode(errors="replace").rstrip("\r\n")
    )
    try:
        return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _without_cut_line(
    file: Path, content: bytes, delimiter: str, width: int
) -> tuple[bytes, list[str]]:
    """A last line with no line end may have been cut off, or only saved that way."""
    end = content.rfind(b"\n") + 1
    if not end:
        return content, []
    line = content[end:].strip(b" \r\x00\x1a")
    if not line:
        return content[:end], []
    cells = _split(line, delimiter)
    has_open_quote = line.count(b'"') % 2 == 1
    if len(cells) < width or has_open_quote or _UNFINISHED_NUMBER.fullmatch(cells[-1]):
        return content[:end], [f"{file}: the last line is cut off, and is left out."]
    return content, [f"{file}: the last line has no line end. It is read as it stands."]


def _parse(
    file: Path,
    content: bytes,
    header: _Header,
    dtype: type | Mapping[int, str],
    na_values: Collection[str] | Mapping[int, Collection[str]],
    decimal: str = ".",
) -> pd.DataFrame:
    """The rows below the header, indexed by line number. Columns are named by their places."""
    stream = io.BytesIO(content)
    stream.seek(sum(map(len, header.preamble)))
    above = len(header.preamble)
    if header.is_in_file:
        stream.readline()
        above += 1
    width = len(header.cells)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            warnings.simplefilter("error", pd.errors.ParserWarning)
            # One spare column shows a row that has too many cells.
            table = pd.read_csv(
                stream,
                sep=header.delimiter,
                header=None,
                names=range(width + 1),
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                encoding_errors="replace",
                dtype=dtype,
                na_values=na_values,
                decimal=decimal,
            )
        table.index += above + 1
        line = table[width].first_valid_index()
        if line is None:
            return table
    except pd.errors.ParserWarning:
        line = above + 1
    except pd.errors.ParserError as error:
        found = re.search(r"fields in line (\d+)", str(error))
        if not found:
            raise UsageError(f"{file} is not valid CSV; a quote may be left open.") from None
        line = above + int(found[1])
    raise UsageError(
        f"{file}, line {line}: there are more cells than the header has. "
        "If numbers have decimal commas, quote them or separate cells by semicolons."
    )
