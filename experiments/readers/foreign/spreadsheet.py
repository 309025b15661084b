"""Read a CSV file however it was saved: any usual delimiter, encoding and number format."""

import codecs
import csv
import io
import itertools
import re
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
_MAX_ABSENT_CELLS = 2**21  # that short rows and empty lines leave to be filled in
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


def read_sheet(file: Path) -> Sheet:
    content = as_utf8(file, read_limited(file, MAX_BYTES))
    if b"\n" not in content:
        content = content.replace(b"\r", b"\n")
    preamble, header, delimiter, has_header = _find_header(file, content)
    _refuse_if_too_wide(file, content, header)
    content, notes = _without_cut_line(file, content, delimiter, len(header))
    if not has_header:
        notes.append("A monitor file has no header, and its columns are read as r, l and t.")
    names = {place: name.strip() for place, name in enumerate(header) if name.strip()}
    if twice := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise UsageError(f"{file} has two columns named {twice[0]!r}.")
    labels = [place for place, name in names.items() if simplify(name) in LABELS]
    start = sum(map(len, preamble))

    def parse(**options: Any) -> pd.DataFrame:
        stream = io.BytesIO(content)
        stream.seek(start)
        if has_header:
            stream.readline()
        above = len(preamble) + has_header
        return _parse(file, stream, delimiter, len(header), above, options)

    # The quick way reads files whose every cell is a label or a plain number.
    table = parse(
        decimal="," if delimiter == ";" else ".",
        dtype=dict.fromkeys(labels, "category"),
        na_values={
            place: [""] if place in labels else _MISSING for place in range(len(header) + 1)
        },
    )
    # A first column without a name is the row number, as pandas saves it.
    if any(table[place].notna().any() for place in range(1, len(header)) if place not in names):
        notes.append("Columns without a name are left out.")
    table = table[list(names)].rename(columns=names)
    others = [name for place, name in names.items() if place not in labels]
    steps = {name for name in others if simplify(name) in STEP_NAMES}
    plain = all(table[name].dtype.kind in "iuf" for name in others)
    if not plain or any(_may_be_grouped(table[name]) for name in steps):
        text = parse(dtype=object, na_values=[""])[list(names)].rename(columns=names)
        first = next(iter(names.values()))
        text = text[text[first] != first]  # the header again, where files were joined
        columns = {name: text[name] for name in others}
        truths = others if is_monitor(text) else [n for n in others if simplify(n) in SUCCESS_NAMES]
        columns |= {name: _truths_as_numbers(text[name]) for name in truths}
        numbers = read_numbers(file, columns, steps, None if delimiter == ";" else ".")
        texts = [name for name in others if name not in numbers]
        for name in texts:
            if simplify(name) in KNOWN:
                raise UsageError(f"{file}: the column {name!r} holds text, not numbers.")
        if texts:
            notes.append(f"Columns of text are left out: {listed(texts)}.")
        categories = text.drop(columns=list(numbers)).astype("category")
        table = pd.concat([categories, pd.DataFrame(numbers, text.index)], axis=1)
    table = table.dropna(how="all").copy()  # in one block, or pandas warns of a wide table
    return Sheet(file, table, b"".join(preamble).decode(errors="replace"), notes)


def is_monitor(table: pd.DataFrame) -> bool:
    return {name.lower() for name in table} >= set(_MONITOR)


def _refuse_if_too_wide(file: Path, content: bytes, header: list[str]) -> None:
    if len(header) > MAX_COLUMNS:
        raise UsageError(f"{file} has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}.")
    if (longest := max(map(len, header))) > _MAX_NAME:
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
    """As when 1.000 stands for a thousand."""
    return steps.dtype.kind == "f" and bool(steps.max() < 1000 or (steps % 1).any())


def _find_header(file: Path, content: bytes) -> tuple[list[bytes], list[str], str, bool]:
    """The lines above the header, its cells, its delimiter, and whether it is in the file."""
    lines = list(itertools.islice(io.BytesIO(content), _HEADER_WITHIN))
    lone = None
    for number, line in enumerate(lines):
        for delimiter in ",;\t|":
            cells = _split(line, delimiter)
            names = {simplify(cell) for cell in cells} - {""}
            charted = any(cell.upper().endswith("__MIN") for cell in cells)
            if len(names) > 1 and (names & KNOWN or names >= set(_MONITOR) or charted):
                return lines[:number], cells, delimiter, True
            if len(cells) == 1 and names & KNOWN:
                lone = lone or (lines[:number], cells, "\t", True)
    if file.name.lower().endswith("monitor.csv") and not lone:
        # Monitor writes no header when it is told to append, even to a new file.
        comments = list(itertools.takewhile(lambda line: line.startswith(b"#"), lines))
        first = b"".join(lines[len(comments) :][:1])
        if not _MONITOR_ROW.match(first):
            raise UsageError(
                f"{file} lacks a monitor file's header. Put a line r,l,t above its episodes, for "
                "their return, length and time."
            )
        unnamed = [""] * (len(_split(first, ",")) - len(_MONITOR))
        return comments, [*_MONITOR, *unnamed], ",", False
    if not lone:
        raise UsageError(
            f"{file} has no header that seedbed knows in its first {_HEADER_WITHIN} lines. "
            "Name the columns step and return, and seed if there are several runs."
        )
    return lone


def _split(line: bytes, delimiter: str) -> list[str]:
    text = line[: 2**22].removeprefix(codecs.BOM_UTF8).decode(errors="replace").rstrip("\r\n")
    try:
        return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _without_cut_line(
    file: Path, content: bytes, delimiter: str, width: int
) -> tuple[bytes, list[str]]:
    """A last line with no line end may have been cut off, or only saved that way."""
    end = content.rfind(b"\n") + 1
    if not (line := content[end:].strip(b" \r\x00\x1a")) or not end:
        return content[: end or None], []
    cells = _split(line, delimiter)
    unfinished = re.fullmatch(r"[+-]|[+-]?[\d.,]+[eE][+-]?|[+-]?\d*[.,]", cells[-1]) if cells else 1
    if len(cells) < width or line.count(b'"') % 2 or unfinished:
        return content[:end], [f"{file}: the last line is cut off, and is left out."]
    return content, [f"{file}: the last line has no line end. It is read as it stands."]


def _parse(
    file: Path, stream: io.BytesIO, delimiter: str, width: int, above: int, options: dict[str, Any]
) -> pd.DataFrame:
    line = None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            warnings.simplefilter("error", pd.errors.ParserWarning)
            # One spare column shows a row that has too many cells.
            table = pd.read_csv(
                stream,
                sep=delimiter,
                header=None,
                names=range(width + 1),
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                encoding_errors="replace",
                **options,
            )
        table.index += above + 1
        if (line := table[width].first_valid_index()) is None:
            return table
    except pd.errors.ParserWarning:
        line = above + 1
    except pd.errors.ParserError as error:
        if not (found := re.search(r"fields in line (\d+)", str(error))):
            raise UsageError(f"{file} is not valid CSV; a quote may be left open.") from None
        line = above + int(found[1])
    raise UsageError(
        f"{file}, line {line}: there are more cells than the header has. "
        "If numbers have decimal commas, quote them or separate cells by semicolons."
    )
