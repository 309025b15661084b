"""Why some code cannot be recorded, and where in the user's files."""

from dataclasses import dataclass
from pathlib import Path
from types import CodeType


@dataclass(frozen=True)
class Cause:
    text: str  # a clause, such as "`count` changes during training"
    place: str | None = None
    unsaved: bool = False  # it concerns state that a checkpoint does not hold

    def __str__(self) -> str:
        return f"{self.text} ({self.place})" if self.place else self.text


def place_in(code: CodeType, line: int | None) -> str:
    return f"{Path(code.co_filename).name}, line {line or code.co_firstlineno}"


def is_within(module: str | None, *packages: str) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)
