"""Read a TOML file as people write it, and name what is wrong in it. Write one too."""

import json
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import TypeVar

from seedbed.envs.errors import UsageError, quoted, unknown
from seedbed.experiments.storage.files import as_utf8, read_limited

MAX_BYTES = 2**20
# Of keys, tables and lists. tomllib's time and memory grow with the square of a key's depth.
MAX_DEPTH = 32
MAX_ENTRIES = 1000  # in a list of names
_MAX_BITS = 1024  # of a whole number

# Text in quotes, or a comment. The closing quotes are optional, so that each is scanned only once.
_TEXT = (
    r'"""(?:\\[\s\S]|[^"\\]|"(?!""))*+"{0,5}'
    r"|'''(?:[^']|'(?!''))*+'{0,5}"
    r'|"(?:\\.|[^"\\\n])*+"?'
    r"|'[^'\n]*+'?"
    r"|#.*"
)
# Text and comments come first, so that only bare values reach the last group.
_TOKENS = re.compile(
    _TEXT + r"|(?<=[=\[,\s])(\d+(?:\.\d+)?[kKmMbB]|\d+(?:x\d+)+|True|False|[Nn]one)"
    r"(?=[ \t]*(?:[,\]}#\n]|$))"
)
_DEEP_KEY = re.compile(rf"(?:\.[\w \t-]*+){{{MAX_DEPTH}}}")
_TOO_DEEP = f"The limit for dotted keys, tables and lists is {MAX_DEPTH} levels"
_BARE = "\ufdd0"  # marks a bare value on its way through tomllib; Unicode keeps it out of text
_KINDS: dict[type, str] = {dict: "a table", list: "a list", str: "text in quotes"}

TomlTable = dict[str, object]
_T = TypeVar("_T")


class Bare(str):
    """A word that had no quotes in the file, such as 500k, True or none."""


def read_toml(file: Path) -> tuple[TomlTable, str]:
    """The content, and the text itself."""
    text = as_utf8(file, read_limited(file, MAX_BYTES)).decode(errors="replace")
    text = re.sub(r"\r\n?", "\n", text)
    return parse_toml(text, file), text


def parse_toml(text: str, file: object) -> TomlTable:
    """500k, 64x64, True and none need no quotes. `file` is for messages."""
    outline = re.sub(_TEXT, lambda match: "\n" * match[0].count("\n"), text)
    if deep := _DEEP_KEY.search(outline):
        line = outline.count("\n", 0, deep.start()) + 1
        raise UsageError(f"{file}: {_TOO_DEEP}, and the key in line {line} has more.")
    marked = _TOKENS.sub(lambda token: f'"{_BARE}{token[1]}"' if token[1] else token[0], text)
    try:
        content = tomllib.loads(marked)
    except RecursionError:
        raise UsageError(f"{file}: {_TOO_DEEP}.") from None
    except ValueError as error:
        message = f"{file} is not valid TOML: {error}."
        if place := re.search(r"at line (\d+), column \d+\)$", str(error)):
            # Quoted, the line shows what an editor hides, such as a no-break space.
            message += " That line is " + quoted(text.split("\n")[int(place[1]) - 1])
        raise UsageError(message) from None
    with within(file):
        return _checked_table(content, depth=0)


def _checked_table(table: TomlTable, depth: int) -> TomlTable:
    return {key.removeprefix(_BARE): _checked(item, depth + 1) for key, item in table.items()}


def _checked(value: object, depth: int) -> object:
    """The value, if it is within the limits, with its marked words as `Bare`."""
    if depth > MAX_DEPTH:
        raise UsageError(f"{_TOO_DEEP}.")
    if isinstance(value, dict):
        return _checked_table(value, depth)
    if isinstance(value, list):
        return [_checked(item, depth + 1) for item in value]
    if isinstance(value, int) and value.bit_length() > _MAX_BITS:
        raise UsageError(f"The limit for a whole number is {_MAX_BITS:,} bits.")
    if isinstance(value, str) and value.startswith(_BARE):
        return Bare(value.removeprefix(_BARE))
    return value


def toml_text(values: Mapping[str, object]) -> str:
    """A line for each key. Raises TypeError for a value that TOML has no type for."""
    return "".join(f"{_key(key)} = {_value(value)}\n" for key, value in values.items())


def _key(key: object) -> str:
    if not isinstance(key, str):
        raise TypeError(f"TOML has no key such as {key!r}")
    return key if re.fullmatch(r"[a-z][a-z0-9_]*", key) else _value(key)


def _value(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_key(k)} = {_value(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_value, value)) + "]"
    if isinstance(value, float):
        return repr(value)  # also right for inf and nan
    if isinstance(value, bool | int | str):
        # TOML's escapes are JSON's, but it wants the control character DEL escaped too.
        return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
    raise TypeError(f"TOML has no value such as {value!r}")


@contextmanager
def within(place: object) -> Iterator[None]:
    """Put the place, such as a file or a table, in front of the message of a user's mistake."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None


def take(
    table: TomlTable, key: str, kind: type[_T], default: object = None, most: int = MAX_ENTRIES
) -> _T:
    """Remove a key and check its type. Without a default it is required.

    A list may have up to `most` entries. The value is a copy, so keys can be taken from it in turn.
    """
    if key not in table and default is None:
        raise UsageError(f"The key {key!r} is missing.")
    value = table.pop(key, default)
    if kind is list and isinstance(value, str):
        value = [value]
    if not isinstance(value, kind):
        raise UsageError(f"{key} must be {_KINDS[kind]}, not {quoted(value)}.")
    if isinstance(value, list) and len(value) > most:
        raise UsageError(f"{key} has {len(value):,} entries, and the limit is {most:,}.")
    return copy(value)


def check_keys(table: Iterable[str], known: Iterable[str], meant: dict[str, str]) -> None:
    """Refuse an unknown key. `meant` maps other libraries' names to ours, for the message."""
    known = list(known)
    see = None
    if "env_kwargs" in known:  # a table of settings
        see = (
            "docs/studies.md lists the keys, and `seedbed list settings` the settings. An argument "
            "of the env goes under env_kwargs."
        )
    for key in table:
        if key not in known:
            raise unknown("key", key, known, meant.get(key), see)


def check_names(kind: str, names: Iterable[object], known: Iterable[str]) -> None:
    known = dict.fromkeys(known)
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise unknown(kind, name, known)
