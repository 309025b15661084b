"""Options that several commands share."""

import ast
from argparse import ArgumentParser
from collections.abc import Iterable
from typing import Any

from seedbed.envs.errors import UsageError


def add_machine_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--workers", metavar="N", help="processes to train in (default: one a core)"
    )
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    parser.add_argument("--quiet", action="store_true", help="show no progress")


def read_pairs(flag: str, words: Iterable[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        name = name.replace("-", "_")
        if not equals or not name:
            raise UsageError(f"{flag} takes NAME=VALUE, not {word!r}.")
        if name in pairs:
            raise UsageError(f"{flag} names {name} twice.")
        pairs[name] = value
    return pairs


def read_literal(text: str) -> Any:
    """A number, list, true, false or none if the text is one; otherwise the text."""
    try:
        return ast.literal_eval(text.title() if text in ("true", "false", "none") else text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text
