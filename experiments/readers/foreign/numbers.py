"""Numbers as spreadsheets write them: with decimal commas, or with groups of thousands."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from seedbed.envs.errors import UsageError

ABSENT = ("", "-", "n/a", "#n/a", "na", "nan", "null", "none")

_SPACERS = str.maketrans({"\u2212": "-"} | dict.fromkeys(" \u00a0\u202f\u2009'\u2019"))


def _pattern(decimal: str, group: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:\{group}\d{{3}})+|\d+"
    return re.compile(
        rf"[+-]?(?:(?:{whole})(?:\{decimal}\d*)?|\{decimal}\d+)(?:e[+-]?\d+)?|[+-]?inf"
    )


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TO_PYTHON = {".": str.maketrans({",": None}), ",": str.maketrans({".": None, ",": "."})}


class Cells:
    """A column of text, each distinct cell read with both decimal marks."""

    def __init__(self, column: pd.Series) -> None:
        self.lines = column.index
        # `codes` [cell] gives each cell's place in the other arrays, which are [distinct text].
        self.codes, distinct = pd.factorize(column.fillna(""))
        self.raw = distinct.tolist()
        self.texts = [text.translate(_SPACERS).lower() for text in self.raw]
        self.absent = np.array([text in ABSENT for text in self.texts], bool)
        self.fits = {
            mark: np.array([bool(pattern.fullmatch(text)) for text in self.texts], bool)
            for mark, pattern in _PATTERNS.items()
        }

    def is_text(self) -> bool:
        """Whether fewer than half of the filled cells are numbers."""
        numbers = (self.fits["."] | self.fits[","])[self.codes].sum()
        return 2 * numbers < (~self.absent)[self.codes].sum()

    def marks(self) -> set[str]:
        """The decimal marks that some cell can only be read with."""
        fits_both = self.fits["."] & self.fits[","]
        return {mark for mark, fits in self.fits.items() if (fits & ~fits_both).any()}

    def likeliest(self, marks: set[str]) -> str:
        """The one of these decimal marks that fits the most distinct cells; a point if in doubt."""
        if len(marks) == 1:
            return min(marks)
        return "," if marks and self.fits[","].sum() > self.fits["."].sum() else "."

    def read(self, mark: str) -> np.ndarray:
        """The numbers, [cell]. NaN where a cell is none with this decimal mark."""
        pairs = zip(self.texts, self.fits[mark], strict=True)
        values = [float(text.translate(_TO_PYTHON[mark])) if ok else np.nan for text, ok in pairs]
        return np.array(values, np.float64)[self.codes]

    def first(self, among: np.ndarray) -> tuple[int, str]:
        """The line and text of the first cell that is marked in `among` [cell]."""
        place = int(among.argmax())
        return self.lines[place], self.raw[self.codes[place]]


def read_numbers(
    file: Path, columns: Mapping[str, pd.Series], whole: set[str], usual_mark: str | None
) -> dict[str, np.ndarray]:
    """The columns that hold numbers. A cell such as 1,234 is read as its neighbours suggest.

    `whole` names columns of whole numbers, and `usual_mark` is what the delimiter implies.
    """
    cells = {name: Cells(column) for name, column in columns.items()}
    cells = {name: found for name, found in cells.items() if not found.is_text()}
    in_file = set().union(*(found.marks() for found in cells.values()))
    result = {}
    for name, found in cells.items():
        marks = found.marks() or (in_file if len(in_file) == 1 else set())
        mark = found.likeliest(marks)
        bad = (~found.fits[mark] & ~found.absent)[found.codes]
        if bad.any():
            line, text = found.first(bad)
            raise UsageError(
                f"{file}, line {line}: {text!r} in the column {name!r} is not a number like the "
                "others. Correct the cell or remove the row."
            )
        result[name] = found.read(mark)
        if marks or not any("," in text or "." in text for text in found.texts):
            continue
        # Nothing in the file tells the decimal mark, and the cells can be read with either.
        other = found.read(",")
        if name in whole:  # so the mark groups thousands
            result[name] = np.where(np.abs(other) > np.abs(result[name]), other, result[name])
        elif usual_mark is None or any("," in text for text in found.texts):
            line, text = found.first(np.abs(other - result[name]) > 0)
            raise UsageError(
                f"{file}, line {line}: {text!r} in the column {name!r} could have decimals or "
                "thousands. Save the file with decimal points and no thousands separator."
            )
    return result
