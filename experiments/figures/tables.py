"""Tables as Markdown, CSV, LaTeX and aligned text. What a user has named stays text in each."""

import csv
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
    **{"[": "{[}", "]": "{]}", "*": "{*}"},  # or the line break before would take them as options
}


class Bold(str):
    """A cell to emphasise."""


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    caption: str = ""

    def csv(self) -> str:
        text = io.StringIO()
        lines = ([_csv_cell(cell) for cell in row] for row in (self.header, *self.rows))
        csv.writer(text, lineterminator="\n").writerows(lines)
        return text.getvalue()

    def markdown(self) -> str:
        def line(row: Sequence[object]) -> str:
            cells = (f"**{markdown(c)}**" if isinstance(c, Bold) else markdown(c) for c in row)
            return f"| {' | '.join(cells)} |\n"

        body = line(self.header) + "|---" * len(self.header) + "|\n" + "".join(map(line, self.rows))
        return f"{body}\n{markdown(self.caption)}\n" if self.caption else body

    def latex(self) -> str:
        """Needs the booktabs package."""

        def line(row: Sequence[object]) -> str:
            cells = (rf"\textbf{{{_latex(c)}}}" if isinstance(c, Bold) else _latex(c) for c in row)
            return " & ".join(cells) + r" \\"

        lines = [
            r"\begin{table}\centering",
            rf"\caption{{{_latex(self.caption)}}}",
            rf"\begin{{tabular}}{{{'l' * len(self.header)}}}",
            r"\toprule",
            line(self.header),
            r"\midrule",
            *map(line, self.rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"

    def text(self) -> str:
        cells = [[one_line(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        if self.caption:
            lines.append(self.caption)
        return "\n".join(lines)


def one_line(cell: object) -> str:
    """Without line breaks or a terminal's control characters."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", str(cell))


def markdown(cell: object) -> str:
    """The text, escaped so that Markdown shows it as it is."""
    # An underscore inside a word is harmless, and so is a bracket that opens no link.
    special = r"[\\`*|<>&$~]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])"
    return re.sub(special, lambda match: "\\" + match[0], one_line(cell))


def _latex(cell: object) -> str:
    return "".join(_LATEX.get(character, character) for character in one_line(cell))


def _csv_cell(cell: object) -> object:
    if isinstance(cell, float):
        return f"{cell:.10g}" if math.isfinite(cell) else ""
    # A spreadsheet would run such text as a formula.
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
