"""Write files whole or not at all, and write JSON that every reader accepts."""

import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from seedbed.envs.errors import UsageError


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = "a file has that name" if isinstance(error, FileExistsError) else error.strerror
        raise UsageError(f"Cannot create the folder {path}: {cause}.") from None


def write_atomically(path: Path, content: str | bytes) -> None:
    if path.is_dir():
        raise UsageError(f"Cannot write the file {path}: a folder has that name.")
    make_folder(path.parent)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except PermissionError:
        raise UsageError(f"There is no permission to write {path}.") from None
    finally:
        partial.unlink(missing_ok=True)


def plain(value: Any) -> Any:
    """The value in JSON's own types. NaN becomes null; infinities and objects become text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if isinstance(value, str | int | float | None) else repr(value)


def to_json(value: Any) -> str:
    return json.dumps(plain(value), indent=2) + "\n"


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}.") from None
