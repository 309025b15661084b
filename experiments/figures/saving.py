"""Save tables and figures' numbers without overwriting a file that is somebody's own."""

from pathlib import Path

from seedbed.envs.errors import UsageError
from seedbed.experiments.figures.tables import Table
from seedbed.experiments.storage.files import check_writable, write_atomically

SIGN = "Written by seedbed, which replaces this file when it runs again."
_SIGN_WITHIN = 300  # bytes from the start of a file


def save_table(path: Path, table: Table, numbers: Table) -> None:
    """As Markdown or LaTeX; or as CSV, for which `numbers` has one number to a cell."""
    suffix = path.suffix.lower()
    sign = SIGN
    if suffix == ".md":
        content = f"<!-- {SIGN} -->\n\n{table.markdown()}"
    elif suffix == ".tex":
        content = f"% {SIGN}\n{table.latex()}"
    elif suffix == ".csv":
        content = numbers.csv()
        sign = content.partition("\n")[0]  # CSV has no comments, so it is known by its header
    else:
        raise UsageError(f"A table's file must end in .md, .csv or .tex, unlike {path}.")
    refuse_unless_ours(path, sign.encode())
    write_atomically(path, content)


def refuse_unless_ours(path: Path, sign: bytes) -> None:
    """A file that starts with the sign is replaced. Any other may be somebody's data or paper."""
    check_writable(path, is_folder=False)
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(_SIGN_WITHIN)
        if start and sign not in start:
            raise UsageError(
                f"{path} exists and is not what this command writes. Choose another name."
            )
