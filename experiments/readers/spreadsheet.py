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
from seedbed.experiments.files import as_utf8, read_limited
from seedbed.experiments.readers.columns import KEY_NAMES, KNOWN, STEP_NAMES, simplify
from seedbed.experiments.readers.numbers import ABSENT, read_numbers

MAX_BYTES = 2**30
_HEADER_WITHIN = 100  # lines
_LABELS = {name for names in KEY_NAMES.values() for name in names}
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
    preamble, header, delimiter = _find_header(file, content)
    content, notes = _without_cut_line(file, content, delimiter, len(header))
    names = {place: name.strip() for place, name in enumerate(header) if name.strip()}
    if twice := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise UsageError(f"{file} has two columns named {twice[0]!r}.")
    labels = [place for place, name in names.items() if simplify(name) in _LABELS]
    start = sum(map(len, preamble))

    def parse(**options: Any) -> pd.DataFrame:
        stream = io.BytesIO(content)
        stream.seek(start)
        stream.readline()
        table = _parse(file, stream, delimiter, len(header), len(preamble) + 1, options)
        return table[list(names)].rename(columns=names)

    # The quick way reads files whose every cell is a label or a plain number.
    table = parse(
        decimal="," if delimiter == ";" else ".",
        dtype=dict.fromkeys(labels, "category"),
        na_values={
            place: [""] if place in labels else _MISSING for place in range(len(header) + 1)
        },
    )
    others = [name for place, name in names.items() if place not in labels]
    steps = {name for name in others if simplify(name) in STEP_NAMES}
    plain = all(table[name].dtype.kind in "iuf" for name in others)
    if not plain or any(_may_be_grouped(table[name]) for name in steps):
        text = parse(dtype=object, na_values=[""])
        first = next(iter(names.values()))
        text = text[text[first] != first]  # the header again, where files were joined
        numbers = read_numbers(
            file, {name: text[name] for name in others}, steps, None if delimiter == ";" else "."
        )
        for name in set(others) - set(numbers):
            if simplify(name) in KNOWN:
                raise UsageError(f"{file}: the column {name!r} holds text, not numbers.")
        table = text.drop(columns=list(numbers)).astype("category").assign(**numbers)
    return Sheet(file, table.dropna(how="all"), b"".join(preamble).decode(errors="replace"), notes)


def _may_be_grouped(steps: pd.Series) -> bool:
    """As when 1.000 stands for a thousand."""
    return steps.dtype.kind == "f" and bool(steps.max() < 1000 or (steps % 1).any())


def _find_header(file: Path, content: bytes) -> tuple[list[bytes], list[str], str]:
    """The lines above the header, its cells and its delimiter."""
    lines = list(itertools.islice(io.BytesIO(content), _HEADER_WITHIN))
    lone = None
    for number, line in enumerate(lines):
        for delimiter in ",;\t|":
            cells = _split(line, delimiter)
            names = {simplify(cell) for cell in cells} - {""}
            charted = any(cell.upper().endswith("__MIN") for cell in cells)
            if len(names) > 1 and (names & KNOWN or names >= {"r", "l", "t"} or charted):
                return lines[:number], cells, delimiter
            if len(cells) == 1 and names & KNOWN:
                lone = lone or (lines[:number], cells, "\t")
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
