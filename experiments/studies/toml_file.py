"""Read a TOML file as people write it, and name what is wrong in it."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from seedbed.envs.errors import UsageError, unknown
from seedbed.experiments.files import as_utf8, read_limited

MAX_BYTES = 2**20

# Text and comments come first, so that only bare values reach the last group.
_TOKENS = re.compile(
    r'''"""[\s\S]*?"""|\'\'\'[\s\S]*?\'\'\'|"(?:\\.|[^"\\\n])*"|'[^'\n]*'|#.*'''
    r"|(?<=[=\[,\s])(\d+(?:\.\d+)?[kKmMbB]|\d+(?:x\d+)+|True|False|[Nn]one)"
    r"(?=[ \t]*(?:[,\]}#\n]|$))"
)
_KINDS: dict[type, str] = {dict: "a table", list: "a list", str: "text in quotes"}


def read_toml(file: Path) -> tuple[dict[str, Any], str]:
    """The content, and the text itself. 500k, 64x64, True and none need no quotes."""
    text = as_utf8(file, read_limited(file, MAX_BYTES)).decode(errors="replace")
    text = re.sub(r"\r\n?", "\n", text)
    quoted = _TOKENS.sub(lambda token: f'"{token[1]}"' if token[1] else token[0], text)
    try:
        return tomllib.loads(quoted), text
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file} is not valid TOML: {error}.") from None


@contextmanager
def within(place: object) -> Iterator[None]:
    """Say where a mistake was made."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None


def take(table: dict[str, Any], key: str, kind: type, default: Any = None) -> Any:
    """Remove a key and check its type. Without a default it is required."""
    if key not in table and default is None:
        raise UsageError(f"The key {key!r} is missing.")
    value = table.pop(key, default)
    if kind is list and isinstance(value, str):
        value = [value]
    if not isinstance(value, kind):
        raise UsageError(f"{key} must be {_KINDS[kind]}, not {value!r}.")
    return dict(value) if isinstance(value, dict) else value


def check_keys(table: Iterable[str], known: Iterable[str], meant: dict[str, str]) -> None:
    known = list(known)
    for key in table:
        if key not in known:
            raise unknown("key", key, known, meant.get(key))


def check_names(kind: str, names: Iterable[Any], known: Iterable[str]) -> None:
    known = list(known)
    for name in names:
        if name not in known:
            raise unknown(kind, name, known)
