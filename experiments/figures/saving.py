"""Save tables and figures' numbers without overwriting a file that is somebody's own."""

from pathlib import Path

from seedbed.envs.errors import UsageError
from seedbed.experiments.figures.tables import Table
from seedbed.experiments.storage.files import check_writable, write_atomically

SIGN = "Written by seedbed, which replaces this file when it runs again."
NUMBERS_SIGN = b",ci95_low,ci95_high,n"  # how the header of a figure's CSV ends


def save_table(path: Path, table: Table, numbers: Table) -> None:
    """As Markdown or LaTeX; or as CSV, for which `numbers` has one number to a cell."""
    formats = {".md": table.markdown, ".tex": table.latex, ".csv": numbers.csv}
    if path.suffix.lower() not in formats:
        raise UsageError(f"A table's file must end in .md, .csv or .tex, unlike {path}.")
    content = formats[path.suffix.lower()]()
    sign = {".md": f"<!-- {SIGN} -->\n\n", ".tex": f"% {SIGN}\n"}.get(path.suffix.lower(), "")
    refuse_unless_ours(path, (SIGN if sign else content.partition("\n")[0]).encode())
    write_atomically(path, sign + content)


def refuse_unless_ours(path: Path, sign: bytes) -> None:
    """A file that starts with the sign is replaced. Any other may be somebody's data or paper."""
    check_writable(path, is_folder=False)
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(300)
        if start and sign not in start:
            raise UsageError(
                f"{path} exists and is not what this command writes. Choose another name."
            )
