"""Why some code cannot be recorded, and where in the user's files."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Any


@dataclass(frozen=True)
class Cause:
    text: str  # a clause, such as "`count` changes during training"
    place: str | None = None
    unsaved: bool = False  # it concerns state that a checkpoint does not hold

    def __str__(self) -> str:
        return f"{self.text} ({self.place})" if self.place else self.text


def place_in(code: CodeType, line: int | None, its_globals: Mapping[str, Any]) -> str:
    file = code.co_filename
    if file.startswith("<"):  # as for all code that is sent to a worker
        file = its_globals.get("__file__") or code.co_qualname
    return f"{Path(file).name}, line {line or code.co_firstlineno}"


def is_within(module: str | None, *packages: str) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)
